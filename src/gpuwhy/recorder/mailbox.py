"""Carries phase names from a job to its recorder, through a small local file that the environment names.

The job never writes to the recording itself, which may lie on a slow or full disk.
"""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

VARIABLE = "GPUWHY_MARKS"
LONGEST_NAME = 200


def send_mark(name: str) -> None:
    """Tell every recorder that this process runs under. It never raises and never creates a file."""
    for path in mailboxes(os.environ):
        with suppress(OSError):
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(descriptor, json.dumps([time.time(), name[:LONGEST_NAME]]).encode() + b"\n")
            finally:
                os.close(descriptor)


def mailboxes(environment: Mapping[str, str]) -> list[str]:
    return [path for path in environment.get(VARIABLE, "").split(os.pathsep) if path]


@contextmanager
def announced(mailbox: str | None) -> Iterator[None]:
    """Within the block, this process and those that it starts send their marks to this mailbox too."""
    _set_mailboxes([*mailboxes(os.environ), mailbox])
    try:
        yield
    finally:
        _set_mailboxes([path for path in mailboxes(os.environ) if path != mailbox])


def _set_mailboxes(paths: Iterable[str | None]) -> None:
    if joined := os.pathsep.join(filter(None, paths)):
        os.environ[VARIABLE] = joined
    else:
        os.environ.pop(VARIABLE, None)


class Mailbox:
    """The recorder's end."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._read_bytes = 0
        self._last_name: str | None = None

    def collect(self) -> list[tuple[float, str]]:
        """New marks as (Unix time, name). Every rank of a job sends the same name, and only the first counts."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._read_bytes)
                whole_lines, newline, _ = file.read().rpartition(b"\n")
        except OSError:
            return []
        self._read_bytes += len(whole_lines) + len(newline)
        marks = []
        for line in whole_lines.splitlines():
            with suppress(ValueError, TypeError):
                unix_s, name = json.loads(line)
                if name != self._last_name:
                    marks.append((float(unix_s), str(name)))
                    self._last_name = name
        return marks

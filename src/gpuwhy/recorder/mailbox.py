"""Carries phase names from a job to its recorder, through a small local file that the environment names.

The job never writes to the recording itself, which may lie on a slow or full disk.
"""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuwhy.recorder.schedule import monotonic_s_of

VARIABLE = "GPUWHY_MARKS"
LONGEST_NAME = 200
LONGEST_WAY_S = 2.0  # from a mark's stamp to its line in the file


def send_mark(name: str) -> None:
    """Tell every recorder that this process runs under. It never raises and never creates a file."""
    mark = [time.time(), name[:LONGEST_NAME]]
    # The job and its recorder may be of different releases. Older ones read only the second line.
    lines = f"{json.dumps([*mark, time.monotonic()])}\n{json.dumps(mark)}\n".encode()
    for path in mailboxes(os.environ):
        with suppress(OSError):
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(descriptor, lines)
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
        self._read_s = time.monotonic()
        self._last_name: str | None = None

    def collect(self) -> list[tuple[float, str]]:
        """New marks as (monotonic time, name). Every rank of a job sends the same name, and only the first counts."""
        before_s, self._read_s = self._read_s, time.monotonic()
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
                unix_s, name, *more = json.loads(line)
                if name != self._last_name:
                    marks.append((_sent_s([*more, monotonic_s_of(unix_s)], before_s), str(name)))
                    self._last_name = name
        return marks


def _sent_s(stamps_s: list[float], looked_s: float) -> float:
    """The first stamp that can be true. Another host's monotonic clock is not ours, and a system's clock may be set."""
    now_s = time.monotonic()
    return next((stamp_s for stamp_s in stamps_s if looked_s - LONGEST_WAY_S <= stamp_s <= now_s), now_s)

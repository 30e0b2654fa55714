"""Hands messages to the recorders, a small file each, which they remove. No descriptor stays open in the job."""

from __future__ import annotations

import marshal
import os

from . import MESSAGE_SUFFIX

MARSHAL_VERSION = 4  # which every Python since 3.4 reads
MOST_UNCOLLECTED = 64


class Outbox:
    def __init__(self, folders: list[str]) -> None:
        self._sent = dict.fromkeys(folders, 0)
        self._sender = f"{os.getpid()}-{os.urandom(4).hex()}"

    @property
    def is_open(self) -> bool:
        return bool(self._sent)

    def send(self, **message: object) -> None:
        content = marshal.dumps({"host": os.uname().nodename, "pid": os.getpid(), **message}, MARSHAL_VERSION)
        for folder, count in list(self._sent.items()):
            try:
                # The names go round, so that files cannot pile up behind a recorder that was killed.
                name = f"{folder}/{self._sender}-{count % MOST_UNCOLLECTED}{MESSAGE_SUFFIX}"
                with open(name, "xb", buffering=0) as file:
                    self._sent[folder] += 1
                    file.write(content)
            except (FileNotFoundError, PermissionError):
                del self._sent[folder]
            except OSError:  # the disk is full, or the recorder is behind
                pass

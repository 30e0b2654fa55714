"""Keeps a piece's rows on disk by host, so that a file with many hosts is parsed once and not once for each part.

The folder is private to one run. It only saves time: where it is full or out of a worker's sight, the file is reread.
"""

import pickle
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from gpuwhy.readers.logs.stages import TimedLog


def put(path: Path, shards: Mapping[str, TimedLog]) -> None:
    packed = {host: _packed(shard) for host, shard in shards.items()}
    # A worker may die while it writes, and the one that takes over may overtake it.
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            pickle.dump({host: len(content) for host, content in packed.items()}, file)
            file.writelines(packed.values())
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()


def take(path: Path, hosts: Collection[str]) -> dict[str, TimedLog] | None:
    """None if the piece is not there."""
    shards = {}
    try:
        with path.open("rb") as file:
            sizes: dict[str, int] = pickle.load(file)
            offset = file.tell()
            for host, size in sizes.items():
                if host in hosts:
                    file.seek(offset)
                    shard, tables = pickle.load(file)
                    shards[host] = replace(shard, tables={name: pl.read_ipc(rows) for name, rows in tables.items()})
                offset += size
    except OSError:
        return None
    return shards


def _packed(shard: TimedLog) -> bytes:
    tables = {name: rows.write_ipc(None, compression="zstd").getvalue() for name, rows in shard.tables.items()}
    return pickle.dumps((replace(shard, tables={}), tables))

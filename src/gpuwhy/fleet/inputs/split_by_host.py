"""Cuts the input files into pieces that fit in memory, and each piece's rows by host."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from gpuwhy.fleet.inputs.split_file import Cut, cuts_of
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.telemetry import GPU_TABLES
from gpuwhy.readers.logs import parts
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parts import NeedsWhole
from gpuwhy.readers.logs.parts.read import parts_of
from gpuwhy.readers.logs.read import files_in, read_log
from gpuwhy.readers.logs.stages import TimedLog
from gpuwhy.readers.prometheus.window import Window
from gpuwhy.readers.source import Source
from gpuwhy.readers.zone import Zone

_MOST_GPUS_OF_HOST = 72  # a rack that acts as one machine
_TABLE_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")  # which Spark and Dask leave beside their Parquet
_EXTENSION = r"(\.(?!gz|zst|bz2|xz)[A-Za-z]\w*(\.\d+)?)?(\.(gz|zst|bz2|xz))?$"
_SERIAL = (
    r"(?i)(?<!\d)(20\d\d[-_./]?[01]\d[-_./]?[0-3]\d([T_ -]?\d\d([-_:]?\d\d){1,2}Z?)?|1\d{9})(?!\d)"
    r"|(?<![a-z\d])20[23]\d[-_/](0[1-9]|1[0-2]|w\d\d)(?!\d)|(?<![a-z])(day|part|week|month)[-_=]?\d+|\b\w+="
)
_TOOL = r"(?i)(?<![a-z\d])(nvidia[-_]?smi|smi|dcgmi?|[dp]mon)(?![a-z\d])"  # one host may have a log from each

Shards = dict[str | None, TimedLog]  # by host


@dataclass(frozen=True)
class Piece:
    """A file, or some rows of a large one."""

    name: str  # as the user would write it
    path: Path  # absolute, since workers start elsewhere
    machine: str  # what its host is called if its rows name none
    size_bytes: int
    cut: Cut | None = None

    def read(self, options: ReadOptions, window: Window, zone: Zone | None) -> Shards:
        """The rows inside the window, by host. Without `zone`, local time is taken as UTC."""
        log = self.cut(self.name, options) if self.cut else read_log(Source.open(self.path, self.name), options)
        return by_host(_within(log, window, zone))

    def stretches(self, options: ReadOptions, window: Window, zone: Zone | None) -> Iterator[tuple[Shards, int]]:
        """The same, of a long file a stretch at a time, with the bytes read. Any other raises NeedsWhole."""
        if self.cut or not (source := Source.open(self.path, self.name)).is_longer_than(parts.LONG_BYTES):
            raise NeedsWhole
        for log in parts_of(source, options):
            if log.clock != "unix":
                raise NeedsWhole
            yield by_host(_within(log, window, zone)), source.bytes_read


def pieces_of(inputs: Sequence[str | os.PathLike[str]]) -> list[Piece]:
    """A file that is named twice, or through a link, is read once."""
    files: dict[Path, Path] = {}
    for given in map(Path, inputs):
        for path in files_of(given):
            files.setdefault(path.resolve(), path)
    machines = _machines([path.absolute() for path in files.values()])
    return [
        Piece(str(path), resolved, machine, resolved.stat().st_size // len(cuts), cut)
        for (resolved, path), machine in zip(files.items(), machines, strict=True)
        for cuts in [list[Cut | None](cuts_of(resolved)) or [None]]
        for cut in cuts
    ]


def by_host(log: TimedLog) -> Shards:
    members: dict[str | None, list[int]] = defaultdict(list)
    # A whole cluster in a table with no host column is split by GPU instead.
    is_one_machine = sum(gpu.host is None for gpu in log.gpus) <= _MOST_GPUS_OF_HOST
    for position, gpu in enumerate(log.gpus):
        members[gpu.host or (None if is_one_machine else gpu.uuid)].append(position)
    shards = [replace(log, gpus=[log.gpus[at] for at in positions], tables={}) for positions in members.values()]
    shard_of, place_of = np.zeros((2, len(log.gpus)), dtype=np.uint32)
    for number, positions in enumerate(members.values()):
        shard_of[positions], place_of[positions] = number, np.arange(len(positions))
    for name in GPU_TABLES:
        if name in log.tables:
            rows = log.tables.pop(name)
            gpus = rows["gpu"].to_numpy()
            rows = rows.with_columns(pl.Series("gpu", place_of[gpus]), pl.Series("\0shard", shard_of[gpus]))
            for (number,), found in rows.partition_by("\0shard", as_dict=True, include_key=False).items():
                shards[number].tables[name] = found
    return {host: shard for host, shard in zip(members, shards, strict=True) if shard.tables}


def files_of(given: Path) -> Iterator[Path]:
    if given.is_dir():
        found = [path for path in files_in(given) if path.name not in _TABLE_MARKERS]
        if not found:
            raise GpuwhyError(f"{given}: this folder holds no files. Give the folder with the logs.")
        yield from found
    elif given.is_file():
        yield given
    elif str(given) == "-" or given.exists():
        raise GpuwhyError(f"{given}: a fleet is read in parts, which a pipe does not allow. Save it to a file.")
    elif re.match("https?:", str(given)):
        raise GpuwhyError("A server is not a file. Give its address with --prometheus.")
    else:
        raise GpuwhyError(f"{given}: no such file or folder. Check the path.")


def _machines(paths: Sequence[Path]) -> list[str]:
    """A name for each file's host: its path without dates, tools' names, extension and what all of the paths share."""
    stems = (re.sub(_EXTENSION, "", path.as_posix(), count=1) for path in paths)
    names = [re.sub(_TOOL, "", re.sub(_SERIAL, "", stem)) for stem in stems]
    split = [[word for word in (step.strip("-_. ") for step in name.split("/")) if word] or ["host"] for name in names]
    shortest = min(map(len, split))
    shared = next((at for at in range(shortest) if len({words[at] for words in split}) > 1), shortest - 1)
    ends_alike = shortest - shared > 1 and len({words[-1] for words in split}) == 1
    return ["/".join(words[shared : -1 if ends_alike else None]) for words in split]


def _within(log: TimedLog, window: Window, zone: Zone | None) -> TimedLog:
    if zone and log.local_time:  # a change of the clock inside the log has been undone
        log.shift(-float(zone.offset_s(log.span_s()[0])))
    if not window.is_bounded:
        return log
    if log.clock != "unix":
        raise GpuwhyError(f"{log.name}: it has no dates, so --since and --until cannot be applied to it.")
    is_inside = pl.col("time_s").is_between(window.since_s, window.until_s)
    return replace(log, tables={name: rows.filter(is_inside) for name, rows in log.tables.items()})

"""Reads a piece once, to learn which hosts and times it holds, and gives its rows again to the parts that need them."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

from gpuwhy.fleet.accounting.owners import label_name
from gpuwhy.fleet.inputs import spill
from gpuwhy.fleet.inputs.split_by_host import Piece, Shards
from gpuwhy.fleet.result import Failure
from gpuwhy.fleet.workers.failures import caught
from gpuwhy.model.progress import report_progress
from gpuwhy.model.telemetry import OWNER_KEYS
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parts import NeedsWhole
from gpuwhy.readers.logs.stages import TimedLog
from gpuwhy.readers.prometheus.window import Window
from gpuwhy.readers.zone import Zone

UNNAMED = "\0"  # starts the key of a host that is known only by its file
_UNDATED = Window()


@dataclass(frozen=True)
class PieceTask:
    """One piece, with all that a worker needs to read it."""

    piece: Piece
    options: ReadOptions
    window: Window
    spill_path: Path
    zone: Zone | None = None
    extents: tuple[Window | None, ...] = ()  # of each stretch in which it was read; None outside the window

    def read(self) -> dict[str, TimedLog]:
        return self._named(self.piece.read(self.options, self.window, self.zone))

    def stretches(self, report: Callable[[int, int], None] | None = None) -> Iterator[dict[str, TimedLog]]:
        for shards, bytes_read in self.piece.stretches(self.options, self.window, self.zone):
            if report:
                report(bytes_read, self.piece.size_bytes)
            yield self._named(shards)

    def path_of(self, stretch: int) -> Path:
        return self.spill_path.with_name(f"{self.spill_path.name}-{stretch}")

    def _named(self, shards: Shards) -> dict[str, TimedLog]:
        return {host or UNNAMED + self.piece.machine: shard for host, shard in shards.items()}


@dataclass
class Survey:
    source: PieceTask
    rows: Counter[str] = field(default_factory=Counter)  # by host
    tokens: dict[str, set[str]] = field(default_factory=dict)  # by host; hosts that share one are the same machine
    extents: dict[str, Window] = field(default_factory=dict)  # by host; unbounded without dates
    labels: set[str] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)


def survey(source: PieceTask) -> Survey:
    unread, report = Survey(source), partial(copy_context().run, report_progress, f"Reading {source.piece.name}")
    with caught(source.piece.name, unread.failures):
        with suppress(NeedsWhole):
            return _surveyed(source, source.stretches(report))
        return _surveyed(source, [source.read()])
    return unread


def _surveyed(source: PieceTask, stretches: Iterable[dict[str, TimedLog]]) -> Survey:
    found, extents = Survey(source), list[Window | None]()
    for at, shards in enumerate(stretches):
        for shard in shards.values():
            shard.tables.pop("stacks", None)  # a fleet's report names no lines
        spill.put(source.path_of(at), shards)
        own = {host: Window(*shard.span_s()) if shard.clock == "unix" else _UNDATED for host, shard in shards.items()}
        extents.append(covering(own.values()) if own else None)
        for host, shard in shards.items():
            found.rows[host] += max(map(len, shard.tables.values()))
            found.extents[host] = covering([own[host], found.extents.get(host, own[host])])
            found.tokens.setdefault(host, set()).update(gpu.uuid for gpu in shard.gpus if gpu.uuid)
            if host.startswith(UNNAMED) and _is_distinctive(shard):  # a copy under another name
                found.tokens[host].add(str([rows.hash_rows().sum() for rows in shard.tables.values()]))
            labels = shard.tables["owners"].columns if "owners" in shard.tables else ()
            found.labels.update(label_name(name) for name in labels if name not in OWNER_KEYS)
    found.source = replace(source, extents=tuple(extents))
    return found


def _is_distinctive(shard: TimedLog) -> bool:
    """Two machines at rest can write the same log, if it has no dates."""
    samples = shard.tables.get("samples")
    return shard.clock == "unix" or samples is None or samples.drop("time_s").n_unique() > len(shard.gpus)


def covering(extents: Collection[Window]) -> Window:
    if not extents:
        return _UNDATED
    return Window(min(one.since_s for one in extents), max(one.until_s for one in extents))


class Rereader:
    """Some hosts' rows in a surveyed piece, from the spill or else from the file."""

    def __init__(self, source: PieceTask, hosts: Collection[str]) -> None:
        self._source, self._hosts = source, hosts
        self._rest: Iterator[dict[str, TimedLog]] = iter(())
        self._last: tuple[int, dict[str, TimedLog]] | None = None  # so that a long file is not begun again each time

    def shards(self, from_s: float = -math.inf, to_s: float = math.inf) -> Iterator[tuple[str, TimedLog]]:
        """Of the stretches that reach into that time."""
        extents = self._source.extents
        for at, extent in enumerate(extents):
            if extent and extent.since_s < to_s and extent.until_s >= from_s:
                found = spill.take(self._source.path_of(at), self._hosts)
                if found is None:
                    found = self._stretch(at) if len(extents) > 1 else self._source.read()
                yield from ((host, shard) for host, shard in found.items() if host in self._hosts)
        if self._last and all(not one or one.until_s < to_s for one in extents):
            self._rest, self._last = iter(()), None

    def _stretch(self, wanted: int) -> dict[str, TimedLog]:
        if self._last is None or self._last[0] > wanted:
            self._rest, self._last = self._source.stretches(), (-1, {})
        if self._last[0] < wanted:
            self._last = wanted, next(islice(self._rest, wanted - self._last[0] - 1, None))
        return self._last[1]

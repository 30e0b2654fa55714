"""A fleet in files: find which hosts each piece holds, deal the hosts out to parts, and tally each part."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextvars import copy_context
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from gpuwhy.fleet.accounting.tally import SPAN_ROWS, Tally, merge, tally_host
from gpuwhy.fleet.inputs.survey import UNNAMED, PieceTask, Rereader, Survey, covering, survey
from gpuwhy.fleet.query import Query
from gpuwhy.fleet.result import Failure
from gpuwhy.fleet.slurm.allocations import Allocations, NodeJobs
from gpuwhy.fleet.workers.failures import caught
from gpuwhy.fleet.workers.local import Runner
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.readers.logs.normalize.to_telemetry import to_telemetry
from gpuwhy.readers.logs.stages import TimedLog
from gpuwhy.readers.prometheus.window import Window

PART_ROWS = 1_000_000  # a part is whole hosts up to this size, or one larger host
_LEAST_PARTS = 16  # so that a small fleet still spreads over the workers
_NAMED_AFTER_FILE = Note(
    "assumed_hosts",
    "The log names no host, so its path stands for one, without any date. Logs of one machine that share neither "
    "that name nor a GPU's UUID count as several machines.",
)


_SAME_POLL_S = 0.5  # shards that come closer than this may hold halves or copies of one poll


@dataclass(frozen=True)
class FilePart:
    machines: list[list[str]]  # each with all of its names
    sources: list[PieceTask]
    query: Query
    jobs: dict[str, NodeJobs]  # by a machine's first name
    edges_s: list[float]  # at which the history of one large machine is cut


def plan_of(sources: Sequence[PieceTask], runner: Runner) -> "Plan":
    plan = Plan(sources)
    for found in runner.run(survey, sources, "Reading files"):
        plan.add(found)
    return plan


def tally_files(plan: "Plan", query: Query, allocations: Allocations | None, runner: Runner) -> Tally:
    total = merge(runner.run(tally_part, plan.parts(query, allocations), "Diagnosing hosts"))
    total.failures += plan.failures
    return total


def for_slurm(key: str) -> str:
    """A host's key, as `Allocations.node_of` takes it."""
    return key.replace(UNNAMED, "/", 1)


class Plan:
    """Grows with the hosts and the pieces, not with their product: pieces with the same hosts share one entry."""

    def __init__(self, sources: Sequence[PieceTask]) -> None:
        self._sources = {source.spill_path: source for source in sources}
        self._extents: dict[str, Window] = {}
        self.rows: Counter[str] = Counter()
        self.labels: set[str] = set()
        self.failures: list[Failure] = []
        self._pieces: dict[frozenset[str], list[Path]] = defaultdict(list)
        self._first_with: dict[str, str] = {}
        self._names: dict[str, set[str]] = {}

    def add(self, found: Survey) -> None:
        self.rows.update(found.rows)
        self.labels |= found.labels
        self.failures += found.failures
        self._pieces[frozenset(found.rows)].append(found.source.spill_path)
        self._sources[found.source.spill_path] = found.source
        for host, tokens in found.tokens.items():
            self._extents[host] = covering([found.extents[host], self._extents.get(host, found.extents[host])])
            self._names.setdefault(host, {host})
            for other in {self._first_with.setdefault(token, host) for token in tokens} - self._names[host]:
                names = self._names[host] | self._names[other]
                self._names.update(dict.fromkeys(names, names))

    def extent(self) -> Window:
        """The time that the logs with dates cover."""
        return covering([extent for extent in self._extents.values() if extent.is_bounded])

    def parts(self, query: Query, allocations: Allocations | None) -> list[FilePart]:
        sources, batches = list(self._sources.values()), list(self._batches(allocations))
        may_be_labelled = bool(self.labels & set(query.id_labels))

        def jobs_of(batch: list[list[str]]) -> dict[str, NodeJobs]:
            if allocations is None:
                return {}
            return {one[0]: allocations.of_host(map(for_slurm, one), may_be_labelled=may_be_labelled) for one in batch}

        part_of = {host: at for at, batch in enumerate(batches) for names in batch for host in names}
        positions = {source.spill_path: at for at, source in enumerate(sources)}
        needed: list[list[int]] = [[] for _ in batches]
        for hosts, pieces in self._pieces.items():
            for at in {part_of[host] for host in hosts}:
                needed[at] += [positions[piece] for piece in pieces]
        return [
            FilePart(batch, [sources[at] for at in sorted(wanted)], query, jobs_of(batch), self._edges_s(batch[0]))
            for batch, wanted in zip(batches, needed, strict=True)
        ]

    def _edges_s(self, names: list[str]) -> list[float]:
        extent = covering([self._extents[name] for name in names])
        spans = math.ceil(sum(self.rows[name] for name in names) / SPAN_ROWS) if extent.is_bounded else 1
        return list(np.linspace(extent.since_s, extent.until_s, spans + 1)[1:-1]) if spans > 1 else []

    def _machines(self, allocations: Allocations | None) -> Iterator[list[str]]:
        """Two of Slurm's nodes stay two, even if one's log looks like a copy of the other's."""
        for names in (sorted(names) for host, names in self._names.items() if host == min(names)):
            nodes = [allocations.node_of(for_slurm(name)) if allocations else None for name in names]
            first = next(filter(None, nodes), None)
            for node in {node or first for node in nodes}:
                yield [name for name, own in zip(names, nodes, strict=True) if (own or first) == node]

    def _batches(self, allocations: Allocations | None) -> Iterator[list[list[str]]]:
        most_rows = min(PART_ROWS, self.rows.total() // _LEAST_PARTS)
        batch: list[list[str]] = []
        batch_rows = 0
        for names in sorted(self._machines(allocations)):
            rows = sum(self.rows[name] for name in names)
            if batch and (batch_rows + rows > most_rows or rows > SPAN_ROWS):
                yield batch
                batch, batch_rows = [], 0
            batch.append(names)
            batch_rows += rows if rows <= SPAN_ROWS else most_rows + 1
        if batch:
            yield batch


def tally_part(part: FilePart) -> Tally:
    if part.edges_s:
        return _tally_in_spans(part)
    machine_of = {host: names[0] for names in part.machines for host in names}
    shards: dict[str, list[TimedLog]] = defaultdict(list)
    unread = Tally()
    for source in part.sources:
        with caught(source.piece.name, unread.failures):
            for host, shard in Rereader(source, machine_of).shards():
                shards[machine_of[host]].append(shard)
    return merge([unread, *(_tally_machine(name, [shards.pop(name)], part) for name in list(shards))])


def _tally_in_spans(part: FilePart) -> Tally:
    (names,), report = part.machines, copy_context().run
    readers = [Rereader(source, names) for source in part.sources]

    def spans() -> Iterator[list[TimedLog]]:
        for done, (from_s, to_s) in enumerate(pairwise([-math.inf, *part.edges_s, math.inf])):
            report(report_progress, f"Diagnosing {names[0].removeprefix(UNNAMED)}", done, len(part.edges_s) + 1)
            cut = (between(shard, from_s, to_s) for reader in readers for _, shard in reader.shards(from_s, to_s))
            if shards := [shard for shard in cut if shard.tables]:
                yield shards

    return _tally_machine(names[0], spans(), part)


def between(shard: TimedLog, from_s: float, to_s: float) -> TimedLog:
    is_inside = pl.col("time_s").is_between(from_s, to_s, closed="left")
    tables = {name: rows.filter(is_inside) for name, rows in shard.tables.items()}
    return replace(shard, tables={name: rows for name, rows in tables.items() if len(rows)})


def _tally_machine(key: str, spans: Iterable[list[TimedLog]], part: FilePart) -> Tally:
    """Each machine is joined and cleaned alone, so its figures do not depend on the others in its part."""
    failed = Tally()
    with caught(f"host {key.removeprefix(UNNAMED)}", failed.failures):
        query = replace(part.query, jobs=part.jobs.get(key))
        return tally_host(
            (machine_telemetry(key, shards, query.jobs.node if query.jobs else None) for shards in spans), query
        )
    return failed


def machine_telemetry(key: str, shards: list[TimedLog], node: str | None) -> Telemetry:
    name, logs = key.removeprefix(UNNAMED), list(stacked(shards))
    shards.clear()
    telemetry = to_telemetry(logs, name, [])
    if all(gpu.host for gpu in telemetry.gpus):
        return telemetry
    name = next((gpu.host for gpu in telemetry.gpus if gpu.host), node or name)
    gpus = tuple(replace(gpu, host=gpu.host or name) for gpu in telemetry.gpus)
    return replace(telemetry, gpus=gpus, notes=(*telemetry.notes, *([] if node else [_NAMED_AFTER_FILE])))


def stacked(shards: Iterable[TimedLog]) -> Iterator[TimedLog]:
    """Shards that simply follow one another, as a file a day does, need none of the work of joining."""
    alike: dict[object, list[TimedLog]] = defaultdict(list)
    for shard in shards:
        if shard.clock != "unix" or "samples" not in shard.tables:
            yield shard
        else:
            columns = tuple((name, *rows.schema.items()) for name, rows in shard.tables.items())
            alike[tuple(shard.gpus), shard.format, shard.simulated, columns].append(shard)
    for group in alike.values():
        runs: list[list[TimedLog]] = []
        end_s = 0.0
        for shard in sorted(group, key=TimedLog.span_s):
            if not runs or shard.span_s()[0] <= end_s + _SAME_POLL_S:
                runs.append([])
            runs[-1].append(shard)
            end_s = shard.span_s()[1]
        yield from map(_concatenated, runs)


def _concatenated(run: list[TimedLog]) -> TimedLog:
    if len(run) == 1:
        return run[0]
    tables = {
        name: pl.concat([shard.tables[name] for shard in run]).sort("gpu", maintain_order=True)
        for name in run[0].tables
    }
    notes = list(dict.fromkeys(note for shard in run for note in shard.notes))
    return replace(run[0], tables=tables, notes=notes)

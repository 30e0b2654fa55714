"""A fleet in files: find which hosts each piece holds, deal the hosts out to parts, and tally each part."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from gpuwhy.fleet.accounting.owners import label_name
from gpuwhy.fleet.accounting.tally import Tally, merge, tally_host
from gpuwhy.fleet.inputs import spill
from gpuwhy.fleet.inputs.split_by_host import Piece
from gpuwhy.fleet.query import Query
from gpuwhy.fleet.result import Failure
from gpuwhy.fleet.workers.failures import caught
from gpuwhy.fleet.workers.local import Runner
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import OWNER_KEYS
from gpuwhy.readers.logs.normalize.to_telemetry import to_telemetry
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.stages import TimedLog
from gpuwhy.readers.prometheus.window import Window

PART_ROWS = 1_000_000  # a part is whole hosts up to this size, or one larger host
_LEAST_PARTS = 16  # so that a small fleet still spreads over the workers
_UNNAMED = "\0"  # starts the key of a host that is known only by its file
_NAMED_AFTER_FILE = Note(
    "assumed_hosts",
    "The log names no host, so its path stands for one, without any date. Logs of one machine that share neither "
    "that name nor a GPU's UUID count as several machines.",
)


_SAME_POLL_S = 0.5  # shards that come closer than this may hold halves or copies of one poll


@dataclass(frozen=True)
class PieceTask:
    """One piece, with all that a worker needs to read it."""

    piece: Piece
    options: ReadOptions
    window: Window
    spill_path: Path

    def read(self) -> dict[str, TimedLog]:
        shards = self.piece.read(self.options, self.window)
        return {host or _UNNAMED + self.piece.machine: shard for host, shard in shards.items()}


@dataclass
class Survey:
    source: PieceTask
    rows: dict[str, int] = field(default_factory=dict)  # by host
    tokens: dict[str, list[str]] = field(default_factory=dict)  # by host; hosts that share one are the same machine
    labels: set[str] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)


@dataclass(frozen=True)
class FilePart:
    machines: list[list[str]]  # each with all of its names
    sources: list[PieceTask]
    query: Query


def tally_files(sources: Sequence[PieceTask], query: Query, runner: Runner) -> Tally:
    plan = Plan()
    for found in runner.run(survey, sources, "Reading files"):
        plan.add(found)
    if plan.rows:
        query.check_labels(plan.labels)
    total = merge(runner.run(tally_part, plan.parts(sources, query), "Diagnosing hosts"))
    total.failures += plan.failures
    return total


def survey(source: PieceTask) -> Survey:
    found = Survey(source)
    with caught(source.piece.name, found.failures):
        shards = source.read()
        spill.put(source.spill_path, shards)
        for host, shard in shards.items():
            found.rows[host] = max(map(len, shard.tables.values()))
            found.tokens[host] = [gpu.uuid for gpu in shard.gpus if gpu.uuid]
            if host.startswith(_UNNAMED) and _is_distinctive(shard):  # a copy under another name
                found.tokens[host].append(str([rows.hash_rows().sum() for rows in shard.tables.values()]))
            labels = shard.tables["owners"].columns if "owners" in shard.tables else ()
            found.labels.update(label_name(name) for name in labels if name not in OWNER_KEYS)
    return found


def _is_distinctive(shard: TimedLog) -> bool:
    """Two machines at rest can write the same log, if it has no dates."""
    samples = shard.tables.get("samples")
    return shard.clock == "unix" or samples is None or samples.drop("time_s").n_unique() > len(shard.gpus)


class Plan:
    """Grows with the hosts and the pieces, not with their product: pieces with the same hosts share one entry."""

    def __init__(self) -> None:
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
        for host, tokens in found.tokens.items():
            self._names.setdefault(host, {host})
            for other in {self._first_with.setdefault(token, host) for token in tokens} - self._names[host]:
                names = self._names[host] | self._names[other]
                self._names.update(dict.fromkeys(names, names))

    def parts(self, sources: Sequence[PieceTask], query: Query) -> list[FilePart]:
        batches = list(self._batches())
        part_of = {host: at for at, batch in enumerate(batches) for names in batch for host in names}
        positions = {source.spill_path: at for at, source in enumerate(sources)}
        needed: list[list[int]] = [[] for _ in batches]
        for hosts, pieces in self._pieces.items():
            for at in {part_of[host] for host in hosts}:
                needed[at] += [positions[piece] for piece in pieces]
        return [
            FilePart(batch, [sources[at] for at in sorted(wanted)], query)
            for batch, wanted in zip(batches, needed, strict=True)
        ]

    def _batches(self) -> Iterator[list[list[str]]]:
        most_rows = min(PART_ROWS, self.rows.total() // _LEAST_PARTS)
        batch: list[list[str]] = []
        batch_rows = 0
        for names in sorted(sorted(names) for host, names in self._names.items() if host == min(names)):
            rows = sum(self.rows[name] for name in names)
            if batch and batch_rows + rows > most_rows:
                yield batch
                batch, batch_rows = [], 0
            batch.append(names)
            batch_rows += rows
        if batch:
            yield batch


def tally_part(part: FilePart) -> Tally:
    machine_of = {host: names[0] for names in part.machines for host in names}
    shards: dict[str, list[TimedLog]] = defaultdict(list)
    unread = Tally()
    for source in part.sources:
        with caught(source.piece.name, unread.failures):
            found = spill.take(source.spill_path, machine_of)
            for host, shard in (source.read() if found is None else found).items():
                if host in machine_of:
                    shards[machine_of[host]].append(shard)
    return merge([unread, *(_tally_machine(name, shards.pop(name), part.query) for name in list(shards))])


def _tally_machine(key: str, shards: list[TimedLog], query: Query) -> Tally:
    """Each machine is joined and cleaned alone, so its figures do not depend on the others in its part."""
    failed, name = Tally(), key.removeprefix(_UNNAMED)
    with caught(f"host {name}", failed.failures):
        telemetry = to_telemetry(list(stacked(shards)), name, [])
        if not all(gpu.host for gpu in telemetry.gpus):
            name = next((gpu.host for gpu in telemetry.gpus if gpu.host), name)
            gpus = tuple(replace(gpu, host=gpu.host or name) for gpu in telemetry.gpus)
            telemetry = replace(telemetry, gpus=gpus, notes=(*telemetry.notes, _NAMED_AFTER_FILE))
        return tally_host(telemetry, query)
    return failed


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

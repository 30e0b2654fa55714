"""Joins the parts from several logs into one set of GPUs and tables on one clock."""

from collections import defaultdict
from pathlib import PurePath

import polars as pl

from gpuwhy.model.result import Note
from gpuwhy.model.words import counted, listed
from gpuwhy.readers.logs.normalize.match_gpus import Registry, listing_order, on_host
from gpuwhy.readers.logs.normalize.overlap import interval_s, merged
from gpuwhy.readers.logs.timed_log import GPU_TABLES, Identity, TimedLog

_SAME_ROWS_SHARE = 0.9
_LEAST_OVERLAP_SHARE = 0.5


def join(parts: list[TimedLog], notes: list[Note]) -> tuple[list[Identity], dict[str, pl.DataFrame]]:
    """The GPUs in listing order, and the tables with `gpu` as positions among them."""
    if len(parts) > 1:
        parts = _without_copies(parts, notes)
        _separate_machines(parts, notes)
    registry = Registry()
    # A job's log numbers its GPUs from 0 again, so the log that sees most of them names them.
    by_knowledge = sorted(parts, key=lambda part: (not all(gpu.uuid for gpu in part.gpus), -len(part.gpus)))
    positions = {id(part): registry.positions(part.gpus) for part in by_knowledge}
    order = sorted(range(len(registry.gpus)), key=lambda at: listing_order(registry.gpus[at]))
    ranks = {at: rank for rank, at in enumerate(order)}
    for part in parts:
        _renumber(part, [ranks[at] for at in positions[id(part)]])
    if len(parts) > 1:
        _put_on_one_clock(parts, notes)
    names = dict.fromkeys(name for part in parts for name in part.tables)
    tables = {name: _joined(name, [part.tables[name] for part in parts if name in part.tables]) for name in names}
    return [registry.gpus[at] for at in order], tables


def _renumber(part: TimedLog, positions: list[int]) -> None:
    if positions == list(range(len(positions))):
        return
    numbers = pl.Series("gpu", positions, pl.UInt32)
    for name in set(GPU_TABLES) & set(part.tables):
        rows = part.tables[name].with_columns(numbers.gather(part.tables[name]["gpu"]))
        part.tables[name] = rows if rows["gpu"].is_sorted() else rows.sort("gpu", maintain_order=True)


def _joined(name: str, tables: list[pl.DataFrame]) -> pl.DataFrame:
    if len(tables) == 1:
        return tables[0]
    if name not in ("samples", "instances"):
        return pl.concat(tables, how="diagonal_relaxed").unique(maintain_order=True)
    pieces = defaultdict(list)
    for table in tables:
        for key, piece in table.partition_by(["gpu", "instance"][: 1 + (name == "instances")], as_dict=True).items():
            pieces[key].append(piece)
    return pl.concat([merged(pieces[key]) for key in sorted(pieces)], how="diagonal_relaxed")


def _fields(part: TimedLog) -> frozenset[str]:
    return frozenset(part.tables["samples"].columns if "samples" in part.tables else ())


def _span_s(part: TimedLog) -> tuple[float, float]:
    times_s = next(part.tables[name] for name in GPU_TABLES if name in part.tables)["time_s"].to_numpy()
    return float(times_s.min()), float(times_s.max())


def _without_copies(parts: list[TimedLog], notes: list[Note]) -> list[TimedLog]:
    kept: dict[object, list[TimedLog]] = defaultdict(list)
    copies = []
    for part in parts:
        alike = kept[tuple(part.gpus), _span_s(part), tuple((name, table.shape) for name, table in part.tables.items())]
        is_snapshot = part.clock == "polls" and _span_s(part)[1] == 0  # two scrapes of an idle GPU are equal too
        if not is_snapshot and any(
            all(map(pl.DataFrame.equals, part.tables.values(), other.tables.values())) for other in alike
        ):
            copies.append(part)
        else:
            alike.append(part)
    if copies:
        names = listed([part.name for part in copies], 3)
        notes.append(Note("duplicate_rows", f"Counted once, as the same samples are in another input: {names}."))
    return [part for part in parts if not any(part is copy for copy in copies)]


def _separate_machines(parts: list[TimedLog], notes: list[Note]) -> None:
    """Logs that name no host or UUID, and have different readings for one index at one time, are of different GPUs."""
    alike = defaultdict(list)
    for part in parts:
        if part.clock != "polls" and _fields(part) and not any(gpu.host or gpu.uuid for gpu in part.gpus):
            alike[part.clock, _fields(part)].append(part)
    for group in alike.values():
        group.sort(key=_span_s)
        if not any(map(_conflict, group, group[1:])):
            continue
        paths = [PurePath(part.name) for part in group]
        choices = (
            [path.name.partition(".")[0] for path in paths],
            [path.parent.name for path in paths],
            [path.name for path in paths],
        )
        hosts = next((names for names in choices if len(set(names)) == len(group)), [part.name for part in group])
        for part, host in zip(group, hosts, strict=True):
            part.gpus = on_host(part.gpus, host)
        message = (
            f"{counted(len(group), 'log')} cover the same time with different readings and name no host or UUID. "
            "Each was taken as a machine of its own, named after its file."
        )
        notes.append(Note("assumed_gpus", message))


def _conflict(first: TimedLog, second: TimedLog) -> bool:
    (start_s, end_s), (other_start_s, other_end_s) = _span_s(first), _span_s(second)
    shared_s = min(end_s, other_end_s) - max(start_s, other_start_s)
    indexes = [gpu.index for gpu in second.gpus]
    pairs = [(at, indexes.index(gpu.index)) for at, gpu in enumerate(first.gpus) if gpu.index in indexes]
    if not pairs or shared_s < _LEAST_OVERLAP_SHARE * min(end_s - start_s, other_end_s - other_start_s):
        return False
    is_shared = pl.col("time_s").is_between(max(start_s, other_start_s), min(end_s, other_end_s))
    ours, theirs = (
        part.tables["samples"].filter(is_shared & pl.col("gpu").is_in(positions)).drop("gpu")
        for part, positions in zip((first, second), map(list, zip(*pairs, strict=True)), strict=True)
    )
    same = ours.join(theirs, on=ours.columns, how="semi", nulls_equal=True).height
    return same < _SAME_ROWS_SHARE * min(ours.height, theirs.height)


def _put_on_one_clock(parts: list[TimedLog], notes: list[Note]) -> None:
    """A log without dates starts with the others, or after the last one that has the same GPU and fields."""
    start_s = min((_span_s(part)[0] for part in parts if part.clock == "unix"), default=0.0)
    ends_s: dict[tuple[int, str], float] = {}
    has_moved = start_s > 0 and any(part.clock != "unix" for part in parts)
    for part in sorted(parts, key=lambda part: part.clock != "unix"):
        rows = part.tables.get("samples")
        offset_s = 0.0 if part.clock == "unix" else start_s
        if rows is not None and part.clock == "polls":
            keys = [(gpu, part.format if rows.width == 2 else " ".join(rows.columns)) for gpu in rows["gpu"].unique()]
            offset_s = max(ends_s.get(key, start_s) for key in keys)
            ends_s |= dict.fromkeys(keys, offset_s + _span_s(part)[1] + (part.interval_s or interval_s(rows)))
            has_moved |= offset_s > start_s
        if offset_s:
            part.tables = {name: table.with_columns(pl.col("time_s") + offset_s) for name, table in part.tables.items()}
    if len({part.local_time for part in parts if part.clock == "unix"}) > 1:
        message = "Some logs have local time and others UTC. Local time was taken as UTC, so they may be hours apart."
        notes.append(Note("assumed_order", message))
    if has_moved:
        message = (
            "Logs without dates were taken to start together, or in the order given where they repeat a GPU's fields."
        )
        notes.append(Note("assumed_order", message))

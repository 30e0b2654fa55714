"""Joins several logs into one set of GPUs and tables on one clock, so that no moment counts twice."""

from collections import defaultdict
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import polars as pl

from gpuwhy.model.fields import ACTIVITY_FIELDS
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import GPU_TABLES
from gpuwhy.model.words import counted, listed
from gpuwhy.readers.logs.normalize.match_gpus import Registry, listing_order
from gpuwhy.readers.logs.stages import Identity, TimedLog

_SAME_ROWS_SHARE = 0.9
_LEAST_OVERLAP_SHARE = 0.5
_GAP_INTERVALS = 5  # as in the scores: a longer step is not covered
_SAME_MOMENT_S = 0.002


def merge_logs(logs: list[TimedLog], notes: list[Note]) -> tuple[list[Identity], dict[str, pl.DataFrame]]:
    """The GPUs in listing order, and the tables with `gpu` as positions among them."""
    if len(logs) > 1:
        logs = _without_copies(logs, notes)
        _separate_machines(logs, notes)
    registry = Registry()
    # A job's log numbers its GPUs from 0 again, so the log that sees most of them names them.
    by_knowledge = sorted(logs, key=lambda log: (not all(gpu.uuid for gpu in log.gpus), -len(log.gpus)))
    positions = {id(log): registry.positions(log.gpus) for log in by_knowledge}
    order = sorted(range(len(registry.gpus)), key=lambda at: listing_order(registry.gpus[at]))
    ranks = {at: rank for rank, at in enumerate(order)}
    for log in logs:
        _renumber(log, [ranks[at] for at in positions[id(log)]])
    if len(logs) > 1:
        _put_on_one_clock(logs, notes)
    names = dict.fromkeys(name for log in logs for name in log.tables)
    tables = {name: _joined(name, [log.tables[name] for log in logs if name in log.tables]) for name in names}
    return [registry.gpus[at] for at in order], tables


def _renumber(log: TimedLog, positions: list[int]) -> None:
    if positions == list(range(len(positions))):
        return
    numbers = pl.Series("gpu", positions, pl.UInt32)
    for name in set(GPU_TABLES) & set(log.tables):
        rows = log.tables[name].with_columns(numbers.gather(log.tables[name]["gpu"]))
        log.tables[name] = rows if rows["gpu"].is_sorted() else rows.sort("gpu", maintain_order=True)


def _joined(name: str, tables: list[pl.DataFrame]) -> pl.DataFrame:
    if len(tables) == 1:
        return tables[0]
    if name not in ("samples", "instances"):
        return pl.concat(tables, how="diagonal_relaxed").unique(maintain_order=True)
    pieces = defaultdict(list)
    for table in tables:
        for key, piece in table.partition_by(["gpu", "instance"][: 1 + (name == "instances")], as_dict=True).items():
            pieces[key].append(piece)
    return pl.concat([_merged(pieces[key]) for key in sorted(pieces)], how="diagonal_relaxed")


def _fields(log: TimedLog) -> frozenset[str]:
    return frozenset(log.tables["samples"].columns if "samples" in log.tables else ())


def _without_copies(logs: list[TimedLog], notes: list[Note]) -> list[TimedLog]:
    kept: dict[object, list[TimedLog]] = defaultdict(list)
    copies = []
    for log in logs:
        alike = kept[tuple(log.gpus), log.span_s(), tuple((name, table.shape) for name, table in log.tables.items())]
        is_snapshot = log.clock == "polls" and log.span_s()[1] == 0  # two scrapes of an idle GPU are equal too
        if not is_snapshot and any(
            all(map(pl.DataFrame.equals, log.tables.values(), other.tables.values())) for other in alike
        ):
            copies.append(log)
        else:
            alike.append(log)
    if copies:
        names = listed([log.name for log in copies], 3)
        notes.append(Note("duplicate_rows", f"Counted once, as the same samples are in another input: {names}."))
    return [log for log in logs if not any(log is copy for copy in copies)]


def _separate_machines(logs: list[TimedLog], notes: list[Note]) -> None:
    """Logs that name no host or UUID, and have different readings for one index at one time, are of different GPUs."""
    alike = defaultdict(list)
    for log in logs:
        if log.clock != "polls" and _fields(log) and not any(gpu.host or gpu.uuid for gpu in log.gpus):
            alike[log.clock, _fields(log)].append(log)
    for group in alike.values():
        group.sort(key=TimedLog.span_s)
        if not any(map(_conflict, group, group[1:])):
            continue
        paths = [PurePath(log.name) for log in group]
        choices = (
            [path.name.partition(".")[0] for path in paths],
            [path.parent.name for path in paths],
            [path.name for path in paths],
        )
        hosts = next((names for names in choices if len(set(names)) == len(group)), [log.name for log in group])
        for log, host in zip(group, hosts, strict=True):
            log.gpus = [replace(gpu, host=host) for gpu in log.gpus]
        message = (
            f"{counted(len(group), 'log')} cover the same time with different readings and name no host or UUID. "
            "Each was taken as a machine of its own, named after its file."
        )
        notes.append(Note("assumed_gpus", message))


def _conflict(first: TimedLog, second: TimedLog) -> bool:
    (start_s, end_s), (other_start_s, other_end_s) = first.span_s(), second.span_s()
    shared_s = min(end_s, other_end_s) - max(start_s, other_start_s)
    indexes = [gpu.index for gpu in second.gpus]
    pairs = [(at, indexes.index(gpu.index)) for at, gpu in enumerate(first.gpus) if gpu.index in indexes]
    if not pairs or shared_s < _LEAST_OVERLAP_SHARE * min(end_s - start_s, other_end_s - other_start_s):
        return False
    is_shared = pl.col("time_s").is_between(max(start_s, other_start_s), min(end_s, other_end_s))
    ours, theirs = (
        log.tables["samples"].filter(is_shared & pl.col("gpu").is_in(positions)).drop("gpu")
        for log, positions in zip((first, second), map(list, zip(*pairs, strict=True)), strict=True)
    )
    same = ours.join(theirs, on=ours.columns, how="semi", nulls_equal=True).height
    return same < _SAME_ROWS_SHARE * min(ours.height, theirs.height)


def _put_on_one_clock(logs: list[TimedLog], notes: list[Note]) -> None:
    """A log without dates starts with the others, or after the last one that has the same GPU and fields."""
    start_s = min((log.span_s()[0] for log in logs if log.clock == "unix"), default=0.0)
    ends_s: dict[tuple[int, str], float] = {}
    has_moved = start_s > 0 and any(log.clock != "unix" for log in logs)
    for log in sorted(logs, key=lambda log: log.clock != "unix"):
        rows = log.tables.get("samples")
        offset_s = 0.0 if log.clock == "unix" else start_s
        if rows is not None and log.clock == "polls":
            keys = [(gpu, log.format if rows.width == 2 else " ".join(rows.columns)) for gpu in rows["gpu"].unique()]
            offset_s = max(ends_s.get(key, start_s) for key in keys)
            ends_s |= dict.fromkeys(keys, offset_s + log.span_s()[1] + (log.interval_s or _interval_s(rows)))
            has_moved |= offset_s > start_s
        if offset_s:
            log.shift(offset_s)
    if len({log.local_time for log in logs if log.clock == "unix"}) > 1:
        message = "Some logs have local time and others UTC. Local time was taken as UTC, so they may be hours apart."
        notes.append(Note("assumed_order", message))
    if has_moved:
        message = (
            "Logs without dates were taken to start together, or in the order given where they repeat a GPU's fields."
        )
        notes.append(Note("assumed_order", message))


def _merged(pieces: list[pl.DataFrame]) -> pl.DataFrame:
    """One table from what several logs say about one GPU, each in order of time."""
    groups: list[list[pl.DataFrame]] = []
    end_s = -np.inf
    for piece in sorted(pieces, key=lambda piece: piece["time_s"][0]):
        # Logs of different fields belong together even if one starts just after the other's only poll.
        reach_s = _SAME_MOMENT_S if groups and piece.columns == groups[-1][-1].columns else 1
        if piece["time_s"][0] > end_s + reach_s:
            groups.append([])
        groups[-1].append(piece)
        end_s = max(end_s, piece["time_s"][-1])
    return pl.concat([_overlaid(group) for group in groups], how="diagonal_relaxed")


def _interval_s(rows: pl.DataFrame) -> float:
    steps_s = np.diff(rows["time_s"].head(10_000).to_numpy())
    return float(np.median(steps_s[steps_s > 0])) if (steps_s > 0).any() else 0.0


def _overlaid(pieces: list[pl.DataFrame]) -> pl.DataFrame:
    """The log with activity and the most polls sets the times. Others add their fields, and the time it lacks."""
    base, *others = sorted(pieces, key=lambda piece: (not set(ACTIVITY_FIELDS) & set(piece.columns), -piece.height))
    for other in others:
        fields = [name for name in other.columns if name not in ("gpu", "time_s", "instance")]
        is_covered = _is_covered(other, base, is_alike=set(fields) <= set(base.columns))
        shared = other.filter(is_covered).select("time_s", *fields)
        within_s = 0.75 * _interval_s(other) or 1.0
        near = base.select("time_s").join_asof(shared, on="time_s", strategy="nearest", tolerance=within_s)
        base = base.with_columns(
            base[name].fill_null(near[name]) if name in base.columns else near[name] for name in fields
        )
        if not is_covered.all():
            base = pl.concat([base, other.filter(~is_covered)], how="diagonal_relaxed").sort("time_s")
    return base


def _is_covered(other: pl.DataFrame, base: pl.DataFrame, *, is_alike: bool) -> pl.Series:
    times_s = other["time_s"].to_numpy()
    base_s = np.pad(base["time_s"].to_numpy(), 1, constant_values=(-np.inf, np.inf))
    after = np.searchsorted(base_s, times_s)
    since_s, until_s = times_s - base_s[after - 1], base_s[after] - times_s
    step_s = _interval_s(base)
    near_s = step_s / 2 or (_SAME_MOMENT_S if is_alike else 1.0)
    return pl.Series((np.minimum(since_s, until_s) <= near_s) | (since_s + until_s <= _GAP_INTERVALS * step_s))

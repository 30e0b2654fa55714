"""Finds each traced GPU among the sampled ones, and keeps of its trace what the user's window holds."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from gpuwhy.analysis.traces.alignment import align, match_by_identity
from gpuwhy.analysis.window import Spans, Window
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.intervals import Intervals
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.model.trace import Trace, TracedGpu
from gpuwhy.model.words import listed

_TIMES = ("start_ns", "end_ns", "launch_start_ns", "launch_end_ns")
_FOR_EVER_NS = 2**61


class Placed(NamedTuple):
    traced: TracedGpu
    position: int | None = None  # in the telemetry's GPUs


def placed_in(
    trace: Trace, telemetry: Telemetry, working: Collection[int], spans_s: Spans
) -> tuple[list[Placed], list[Note]]:
    """`working` are the positions of the logged GPUs that did any work."""
    try:
        alignment = align(trace, telemetry)
    except GpuwhyError as error:
        positions = match_by_identity(trace.gpus, telemetry, working)
        why = str(error).replace(trace.source, "The trace").replace(telemetry.source or "The recording", "the log")
        use = "so it is taken to be of another run of the same job, and gives only kernels and causes"
        notes = [Note("not_aligned", f"The trace could not be aligned, {use}. {why[0].upper()}{why[1:]}")]
        if None in positions:
            notes.append(Note("not_recorded", "A traced GPU has no match in the log, so it is listed on its own."))
        return list(map(Placed, trace.gpus, positions)), notes
    aligned, placed, notes = {id(found.traced): found for found in alignment.gpus}, [], list(alignment.notes)
    for gpu in trace.gpus:
        if not (found := aligned.get(id(gpu))):
            placed.append(Placed(gpu))
        elif kept := _within(replace(gpu, events=found.events()), _in_ns(spans_s, -found.offset_s * 1e9)):
            placed.append(Placed(kept, found.position))
        else:
            notes.append(Note("trace_left_out", f"{gpu.source} lies outside the chosen time, so it is not used."))
    return placed, notes


def placed_alone(trace: Trace, window: Window) -> tuple[list[Placed], list[Note]]:
    """Times count from each GPU's first kernel, and a phase is a range that the program named."""
    if not window:
        return list(map(Placed, trace.gpus)), []
    placed = []
    for gpu in trace.gpus:
        began_s = gpu.start_unix_ns and (gpu.start_unix_ns + gpu.first_ns) / 1e9
        spans_s = [window.bounds_s((gpu.last_ns - gpu.first_ns) / 1e9, began_s)]
        kept = _within(gpu, _in_ns(spans_s, gpu.first_ns), named=window.phase)
        placed += [Placed(kept)] if kept else []
    if not placed:
        named = f" A trace's phases are its record_function and NVTX ranges{_ranges(trace)}." if window.phase else ""
        raise GpuwhyError(f"{trace.source} has no kernel {window}.{named or ' Times count from its first kernel.'}")
    return placed, [Note("narrowed", f"Only the kernels {window} are diagnosed.")]


def _ranges(trace: Trace) -> str:
    names = trace.gpus[0].host_events.filter(kind="annotation")["name"].cast(pl.String).unique().sort()
    return f": {listed(names.to_list(), most=12)}" if len(names) else ", and it has none"


def _in_ns(spans_s: Spans, zero_ns: float) -> Intervals:
    edges = np.clip(np.array(spans_s) * 1e9 + zero_ns, -_FOR_EVER_NS, _FOR_EVER_NS).astype(np.int64)
    return Intervals(edges[:, 0], edges[:, 1])


def _within(gpu: TracedGpu, kept: Intervals, named: str | None = None) -> TracedGpu | None:
    """The time between the kept stretches is closed up, so that it does not read as gaps."""
    if kept.starts[0] <= gpu.first_ns and kept.ends[0] > gpu.last_ns and not named:
        return gpu
    is_kept = kept.holds(gpu.events["start_ns"].to_numpy())
    if named:
        ranges = Intervals.covering(gpu.host_events.filter(pl.col("name").cast(pl.String) == named))
        is_kept &= ranges.holds(gpu.events["launch_start_ns"].fill_null(gpu.events["start_ns"]).to_numpy())
    if not is_kept.any():
        return None
    # Each run of kept events takes the gap before it, which its first launch ended.
    reach = np.maximum.accumulate(gpu.events["end_ns"].to_numpy())
    since = np.minimum(np.r_[gpu.first_ns, reach[:-1]], gpu.events["start_ns"].to_numpy())
    stretches = Intervals.covering(gpu.events.with_columns(start_ns=pl.Series(since)).filter(is_kept))

    def closed_up(table: pl.DataFrame) -> pl.DataFrame:
        columns = (table[name] for name in _TIMES if name in table)
        return table.with_columns(
            pl.when(times.is_not_null())
            .then(pl.Series(stretches.covered_until(times.fill_null(0).to_numpy())))
            .alias(times.name)
            for times in columns
        )

    host_events = closed_up(gpu.host_events).filter(pl.col("end_ns") > pl.col("start_ns"))
    events = closed_up(gpu.events.filter(is_kept))
    return replace(gpu, events=events, host_events=host_events, start_unix_ns=None, is_narrowed=True)

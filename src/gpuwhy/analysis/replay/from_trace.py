"""Turns one GPU's trace into a program."""

import numpy as np
import polars as pl

from gpuwhy.analysis.replay.profiler_cost import GRAPH_LAUNCH_KEPT, without_profiler
from gpuwhy.analysis.replay.program import NOTHING, Program, Stretches
from gpuwhy.analysis.replay.queues import in_launch_order, queues_of
from gpuwhy.analysis.replay.steps import find_steps
from gpuwhy.analysis.replay.waits import waits_for_batches, waits_for_queue, waits_for_work
from gpuwhy.model.intervals import Intervals
from gpuwhy.model.trace import TracedGpu, matching

_SPAN = ("start_ns", "end_ns")


def program_of(gpu: TracedGpu, *, with_profiler: bool = False) -> Program:
    """Replayed once and `with_profiler`, it gives the trace back. A trace without launches has no host to change."""
    work, events = in_launch_order(gpu), launching_threads(gpu)
    steps, calls = find_steps(gpu, work), events.filter(kind="call")
    for_work, for_batches = waits_for_work(work, calls, steps), waits_for_batches(events, steps)
    for_queue, depth = waits_for_queue(work, calls)
    launches = work.group_by("launch", maintain_order=True).agg(
        traced_end_ns=pl.col("handed_ns").first(), launches=pl.len().cast(pl.Int64)
    )
    edges = pl.DataFrame({"traced_end_ns": steps.edges_ns if steps else []}, {"traced_end_ns": pl.Int64})
    rows = pl.concat([launches, for_work, for_batches, edges], how="diagonal").sort(
        "traced_end_ns", maintain_order=True
    )
    rows = pl.concat([rows.head(1).select(pl.col("traced_end_ns") - 1), rows], how="diagonal")
    ends_ns, launched = rows["traced_end_ns"].to_numpy(), rows["launches"].fill_null(0).to_numpy()

    # While one thread waits, another may launch. The time up to that launch is the other's own.
    waits = rows.select(pl.col("start_ns").clip(pl.col("traced_end_ns").shift()), "end_ns")
    spans = [waits, for_queue, *([] if with_profiler else _profilers_own(gpu, calls))]
    waiting = Intervals.covering(pl.concat(spans).filter(pl.col("end_ns") > pl.col("start_ns")))
    own_ns = np.r_[0.0, np.diff(ends_ns - waiting.covered_until(ends_ns))]
    if not with_profiler and len(events):
        own_ns = without_profiler(own_ns, ends_ns, launched, events, gpu.has_shapes)
    host = Stretches(
        traced_end_ns=ends_ns,
        own_ns=own_ns,
        launches=launched,
        awaits=rows["awaits"].fill_null(NOTHING).to_numpy(),
        after_awaited_ns=rows["after_awaited_ns"].cast(pl.Float64).fill_null(0).to_numpy(),
        after_batch_ns=rows["after_batch_ns"].cast(pl.Float64).fill_null(0).to_numpy(),
        waiting=waiting,
    )
    duration_ns = (work["end_ns"] - work["start_ns"]).to_numpy().astype(np.float64)
    return Program(work, duration_ns, queues_of(work, calls, depth), host, steps)


def launching_threads(gpu: TracedGpu) -> pl.DataFrame:
    """The host events of the threads that gave this GPU work."""
    threads = gpu.events.select("process", "thread").drop_nulls().unique()
    is_theirs = (pl.col(name).is_in(threads[name].implode()) for name in ("process", "thread"))
    return gpu.host_events.filter(is_theirs)


def _profilers_own(gpu: TracedGpu, calls: pl.DataFrame) -> list[pl.DataFrame]:
    kept_ns = (GRAPH_LAUNCH_KEPT * (pl.col("end_ns") - pl.col("start_ns"))).cast(pl.Int64)
    graphs = calls.filter(matching(calls, "GraphLaunch")).select(pl.col("start_ns") + kept_ns, "end_ns")
    return [graphs, gpu.host_events.filter(kind="profiler").select(_SPAN)]

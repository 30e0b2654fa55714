"""Why nothing ran, from when the host launched the work that ended each gap."""

from collections import defaultdict

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Ints
from gpuwhy.analysis.replay.steps import PROFILER_STEP
from gpuwhy.analysis.traces.activity import Gaps, HostActivity
from gpuwhy.model.intervals import Intervals
from gpuwhy.model.trace import TracedGpu


def gaps_of(gpu: TracedGpu, busy: Intervals, first_ns: int, last_ns: int) -> pl.DataFrame:
    """`start_ns`, `end_ns`, `process` and `cause`, which is a field of Gaps."""
    following = gpu.events[np.searchsorted(gpu.events["start_ns"].to_numpy(), busy.starts)]
    gaps = following.select("process", "launch_start_ns", "launch_end_ns", end_ns="start_ns")
    ending = gaps.tail(1).with_columns(pl.lit(last_ns, pl.Int64).alias(name) for name in gaps.columns[1:])
    gaps = pl.concat([gaps, ending]).with_columns(start_ns=pl.Series(np.r_[first_ns, busy.ends]))
    gaps = gaps.filter(pl.col("end_ns") > pl.col("start_ns"))
    length_ns = pl.col("end_ns") - pl.col("start_ns")
    blocked_ns, after_block = _blocking(gpu, gaps)
    was_queued = pl.col("launch_end_ns") <= pl.col("start_ns")
    queued_ns = pl.col("end_ns") - pl.col("launch_end_ns")
    causes = (
        ("unknown", pl.col("launch_end_ns").is_null() | pl.Series(_may_hold_a_graph(gpu, gaps))),
        ("between_kernels", was_queued & (length_ns <= th.QUEUED_GAP_NS)),
        ("held_back", was_queued | (queued_ns > pl.max_horizontal(length_ns - queued_ns, th.LONG_GAP_NS))),
        ("synchronization", pl.Series(blocked_ns) > th.EXPLAINS_GAP_SHARE * length_ns),
        ("host_waiting", length_ns > th.LONG_GAP_NS),
        ("synchronization", pl.Series(after_block)),
        ("launch_bound", pl.lit(True)),
    )
    cause = pl.coalesce(pl.when(holds).then(pl.lit(name)) for name, holds in causes)
    return gaps.select("start_ns", "end_ns", "process", cause=cause)


def _may_hold_a_graph(gpu: TracedGpu, gaps: pl.DataFrame) -> Bools:
    """Whether a graph with no recorded kernels was launched between the work on either side of each gap."""
    if not len(graphs_ns := gpu.empty_graphs_ns.to_numpy()):
        return np.zeros(len(gaps), dtype=np.bool_)
    launched_ns = gpu.events["launch_start_ns"].fill_null(gpu.events["start_ns"]).cum_max().to_numpy()
    done = np.searchsorted(gpu.events["start_ns"].to_numpy(), gaps["start_ns"].to_numpy())
    before = np.where(done > 0, np.searchsorted(graphs_ns, launched_ns[done - 1]), 0)
    holds: Bools = np.searchsorted(graphs_ns, gaps["launch_start_ns"].fill_null(gaps["end_ns"]).to_numpy()) > before
    return holds


def _blocking(gpu: TracedGpu, gaps: pl.DataFrame) -> tuple[Ints, Bools]:
    """How long the host was blocked on a GPU in each gap, and whether such a call returned in it."""
    blocked_ns, returned = np.zeros(len(gaps), dtype=np.int64), np.zeros(len(gaps), dtype=np.bool_)
    starts, launches = gaps["start_ns"].to_numpy(), gaps["launch_start_ns"].fill_null(gaps["start_ns"]).to_numpy()
    launches = np.maximum(launches, starts)
    for (process,), calls in gpu.host_events.filter("blocks_host").partition_by("process", as_dict=True).items():
        own = (gaps["process"] == process).fill_null(False).to_numpy()
        # A long cudaFree on an idle GPU is the driver at work, often creating a context, and not a wait.
        waits = calls.filter(~pl.col("name").cast(pl.String).str.contains("Free"))
        blocked_ns[own] = Intervals.covering(waits).covered_within(starts[own], launches[own])
        ends = np.sort(calls["end_ns"].to_numpy())
        returned[own] = np.searchsorted(ends, launches[own], side="right") > np.searchsorted(ends, starts[own])
    return blocked_ns, returned


def total_by_cause(gaps: pl.DataFrame) -> Gaps:
    totals = gaps.group_by("cause").agg((pl.col("end_ns") - pl.col("start_ns")).sum())
    return Gaps(**{cause: total_ns / 1e6 for cause, total_ns in totals.iter_rows()})


def host_activities(gpu: TracedGpu, gaps: pl.DataFrame) -> tuple[HostActivity, ...]:
    """Names each long gap after the innermost host event that fills most of it, or else the innermost Python call."""
    length_ns = pl.col("end_ns") - pl.col("start_ns")
    long_gaps = gaps.filter(pl.col("cause") == "host_waiting").top_k(th.MOST_NAMED_GAPS, by=length_ns)
    events = gpu.host_events.filter(length_ns >= th.EXPLAINS_GAP_SHARE * th.LONG_GAP_NS).cast({"name": pl.String})
    events = events.filter(~pl.col("name").str.contains(PROFILER_STEP))  # it encloses a whole step
    is_python = pl.col("kind") == "python"
    events = events.filter(~is_python | pl.col("thread").is_in(gpu.events["thread"].implode()))
    events = events.sort(is_python, length_ns)
    starts, ends, processes = (events[column].to_numpy() for column in ("start_ns", "end_ns", "process"))
    lengths_ns: dict[str | None, list[int]] = defaultdict(list)
    for start_ns, end_ns, process in long_gaps.select("start_ns", "end_ns", "process").iter_rows():
        covered_ns = np.minimum(ends, end_ns) - np.maximum(starts, start_ns)
        covering = np.flatnonzero((covered_ns >= th.EXPLAINS_GAP_SHARE * (end_ns - start_ns)) & (processes == process))
        lengths_ns[events["name"][int(covering[0])] if len(covering) else None].append(end_ns - start_ns)
    activities = [HostActivity(name, len(lengths), sum(lengths) / 1e6) for name, lengths in lengths_ns.items()]
    return tuple(sorted(activities, key=lambda activity: -activity.total_ms)[: th.TOP_HOST_ACTIVITIES])

"""Finds the steps of a trace: from the profiler's marks, from the optimizer's, or from launches that repeat."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Ints, run_starts
from gpuwhy.analysis.traces.activity import StepBasis
from gpuwhy.model.trace import TracedGpu, matching

PROFILER_STEP = r"^ProfilerStep"
OPTIMIZER_STEP = r"^Optimizer\.step#"


@dataclass(frozen=True, eq=False)
class StepEdges:
    """A step's work is what the host launched after one edge, up to and with the next."""

    basis: StepBasis
    count: int  # where nothing marks the start of the first step, it is counted and lies before the first edge
    edges_ns: Ints  # in the trace's time


def find_steps(gpu: TracedGpu, work: pl.DataFrame) -> StepEdges | None:
    """`work` is in the order of its launches, whose times are `handed_ns`."""
    if gpu.is_narrowed:
        return None
    ranges = gpu.host_events.filter(pl.col("kind").is_in(["annotation", "operator"]))
    ranges = ranges.filter(matching(ranges, f"{PROFILER_STEP}|{OPTIMIZER_STEP}")).sort("start_ns")
    own = ranges.filter(pl.col("process").is_in(work["process"].implode()))
    ranges = (own if len(own) else ranges).cast({"name": pl.String})  # a container gives a process two numbers
    is_profilers, handed_ns = pl.col("name").str.contains(PROFILER_STEP), work["handed_ns"].to_numpy()
    return (
        _from_profiler(ranges.filter(is_profilers), handed_ns, gpu)
        or _from_optimizer(ranges.filter(~is_profilers), handed_ns)
        or _from_repetition(gpu, work)
    )


def _launches_between(edges_ns: Ints, handed_ns: Ints) -> Ints:
    return np.diff(np.searchsorted(handed_ns, edges_ns, side="right"))


def _from_profiler(ranges: pl.DataFrame, handed_ns: Ints, gpu: TracedGpu) -> StepEdges | None:
    if ranges.is_empty():
        return None
    edges_ns = np.unique(np.r_[ranges["start_ns"].to_numpy(), ranges["end_ns"].to_numpy().max()])
    launches = _launches_between(edges_ns, handed_ns)
    if not launches.any():
        return None
    # The profiler opens a step after the loop's last, and may be stopped in the middle of one.
    whole = np.flatnonzero(launches >= th.WHOLE_STEP_SHARE * np.median(launches[launches > 0]))
    edges_ns = edges_ns[np.flatnonzero(launches)[0] : whole[-1] + 2]
    # A step that was left open runs on until the profiler stops, which can be far longer than all else.
    last_ns = max(gpu.last_ns, int(edges_ns[-2]) + 1)
    if edges_ns[-1] - last_ns > max(last_ns - edges_ns[0], th.LONG_GAP_NS):
        edges_ns[-1] = last_ns
    return StepEdges("profiler_step", len(edges_ns) - 1, edges_ns)


def _from_optimizer(ranges: pl.DataFrame, handed_ns: Ints) -> StepEdges | None:
    """Of several optimizers, the one that steps least often."""
    by_name = [own for own in ranges.partition_by("name") if len(own) > 1]
    if not by_name:
        return None
    edges_ns = np.unique(min(by_name, key=len)["end_ns"].to_numpy())
    is_used = _launches_between(edges_ns, handed_ns).any()
    return StepEdges("optimizer_step", len(edges_ns), edges_ns) if is_used else None


def _from_repetition(gpu: TracedGpu, work: pl.DataFrame) -> StepEdges | None:
    """The shortest run of launches that repeats, from a launch that each run has once."""
    times_ns, kinds, meets_host = _sequence(gpu, work)
    counts = np.bincount(kinds)
    tried = np.unique(counts[counts > 1])[: th.MOST_STEP_COUNTS_TRIED]
    for count in tried[::-1]:
        for kind in np.flatnonzero(counts == count)[: th.MOST_STEP_ANCHORS_TRIED]:
            edges = _repeats(kinds, np.flatnonzero(kinds == kind))
            if len(edges) > 2 and _are_steps(edges, kinds, meets_host):
                edges_ns = np.unique(times_ns[edges[1:] - 1])
                return StepEdges("repetition", len(edges_ns), edges_ns) if len(edges_ns) > 1 else None
    return None


def _sequence(gpu: TracedGpu, work: pl.DataFrame) -> tuple[Ints, Ints, Bools]:
    """Launches and the waits between them: when, of what kind, and whether the host and the GPU meet there."""
    launches = work[run_starts(work["launch"].to_numpy())]
    # An operator stays the same when its shapes, and so its kernels, change from step to step.
    name = pl.coalesce(pl.col("operator").cast(pl.String), pl.col("name").cast(pl.String))
    is_transfer = pl.col("role") == "transfer"
    launches = launches.select(
        at="handed_ns", name=pl.when(is_transfer).then("direction").otherwise(name), meets=is_transfer
    )
    is_between = pl.col("end_ns").is_between(launches["at"][0], launches["at"][-1])
    waits = gpu.host_events.filter("blocks_host", is_between, pl.col("process").is_in(work["process"].implode()))
    waits = waits.select(at="end_ns", name=pl.col("name").cast(pl.String), meets=pl.lit(True))
    both = pl.concat([launches, waits]).sort("at", maintain_order=True)
    return both["at"].to_numpy(), both["name"].rank("dense").to_numpy().astype(np.int64), both["meets"].to_numpy()


def _repeats(kinds: Ints, anchors: Ints) -> Ints:
    """Where each repeat begins, and the last whole one ends. They begin as far before the anchors as they agree."""
    first, second = anchors[:2]
    reach = min(first, second - first - 1)
    differ = np.flatnonzero(kinds[first - reach : first] != kinds[second - reach : second])
    starts = anchors - (reach - 1 - differ[-1] if len(differ) else reach)
    length = int(np.median(np.diff(anchors)))
    is_whole = len(kinds) - starts[-1] >= th.STEPS_ALIKE_SHARE * length
    return np.asarray(np.r_[starts, min(starts[-1] + length, len(kinds))] if is_whole else starts)


def _are_steps(edges: Ints, kinds: Ints, meets_host: Bools) -> bool:
    """A model's layers repeat too. But other work lies around them, and the host seldom meets the GPU in each."""
    lengths = np.diff(edges)
    at = int(np.argsort(lengths, kind="stable")[len(lengths) // 2])
    usual = np.bincount(kinds[edges[at] : edges[at + 1]], minlength=kinds.max() + 1)
    if edges[-1] - edges[0] < th.MOSTLY * len(kinds):
        return False
    meetings = np.diff(np.r_[0, meets_host.cumsum()][edges])[:-1]  # the sequence ends before the last step's wait
    if usual[kinds].min() == 0 and not meetings.all():
        return False
    sampled = range(0, len(lengths), len(lengths) // th.MOST_STEPS_COMPARED + 1)
    bags = (np.bincount(kinds[edges[at] : edges[at + 1]], minlength=len(usual)) for at in sampled)
    alike = [np.minimum(bag, usual).sum() >= th.STEPS_ALIKE_SHARE * np.maximum(bag, usual).sum() for bag in bags]
    return sum(alike) >= max(2, th.ALIKE_STEPS_SHARE * len(alike))

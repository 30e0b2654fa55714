"""What a step of a trace holds, and how that differs between two traces."""

from collections import Counter

import numpy as np
import polars as pl

from gpuwhy.analysis.comparison.result import OperatorChange
from gpuwhy.analysis.diagnosis import GpuDiagnosis
from gpuwhy.analysis.replay.waits import WORKERS_BATCH
from gpuwhy.analysis.traces.top_kernels import operators
from gpuwhy.model.intervals import Intervals
from gpuwhy.model.kernels import MULTIPLYING_OPS
from gpuwhy.model.trace import matching

_SAME_STEP_RATIO = 1.4  # of launches: a step that was found by what repeats may be two of the other run's, or half
_SAME_WORK_RATIO = 1.02  # of launches, for a trace without steps to count as one step
_SAME_SIZE_RATIO = 1.1  # padding a vocabulary adds far less arithmetic
_REPEATED_RATIO = 1.5  # of matmuls: recomputing activations adds a third, and accumulating gradients doubles them
_OTHER_GRIDS_RATIO = 1.4
_LEAST_OPERATOR_SHARE = 0.005  # of a step's GPU time
_MOST_OPERATORS = 10
_LENGTH_NS = pl.col("end_ns") - pl.col("start_ns")


class StepWork:
    """Figures are of the mean step. A trace without steps is taken as one."""

    def __init__(self, gpu: GpuDiagnosis) -> None:
        assert gpu.timeline and gpu.trace  # noqa: PT018
        self.gpu, untraced = gpu, gpu.timeline.untraced
        self.basis = untraced.steps.basis if untraced.steps else None
        self.lengths_s = np.array(untraced.steps.each_ms) / 1e3 if untraced.steps else np.array([gpu.duration_s])
        self.step_s = float(self.lengths_s.mean())
        self.count, self.events = len(self.lengths_s), untraced.in_steps
        self.busy_s = self._covered_s(pl.col("role") != "communication")  # an exposed collective is a wait
        is_by_host = pl.col("name").cast(pl.String).str.contains("Pageable")
        self.on_gpu_s = self._covered_s(~is_by_host)
        self.is_complete = gpu.bottleneck != "unknown"
        self.has_loader_workers = not gpu.trace.host_events.filter(
            matching(gpu.trace.host_events, WORKERS_BATCH)
        ).is_empty()

    def _covered_s(self, is_chosen: pl.Expr) -> float:
        return Intervals.covering(self.events.filter(is_chosen)).total_ns / 1e9 / self.count

    def launches(self) -> tuple[float, float]:
        """All of them, and the matmuls and their like, which fusing leaves alone."""
        return len(self.events) / self.count, len(self.events.filter(pl.col("op").is_in(MULTIPLYING_OPS))) / self.count

    def with_weights(self) -> pl.Series:
        """The FLOPs of each layer. Attention is left out, since each of its kernels counts them in its own way."""
        is_layer = (pl.col("op") == "conv") | ((pl.col("op") == "matmul") & (pl.col("batch").fill_null(1) == 1))
        return self.events.filter(is_layer, pl.col("flops") > 0)["flops"]


TracedSteps = tuple[StepWork, StepWork]  # before and after


def are_one_unit(before: StepWork, after: StepWork) -> bool:
    """Whether a step means the same in both. The program's own marks are trusted, and a guess is checked."""
    if not (before.is_complete and after.is_complete):
        return False
    if before.basis == after.basis and before.basis in ("profiler_step", "optimizer_step"):
        return True
    (old_all, old_main), (new_all, new_main) = before.launches(), after.launches()
    if before.basis and after.basis:
        return _is_near(old_all, new_all, _SAME_STEP_RATIO) or _is_near(old_main, new_main, _SAME_STEP_RATIO)
    return _is_near(old_all, new_all, _SAME_WORK_RATIO) or _is_near(old_main, new_main, _SAME_WORK_RATIO)


def _is_near(old: float, new: float, most_ratio: float) -> bool:
    return 0 < max(old, new) <= most_ratio * min(old, new)


def work_ratio(before: StepWork, after: StepWork) -> float | None:
    """How much more a step computes, as with a larger batch: 1 for the same, None where a trace has no shapes."""
    old, new = before.with_weights(), after.with_weights()
    if old.is_empty() or new.is_empty():
        return None
    count_ratio = len(new) / after.count / (len(old) / before.count)
    ratio = float(new.sum()) / after.count / (float(old.sum()) / before.count)
    if _is_near(1, ratio, _SAME_SIZE_RATIO):
        return 1.0
    is_recomputed = _is_near(ratio, count_ratio, _SAME_SIZE_RATIO) and _is_near(1, ratio, _REPEATED_RATIO)
    return 1.0 if is_recomputed else ratio


def have_other_grids(before: StepWork, after: StepWork) -> bool:
    """Without shapes: whether most runs of the kernels that both have work on another amount of data."""
    old, new = (
        work.events.drop_nulls("blocks").group_by(pl.col("name").cast(pl.String)).agg(pl.mean("blocks"), pl.len())
        for work in (before, after)
    )
    both = old.join(new, on="name")
    ratio, runs = (both["blocks_right"] / both["blocks"]).to_numpy(), both["len"].to_numpy()
    moved = (ratio >= _OTHER_GRIDS_RATIO, ratio <= 1 / _OTHER_GRIDS_RATIO)
    return any(runs[is_moved].sum() > runs.sum() / 2 for is_moved in moved)


def have_other_sizes(before: StepWork, after: StepWork) -> bool:
    ratio = work_ratio(before, after)
    return have_other_grids(before, after) if ratio is None else ratio != 1


def in_same_kernels_s(before: StepWork, after: StepWork) -> float:
    """What was added to a step by kernels that run as often as before, and on as much data."""
    keys = ["name", "blocks", *(["flops"] if all(work.events["flops"].count() for work in (before, after)) else [])]
    old, new = (
        work.events.cast({"name": pl.String})
        .group_by(keys)
        .agg(runs=pl.len() / work.count, total_s=_LENGTH_NS.sum() / 1e9 / work.count)
        for work in (before, after)
    )
    both = old.join(new, on=keys, nulls_equal=True)
    same = both.filter((pl.col("runs_right") / pl.col("runs")).is_between(1 / _SAME_WORK_RATIO, _SAME_WORK_RATIO))
    return float((same["total_s_right"] - same["total_s"]).sum())


def operator_changes(before: StepWork, after: StepWork) -> tuple[OperatorChange, ...]:
    """The largest change first. If one run is mostly a CUDA graph, which hides operators, both go by kernel."""
    by_kernel = any(work.events["operator"].null_count() > len(work.events) / 2 for work in (before, after))

    def totals_ms(work: StepWork) -> Counter[str]:
        events = work.events.with_columns(operator=pl.lit(None, pl.String)) if by_kernel else work.events
        return Counter({operator.name: operator.total_ms / work.count for operator in operators(events)})

    old, new = totals_ms(before), totals_ms(after)
    changes = [OperatorChange(name, 1.0 * old[name], 1.0 * new[name], new[name] - old[name]) for name in old | new]
    least_ms = _LEAST_OPERATOR_SHARE * max(old.total(), new.total())
    changes.sort(key=lambda change: -abs(change.change_ms))
    return tuple(change for change in changes[:_MOST_OPERATORS] if abs(change.change_ms) > least_ms)

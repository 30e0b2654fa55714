"""How a later trace shows that a fix was applied. That it is no longer listed may only mean that it stopped paying."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import polars as pl

from gpuwhy.analysis.comparison.traced_work import StepWork, TracedSteps, work_ratio
from gpuwhy.fixes.gains import applied, gain_of, speedup
from gpuwhy.fixes.job import BY_INDUCTOR, DTYPE, IS_LARGE, MULTIPLIES, OP, OPERATOR, PAGEABLE, PART, REORDERS, Job
from gpuwhy.fixes.job_sources import typical_job
from gpuwhy.fixes.kinds import Edit, edit_of
from gpuwhy.fixes.loader import Workers
from gpuwhy.fixes.shape_costs import NAMED_UNALIGNED
from gpuwhy.fixes.stalls import other_work_ns
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.fix import LEAST_GAIN, Gain

Sign = Callable[[Job, Job], bool]

_LEFT_OVER = 0.25  # with more of it left, a fix was applied only in part
_KERNELS_A_GRAPH = 4
_NAME, _LAUNCH = pl.col("name"), pl.col("launch_start_ns")
_IS_ODD = ~pl.col("is_guess") & pl.any_horizontal((pl.col(size) % 8 != 0) & (pl.col(size) >= 64) for size in "nk")


def _count(job: Job, holds: pl.Expr) -> float:
    return _a_step(job, job.where(holds)[job.run.rows].sum())


def _a_step(job: Job, amount: float) -> float:
    return float(amount) / job.run.step_count


def _is_gone(old: float, new: float) -> bool:
    return old > 0 and new <= _LEFT_OVER * old


def _goes(kernels: pl.Expr) -> Sign:
    return lambda before, after: _is_gone(_count(before, kernels), _count(after, kernels))


def _comes(kernels: pl.Expr) -> Sign:
    return lambda before, after: _goes(kernels)(after, before)


def _turns(old: pl.Expr, new: pl.Expr) -> Sign:
    return lambda before, after: _goes(old)(before, after) and _count(after, new) > _count(before, new)


def _stalls_are_gone(before: Job, after: Job) -> bool:
    """By the larger kind of stall: pauses of the host, or its waits for the GPU, of which one a step may stay."""

    def pauses_ns(job: Job) -> float:
        return _a_step(job, (other_work_ns(job) + job.program.host.after_batch_ns)[job.run.stretches].sum())

    def waits(job: Job) -> float:
        return _a_step(job, job.program.host.waits[job.run.stretches].sum())

    edit = applied(before, {"remove_stalls": None})[0]
    if pauses_ns(before) > _a_step(before, before.run.length_ns - edit.run.length_ns) / 2:
        return _is_gone(pauses_ns(before), pauses_ns(after))
    return _is_gone(waits(before), waits(after))


SIGNS: dict[str, Sign] = {
    "autocast": _turns(MULTIPLIES & DTYPE.is_in(["fp32", "tf32"]), MULTIPLIES & DTYPE.is_in(["bf16", "fp16"])),
    "channels_last": _goes(REORDERS),
    "compile": _comes(BY_INDUCTOR),
    "cuda_graph": _comes(_LAUNCH.is_not_null() & (pl.len().over(_LAUNCH) >= _KERNELS_A_GRAPH)),
    "fused_attention": _comes(OP == "attention"),
    "fused_optimizer": _comes(OPERATOR.str.contains("^_fused_(adam|sgd|adagrad)") | _NAME.str.contains("FusedAdam")),
    "pad_shapes": _goes((OP == "matmul") & (_IS_ODD | NAMED_UNALIGNED)),
    "pin_memory": _turns(PAGEABLE & IS_LARGE, _NAME.str.contains("Pinned") & IS_LARGE),
    "remove_stalls": _stalls_are_gone,
    "tf32": _turns(OP.is_in(["matmul", "conv"]) & (DTYPE == "fp32"), MULTIPLIES & (DTYPE == "tf32")),
}


def gain_of_applied(
    traced: TracedSteps, settings: Mapping[str, float], workers: Workers
) -> tuple[Gain | None, dict[str, float | None]]:
    """The earlier job replayed with the fixes that the later one shows, and their values."""
    before, after = replace(_job(traced[0]), workers=workers), _job(traced[1])
    values: dict[str, float | None] = {kind: None for kind, sign in SIGNS.items() if sign(before, after)}
    if (factor := work_ratio(*traced) or 1) > 1 and _weights(before) == _weights(after):
        values["larger_batch"] = factor
    values = {kind: value for kind, value in {**values, **settings}.items() if _matters(before, kind, value)}
    # More workers and pinned copies end waits too, and their own replays say how many.
    if {"loader_workers", "pin_memory"} & values.keys():
        values.pop("remove_stalls", None)
    return gain_of(before, applied(before, values)[0], tuple(values)) if values else None, values


def _job(work: StepWork) -> Job:
    assert work.gpu.trace and work.gpu.timeline  # noqa: PT018
    return typical_job(work.gpu.trace, work.gpu.timeline.untraced, work.gpu.hardware.device)


def _weights(job: Job) -> set[tuple[int, int]]:
    """The sizes of the layers, which a larger model changes and a larger batch does not."""
    is_layer = (OP == "conv") | ((OP == "matmul") & (pl.col("batch").fill_null(1) == 1))
    layers = job.where(is_layer, PART == "forward", pl.col("has_shape"), ~pl.col("is_guess"))
    return set(job.work.filter(layers).select("n", "k").rows())


def _matters(job: Job, kind: str, value: float | None) -> bool:
    with suppress(GpuwhyError):  # a logged power limit that the GPU's profile does not allow
        edit = edit_of(job, kind, value)
        return isinstance(edit, Edit) and (value is not None or speedup(job, edit.job) >= LEAST_GAIN)
    return False

"""One kernel reads and writes each weight and its state once, where each of the optimizer's operators made a pass."""

import numpy as np
import polars as pl

from gpuwhy.analysis.replay.steps import OPTIMIZER_STEP
from gpuwhy.fixes.job import OPERATOR, PART, Job
from gpuwhy.fixes.kinds import Edit, Kind
from gpuwhy.model.trace import matching

# How many tensors of the weights' size the fused kernel reads and writes.
_FUSED_PASSES = {"Adam": 7, "AdamW": 7, "Adagrad": 5, "SGD": 5}
_UPDATE = r"addcdiv|^update$"  # the last operator of Adam's step, and of Adagrad's
_UPDATE_PASSES = 4
_SGD_PASSES = 8  # with momentum, before fusing
_SLOWDOWN = 1.2  # of the fused kernel against a plain pass: 1.35 in BF16 on an H100, and FP32 has half the arithmetic
_HOST_NS_A_TENSOR = 4000
_TENSORS_A_KERNEL = 36


def apply(job: Job, _: float | None) -> Edit | str:
    rows = job.where(PART == "optimizer", pl.col("role") == "compute")
    ranges = job.host_events.filter(matching(job.host_events, OPTIMIZER_STEP))["name"].cast(pl.String)
    updates = rows & job.where(OPERATOR.str.contains(_UPDATE))
    name = str(ranges.str.extract(r"#(\w+)").last()) if len(ranges) else "AdamW"
    if not rows.any():
        return "there is no optimizer's step"
    if (rows & job.where(OPERATOR.str.contains("^_fused_"))).any() or (
        job.work.filter(rows)["operator"].n_unique() == 1 and name != "SGD"
    ):
        return "the optimizer is fused already"
    if name not in _FUSED_PASSES:
        return f"PyTorch has no fused {name}"
    if not updates.any():
        fused_ns = job.duration_ns * _FUSED_PASSES[name] / _SGD_PASSES
        updates = rows
    else:
        fused_ns = job.duration_ns * _FUSED_PASSES[name] / _UPDATE_PASSES
    # A loop's small tensors mostly wait for their kernels to start, which they then share.
    is_looped = job.where(~OPERATOR.str.contains("_foreach_|^update$"))
    by_bytes_ns = job.stream_ns(job.work["bytes"].fill_null(np.inf).to_numpy()) * _FUSED_PASSES[name] / _UPDATE_PASSES
    fused_ns = (
        np.where(is_looped & job.where(~pl.col("is_guess")), np.minimum(fused_ns, by_bytes_ns), fused_ns) * _SLOWDOWN
    )

    after = job.without(rows & ~updates)
    after = after.with_times(np.where(updates, fused_ns, after.duration_ns), doubt=0.15)
    queues = after.program.queues
    gaps_ns = np.where(updates & is_looped, queues.after_stream_ns / _TENSORS_A_KERNEL, queues.after_stream_ns)
    # The host still gathers the tensors before the first launch of each step.
    later = job.stretches_of(rows & np.r_[False, rows[:-1]])
    own_ns = np.where(
        later,
        job.stretches_of(updates) * np.minimum(job.program.host.own_ns, _HOST_NS_A_TENSOR),
        job.program.host.own_ns,
    )
    return Edit(
        after.with_gaps(gaps_ns).with_host(own_ns).with_columns(updates, operator=pl.lit("_fused_update")),
        "Use the fused optimizer",
        f"torch.optim.{name}(model.parameters(), ..., fused=True)",
    )


FIX = Kind(apply, order=70, needs_gpu_model=False, is_local=True)

"""torch.compile joins the small kernels between two matmuls, so what one passes to the next stays out of memory."""

from dataclasses import replace

import numpy as np
import polars as pl

from gpuwhy.fixes.job import BY_INDUCTOR, MULTIPLIES, OPERATOR, PART, STREAMS, Job
from gpuwhy.fixes.kinds import Edit, Kind, edit_of

# These are assumptions. No compiled job has been traced beside its eager form, so the range is wide.
_KEPT_OF_OTHERS = 0.2  # a fused kernel still reads their other inputs, and writes what the backward pass needs
_HOST_SHARE = 0.6  # generated code calls kernels without modules or autograd's nodes
_HOST_DOUBT = 1.6
_MOST_FUSED = 32
_NOT_FUSED = r"embedding_dense|index_put|scatter|sort|topk|_foreach_"


def apply(job: Job, _: float | None) -> Edit | str:
    if job.where(BY_INDUCTOR | pl.col("name").str.contains("_fusion")).any():
        return "the model is compiled already"
    if (job.program.host.launches > 1).any() and not job.where(OPERATOR != "").any():
        return "the trace shows no operators inside its CUDA graphs"
    in_model = job.where(PART != "optimizer")
    fusable = in_model & job.where(STREAMS, pl.col("has_shape"), ~OPERATOR.str.contains(_NOT_FUSED))
    is_after_product = pl.col("has_shape") & ~pl.Series(fusable)
    host = job.program.host
    waits = np.cumsum(host.waits)[job.program.launched_in]
    # Each norm, softmax and sum is a kernel of its own, which takes in the elementwise work around it.
    reduces = pl.col("op").is_in(["norm", "softmax", "reduce"]) | OPERATOR.is_in(["sum", "mean"])
    rows = job.work.with_columns(
        row=pl.int_range(pl.len()), took_ns=job.duration_ns, wait=waits, chain=is_after_product.cum_sum()
    )
    rows = rows.filter(fusable).with_columns(
        place=pl.int_range(pl.len()).over("chain", "wait") // _MOST_FUSED, reduces=reduces
    )
    group = ("chain", "wait", "place")
    plain_ns = pl.col("bytes") / job.profile.dram_gb_s + job.profile.kernel_start_ms * 1e6
    rows = rows.with_columns(
        took_ns=pl.when("reduces").then("took_ns").otherwise(pl.min_horizontal("took_ns", plain_ns))
    )
    rows = rows.with_columns(
        stays=pl.col("reduces") | (pl.col("took_ns").rank("ordinal", descending=True).over(group) == 1)
    )
    rest_ns = (pl.col("took_ns") * ~pl.col("stays")).sum().over(group) / pl.col("stays").sum().over(group)
    rows = rows.with_columns(fused_ns=pl.col("took_ns") + _KEPT_OF_OTHERS * rest_ns)
    kept, gone = rows.filter("stays"), np.zeros(len(job.work), dtype=bool)
    gone[rows.filter(~pl.col("stays"))["row"].to_numpy()] = True
    if not gone.any():
        return "no small kernels follow each other"
    after = job.without(gone)
    duration_ns = after.duration_ns.copy()
    duration_ns[kept["row"].to_numpy()] = kept["fused_ns"].to_numpy()
    own_ns = after.program.host.own_ns
    launching_ns = np.minimum(own_ns, 5 * job.usual_launch_ns * job.stretch_runs)
    saved_ns = job.stretches_of(in_model) * (1 - _HOST_SHARE) * launching_ns
    after = after.with_times(duration_ns).in_doubt(fusable & ~gone, 0.35).with_host(own_ns - saved_ns)
    return Edit(
        replace(_padded(after), host_doubt=_HOST_DOUBT),
        "Compile the model",
        "model = torch.compile(model)",
        "The first steps take minutes, and results differ by rounding.",
        is_advisable=bool(job.where(MULTIPLIES).any() or gone.mean() > 0.5),
    )


def _padded(job: Job) -> Job:
    """Inductor pads a matmul of odd size itself where that pays, but copies the operands each time to do so."""
    edit = edit_of(job, "pad_shapes", None)
    if isinstance(edit, str):
        return job
    copied_ns = job.stream_ns(2 * job.work["bytes"].fill_null(np.inf).to_numpy())
    return job.with_times(np.minimum(job.duration_ns, edit.job.duration_ns + copied_ns), doubt=0.35)


FIX = Kind(apply, order=80, needs_gpu_model=False)

"""cuDNN no longer reorders each image on its way to the tensor cores and back, and batch norms run other kernels."""

import polars as pl

from gpuwhy.fixes.job import DTYPE, OP, OPERATOR, REORDERS, USUAL_DOUBT, Job
from gpuwhy.fixes.kinds import Edit, Kind

_LAYOUT = pl.col("layout")


def apply(job: Job, _: float | None) -> Edit | str:
    reorders = job.where(REORDERS)
    is_reordered = pl.Series(job.calls_of(reorders)) | (pl.col("is_guess") & bool(reorders.any()))
    convolutions = job.where(OP == "conv", pl.col("has_shape"), (_LAYOUT == "nchw").fill_null(is_reordered))
    if not convolutions.any():
        return "no convolution has its channels first"
    if not (convolutions & job.where(DTYPE != "fp32")).any():
        return "the convolutions do not run on tensor cores"
    known, last = job.where(~pl.col("is_guess")), pl.lit("nhwc")
    is_batch_norm = OPERATOR.str.contains("batch_norm") & (_LAYOUT.fill_null("nchw") == "nchw")
    norms = job.where(OP == "norm", pl.col("has_shape"), is_batch_norm)
    after = job.without(reorders).reshaped((convolutions | norms) & known, kept=0, doubt=USUAL_DOUBT, layout=last)
    after = after.with_times(after.duration_ns - convolutions * (after.duration_ns - job.duration_ns).clip(0))
    # A model that permutes for its layer norms, as ConvNeXt does, then has nothing to move.
    is_beside = (OP == "conv").rolling_sum(7, center=True, min_samples=1) > 0
    after = after.without(job.where(OP == "copy", _LAYOUT == "transposed", is_beside))
    # PyTorch's group norm has no such kernel, so it copies its input there and the next convolution copies it back.
    group_norms = job.where(OPERATOR.str.contains("group_norm"), pl.col("has_shape"))
    copied_ns = job.stream_ns(4 * job.work["bytes"].fill_null(0).to_numpy())
    after = after.with_times(after.duration_ns + group_norms * copied_ns, doubt=0.5)
    return Edit(
        after.in_doubt(job.calls_of(norms & ~known), 0.5),
        "Use channels_last",
        "model.to(memory_format=torch.channels_last)\nimages = images.contiguous(memory_format=torch.channels_last)",
    )


FIX = Kind(apply, order=50)

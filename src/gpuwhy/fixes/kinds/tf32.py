"""FP32 matmuls and convolutions move to the tensor cores. Their tensors stay as they are."""

import polars as pl

from gpuwhy.fixes.job import DTYPE, OP, USUAL_DOUBT, Job
from gpuwhy.fixes.kinds import Edit, Kind


def apply(job: Job, _: float | None) -> Edit | str:
    if "tf32" not in job.profile.pipes:
        return "this GPU has no TF32"
    rows = job.where(OP.is_in(["matmul", "conv"]), DTYPE == "fp32", pl.col("has_shape"))
    if not rows.any():
        return "no matmul or convolution runs in FP32"
    has_convolutions = (rows & job.where(OP == "conv")).any()
    return Edit(
        job.reshaped(rows, kept=0, doubt=USUAL_DOUBT, dtype=pl.lit("tf32")).no_slower_than(job),
        "Run FP32 matmuls on the tensor cores, as TF32",
        'torch.set_float32_matmul_precision("high")'
        + "\ntorch.backends.cudnn.allow_tf32 = True" * bool(has_convolutions),
        "Factors are rounded to 10 bits of mantissa.",
    )


FIX = Kind(apply, order=40)

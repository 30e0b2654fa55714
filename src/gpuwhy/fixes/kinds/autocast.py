"""Matmuls, convolutions and attention run in 16 bits, as does what follows them until an operator that needs FP32."""

import numpy as np
import polars as pl

from gpuwhy.fixes.job import DTYPE, MULTIPLIES, OP, OPERATOR, PART, REORDERS, STREAMS, USUAL_DOUBT, WEIGHT_GRADIENT, Job
from gpuwhy.fixes.kinds import Edit, Kind

# Autocast's list of operators that run in FP32, as far as kernels' operators show it.
_KEPT_WIDE = r"softmax|layer_norm|group_norm|^(pow|exp|log|rsqrt|reciprocal|cumsum)|loss"
_CAST_BYTES = 6  # an element, read as one type and written as the other
_MOSTLY_WIDE = 0.5


def apply(job: Job, _: float | None) -> Edit | str:
    half = next((name for name in ("bf16", "fp16") if name in job.profile.pipes), None)
    if half is None:
        return "this GPU has no tensor cores"
    in_model = (pl.col("has_shape"), PART != "optimizer")
    products = job.where(MULTIPLIES, DTYPE.is_in(["fp32", "tf32"]), *in_model)
    if not products.any():
        return "no matmul, convolution or attention runs in FP32 or TF32"

    # A trace does not say which tensor feeds which operator, so each is taken to feed the next.
    sets_type = pl.when(MULTIPLIES).then(True).when(OPERATOR.str.contains(_KEPT_WIDE)).then(False)
    is_half = pl.when(pl.col("has_shape")).then(sets_type).forward_fill().fill_null(False)
    was_half = job.where(is_half.shift(fill_value=False))
    streams = job.where(STREAMS, DTYPE.fill_null("fp32") == "fp32", is_half, *in_model)
    # Where layer norms keep the residual stream in FP32, adding to it does too.
    if job.where(OPERATOR.str.contains("layer_norm|rsqrt")).any():
        streams &= ~job.where(OPERATOR.str.contains("^add_?$"))
    halved = {"dtype": pl.lit(half), "bytes": pl.col("bytes") / 2}
    # In 16 bits a batch norm runs another kernel.
    swapped = products | (streams & job.where(OP == "norm"))
    after = job.reshaped(products | streams, kept=np.where(swapped, 0.0, 1.0), doubt=USUAL_DOUBT, **halved)
    helpers = job.calls_of(products) & job.where(REORDERS)
    after = after.with_columns(helpers, dtype=pl.lit(half))

    widened = job.where(STREAMS, ~is_half, *in_model) & was_half
    casts = [
        (products & ~was_half & job.where(OP == "matmul"), pl.col("batch").fill_null(1) * pl.col("m") * pl.col("k")),
        (widened, pl.col("m") * pl.col("n").fill_null(1)),
        (
            products & job.where(OP != "attention", PART == "forward", pl.col("batch").fill_null(1) == 1),
            pl.col("k") * pl.col("n"),
        ),
        (products & job.where(WEIGHT_GRADIENT), pl.col("m") * pl.col("n")),
    ]
    count = sum(rows.astype(float) for rows, _ in casts)
    elements = sum(rows * job.work.select(size.fill_null(0)).to_series().to_numpy() for rows, size in casts)
    cast_ns = job.stream_ns(_CAST_BYTES * elements) + count * job.profile.kernel_start_ms * 1e6
    launches = np.bincount(job.program.launched_in, count, len(job.program.host.own_ns))
    is_eager = job.program.host.launches == 1
    after = after.with_times(after.duration_ns + cast_ns * job.work["runs"].to_numpy())
    scaler = ", with torch.amp.GradScaler" if half == "fp16" and job.where(PART == "backward").any() else ""
    return Edit(
        after.with_host(job.program.host.own_ns + is_eager * launches * job.usual_launch_ns * job.stretch_runs),
        f"Run the forward pass in {half.upper()}{scaler}",
        f'with torch.autocast("cuda", torch.{"bfloat16" if half == "bf16" else "float16"}):',
        "It changes the numerics: check the loss.",
        is_advisable=job.duration_ns[products].sum() > _MOSTLY_WIDE * job.duration_ns[job.where(MULTIPLIES)].sum(),
    )


FIX = Kind(apply, order=30)

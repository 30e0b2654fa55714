"""A prediction's error range, from the errors on measured runs that were costed in the same way."""

import math

import polars as pl

from gpuwhy.model.kernels import MULTIPLYING_OPS
from gpuwhy.simulator.prediction import ErrorRange, Prediction
from gpuwhy.simulator.profiles.fits import general_errors

_FASTEST_HOST = 1.85  # the quickest of three measured hosts ran the same model this many times as fast as ours
_THINNEST_MEASURED = 64  # of NeuSight's FP32 matmuls, none has fewer rows; decoding has one for each sequence
_NEVER_TIMED = ("fp64", "fp8", "int8")
_NAMED_FROM_SHARE = 0.05  # of the time


def error_range(prediction: Prediction, *, knows_host: bool) -> ErrorRange | None:
    """From a bound for each way of costing, weighted by its time. The low end also allows for a faster host."""
    bounds = {name: bound for name, (_, bound) in (general_errors() | prediction.profile.errors).items()}
    kernels = prediction.kernels.with_columns(
        share=pl.col("time_ms") / prediction.latency_ms, unchecked=_unchecked_kind(prediction)
    )
    bound = kernels.select((_row_bound(prediction, bounds) * pl.col("share")).sum()).item()
    # Errors of different kernels cancel in a whole model, but not where one shape is most of the run.
    from_shapes = kernels.filter((pl.col("origin") == "shapes") & (prediction.measured_on is None))
    by_shape = from_shapes.group_by("latency_ms").agg(pl.col("share").sum())["share"]
    bound = max(bound, bounds["one_kernel"] * max(by_shape, default=0.0))
    locks_timings = prediction.lock_clock_mhz and len(from_shapes) < len(kernels)  # shapes are checked at locked clocks
    if (locks_timings or prediction.power_limit_w != prediction.profile.power_limit_w) and _change(prediction):
        bound = math.hypot(bound, bounds["power_limit"])
    if not 0 < bound < 1:
        return None
    low_share = 1 / (1 + bound)
    if not knows_host:
        low_share = max(low_share * (1 - prediction.time_shares["launch"]), min(low_share, 1 / _FASTEST_HOST))
    low_ms, high_ms = (float(f"{share * prediction.latency_ms:.4g}") for share in (low_share, 1 / (1 - bound)))
    kinds = kernels.drop_nulls("unchecked").group_by("unchecked", maintain_order=True).agg(pl.col("share").sum())
    not_validated = tuple(kinds.filter(pl.col("share") >= _NAMED_FROM_SHARE)["unchecked"])
    return ErrorRange(low_ms, high_ms, relative=round(bound, 3), not_validated=not_validated)


def _change(prediction: Prediction) -> float:
    """How far the prediction is from the times that went in, without rounding noise."""
    return round(abs(prediction.sum_of_kernels_ms / prediction.latency_ms - 1), 6)


def _unchecked_kind(prediction: Prediction) -> pl.Expr:
    """Null for rows like those that this GPU, or the one that its profile comes from, was checked on."""
    costed, dtype = pl.col("origin").is_in(("shapes", "scaled")), pl.col("dtype").fill_null("fp32")
    multiplies = pl.col("op").is_in(MULTIPLYING_OPS).fill_null(pl.col("m").is_not_null())
    moved = prediction.measured_on is not None
    other_pipe = (dtype != "fp32") & (dtype.is_in(list(prediction.profile.pipes)) | moved)
    # Where no tensor-core kernel was timed, the evidence is FP32 transformers with unfused attention.
    only_fp32 = costed & ("estimated" in prediction.profile.sources.get("pipes.fp16.efficiency", "estimated"))
    guessed_clock = (pl.col("origin") == "measured") & ~pl.col("has_own_clock")
    return (
        pl.when(costed & moved & (pl.col("timed") == "sequence")).then(pl.lit("a trace moved to another GPU"))
        .when(costed & multiplies & dtype.is_in(_NEVER_TIMED)).then(dtype.str.to_uppercase() + " matmuls")
        .when(only_fp32 & (pl.col("op") == "attention")).then(pl.lit("fused attention"))
        .when(only_fp32 & (pl.col("op") == "conv")).then(pl.lit("convolutions"))
        .when(only_fp32 & multiplies & (pl.col("m") < _THINNEST_MEASURED)).then(pl.lit("thin matmuls"))
        .when(only_fp32 & multiplies & other_pipe).then(dtype.str.to_uppercase() + " matmuls")
        .when(guessed_clock).then(pl.lit("timings without a shape or a clock"))
    )  # fmt: skip


def _row_bound(prediction: Prediction, bounds: dict[str, float]) -> pl.Expr:
    origin, change, any_gpu = pl.col("origin"), _change(prediction), general_errors()["shapes"][1]
    # On the unseen runs of a T4, the governor's whole effect was in error.
    timing = max(min(change, any_gpu), bounds["loop"]) if change else 0.0
    return (
        pl.when((origin == "shapes") & pl.col("unchecked").is_null()).then(bounds["shapes"])
        .when(origin == "shapes").then(any_gpu)
        .when(origin == "scaled").then(bounds["scaled"])
        .when(origin == "idle").then(0.0)
        .when(pl.col("timed") == "burst").then(max(timing, bounds["burst"]))
        .otherwise(timing)
    )  # fmt: skip

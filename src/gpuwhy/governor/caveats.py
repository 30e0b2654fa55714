"""How far to trust a prediction: its error range, and notes on what it assumes."""

import math
from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from gpuwhy.governor.prediction import ErrorRange, Prediction
from gpuwhy.governor.profile import Profile
from gpuwhy.model.kernels import MULTIPLYING_OPS
from gpuwhy.model.result import Note
from gpuwhy.model.words import listed, percent

_LAUNCH_BOUND_SHARE = 0.1
_LOCK_HELD_SHARE = 0.98


def error_range(prediction: Prediction) -> ErrorRange | None:
    """From the bound that nine in ten validation cases kept, for each way of costing, weighted by its time."""
    bounds = defaultdict(float, {name: bound for name, (_, bound) in prediction.profile.errors.items()})
    kernels = prediction.kernels.with_columns(share=pl.col("time_ms") / prediction.latency_ms)
    from_shapes = (pl.col("origin") == "shapes") & (prediction.measured_on is None)
    like_validation = (pl.col("dtype").fill_null("fp32") == "fp32") & ~pl.col("op").is_in(
        ("conv", "attention")
    ).fill_null(False)
    as_timed = math.isclose(prediction.latency_ms, prediction.sum_of_kernels_ms, rel_tol=1e-6)
    row_bound = (
        pl.when(from_shapes & like_validation).then(bounds["fp32_shapes"] or bounds["shapes"])
        .when(from_shapes).then(bounds["shapes"])
        .when(pl.col("origin") == "shapes").then(bounds["moved"])
        .when(pl.col("origin") == "scaled").then(bounds["scaled"])
        .when(pl.col("origin") == "idle").then(0.0)
        .when(pl.col("timed") == "burst").then(bounds["burst"])
        .otherwise(0.0 if as_timed else bounds["loop"])
    )  # fmt: skip
    bound = kernels.select((row_bound * pl.col("share")).sum()).item()
    # Errors of different kernels cancel in a whole model, but not where one shape is most of the run.
    by_shape = kernels.filter(from_shapes).group_by("latency_ms").agg(pl.col("share").sum())["share"]
    bound = max(
        bound, bounds["one_kernel"] * max(by_shape, default=0.0), bounds["launch"] * prediction.time_shares["launch"]
    )
    if not as_timed and (prediction.lock_clock_mhz or prediction.power_limit_w != prediction.profile.power_limit_w):
        bound = math.hypot(bound, bounds["power_limit"])
    if not 0 < bound < 1:
        return None
    low_ms, high_ms = (float(f"{prediction.latency_ms / (1 + error):.4g}") for error in (bound, -bound))
    return ErrorRange(low_ms, high_ms, relative=round(bound, 3))


def notes_on(prediction: Prediction) -> Iterator[Note]:
    yield from profile_notes(prediction.profile)
    yield from _notes_on_run(prediction)


def profile_notes(profile: Profile) -> Iterator[Note]:
    if profile.basis == "specifications":
        yield Note(
            "derived_profile", "This GPU's profile is derived from its specifications. `gpuwhy calibrate` measures one."
        )
    if profile.basis == "related":
        yield Note(
            "related_profile", "This GPU's profile is carried over from one fitted on another card with its chip."
        )
    if profile.sources.get("governor", "").startswith("assumed"):
        yield Note(
            "assumed_governor", f"That this GPU's governor is {profile.governor} is assumed; no study has tested it."
        )
    if profile.windowed and not profile.sources.get("tick_ms", "").startswith("measured"):
        yield Note(
            "simulated_governor",
            f"The {profile.tick_ms:g} ms tick and {profile.window_ms:g} ms window are a paper's observation, simulated "
            "here. That a run starts at the top clock, and that gaps count as time there, is gpuwhy's assumption.",
        )


def _notes_on_run(prediction: Prediction) -> Iterator[Note]:
    profile, kernels = prediction.profile, prediction.kernels
    shares = prediction.time_shares
    if shares["launch"] >= _LAUNCH_BOUND_SHARE:
        yield Note(
            "launch_bound",
            f"The GPU waits for the host to launch kernels {percent(shares['launch'])} of the time, which a faster "
            "GPU would not shorten. `--launch-us 0` shows the run with CUDA graphs.",
        )
    multiplying = kernels.filter(pl.col("op").is_in(MULTIPLYING_OPS) & (pl.col("origin") == "shapes"))
    if lacking := sorted(set(multiplying["dtype"].drop_nulls().unique()) - set(profile.pipes)):
        yield Note(
            "no_such_precision", f"This GPU has no {listed(lacking)} units, so those rows are costed at its FP32 rate."
        )
    if (kernels["power_w"] > prediction.power_limit_w).any() and kernels["clock_mhz"].min() == profile.lowest_clock_mhz:
        yield Note("limit_out_of_reach", "Some kernels draw more than this power limit even at the lowest clock.")
    if prediction.lock_clock_mhz and prediction.mean_clock_mhz < _LOCK_HELD_SHARE * prediction.lock_clock_mhz:
        yield Note("lock_not_held", "These kernels cannot hold the locked clock: the power limit still lowers it.")
    if profile.windowed and prediction.loops > 1 and (kernels["timed"] == "sequence").any():
        yield Note(
            "trace_from_rest",
            "The timings are taken to start from rest, so later loops run at a lower clock. If the GPU was already "
            "busy when they began, give its clock then as `--start-clock`.",
        )

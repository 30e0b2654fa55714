"""How far to trust a prediction: its error range, and notes on what it assumes."""

from collections.abc import Iterator

import polars as pl

from gpuwhy.governor.prediction import ErrorRange, Prediction
from gpuwhy.model.result import Note
from gpuwhy.model.words import listed, percent

_LAUNCH_BOUND_SHARE = 0.1


def error_range(prediction: Prediction) -> ErrorRange | None:
    return None


def notes_on(prediction: Prediction) -> Iterator[Note]:
    profile, kernels = prediction.profile, prediction.kernels
    if profile.basis == "specifications":
        yield Note(
            "derived_profile",
            "This profile is derived from specifications, not measured. `gpuwhy calibrate` measures one.",
        )
    if profile.sources.get("governor", "").startswith("assumed"):
        yield Note(
            "assumed_governor",
            f"That this GPU's governor is {profile.governor} is an assumption from its power limit and kind.",
        )
    if profile.windowed and profile.basis != "calibrated":
        yield Note(
            "simulated_governor",
            f"The {profile.tick_ms:g} ms tick and {profile.window_ms:g} ms window are a paper's observation, simulated here. "
            "That a run starts at the top clock, and that gaps count as time there, is gpuwhy's assumption.",
        )
    shares = prediction.time_shares
    if shares["launch"] >= _LAUNCH_BOUND_SHARE:
        yield Note(
            "launch_bound",
            f"The GPU waits for the host to launch kernels {percent(shares['launch'])} of the time, which a faster "
            "GPU would not shorten. `--launch-us 0` shows the run with CUDA graphs.",
        )
    multiplying = kernels.filter(pl.col("op").is_in(("matmul", "conv", "attention")) & (pl.col("origin") == "shapes"))
    if lacking := sorted(set(multiplying["dtype"].drop_nulls().unique()) - set(profile.pipes)):
        yield Note(
            "no_such_precision", f"This GPU has no {listed(lacking)} units, so those rows are costed at its FP32 rate."
        )
    if (kernels["power_w"] > prediction.power_limit_w).any() and kernels["clock_mhz"].min() == profile.lowest_clock_mhz:
        yield Note("limit_out_of_reach", "Some kernels draw more than this power limit even at the lowest clock.")

"""Notes on what a prediction assumes."""

from collections.abc import Iterator

import polars as pl

from gpuwhy.model.devices import variants_of
from gpuwhy.model.kernels import MULTIPLYING_OPS
from gpuwhy.model.result import Note
from gpuwhy.model.words import figure, listed, percent
from gpuwhy.simulator.governors import governor_of
from gpuwhy.simulator.prediction import Prediction
from gpuwhy.simulator.profiles.profile import Profile

_LAUNCH_BOUND_SHARE = 0.1
_LOCK_HELD_SHARE = 0.98


def notes_on(prediction: Prediction) -> Iterator[Note]:
    if prediction.error_range and prediction.error_range.not_validated:
        yield Note(
            "not_validated",
            f"The model is little tested on {listed(prediction.error_range.not_validated)}, so the error may be larger "
            "than the range.",
        )
    yield from profile_notes(prediction.profile)
    yield from _notes_on_settings(prediction)
    yield from _notes_on_run(prediction)


def profile_notes(profile: Profile) -> Iterator[Note]:
    if profile.basis == "specifications":
        yield Note(
            "derived_profile", "This GPU's profile is derived from its specifications. `gpuwhy calibrate` measures one."
        )
    if profile.basis == "related":
        yield Note(
            "related_profile", "This GPU's profile is carried over from one fitted on another card of its family."
        )
    if profile.sources.get("governor", "").startswith("assumed"):
        yield Note(
            "assumed_governor", f"That this GPU's governor is {profile.governor} is assumed; no study has tested it."
        )
    yield from governor_of(profile).assumptions()


def variant_notes(device: object, picked: Profile) -> Iterator[Note]:
    """Says which variant a family name picked."""
    names = [variant.name for variant in variants_of(device)] if isinstance(device, str) else []
    if picked.name in names and (others := ", ".join(name for name in names if name != picked.name)):
        yield Note("device_variant", f"{device} is taken as {picked.name}. The others are {others}.")


def lacking_precisions(prediction: Prediction) -> list[str]:
    multiplying = prediction.kernels.filter(pl.col("op").is_in(MULTIPLYING_OPS) & (pl.col("origin") == "shapes"))
    return sorted(set(multiplying["dtype"].drop_nulls().unique()) - set(prediction.profile.pipes))


def _notes_on_settings(prediction: Prediction) -> Iterator[Note]:
    profile, kernels, lock_mhz = prediction.profile, prediction.kernels, prediction.lock_clock_mhz
    if (kernels["power_w"] > prediction.power_limit_w).any() and kernels["clock_mhz"].min() == profile.lowest_clock_mhz:
        yield Note("limit_out_of_reach", "Some kernels draw more than this power limit even at the lowest clock.")
    if lock_mhz and lock_mhz > profile.top_clock_mhz:
        yield Note("lock_above_top", f"The lock is above this GPU's top clock of {figure(profile.top_clock_mhz)} MHz.")
    elif lock_mhz and prediction.mean_clock_mhz < _LOCK_HELD_SHARE * lock_mhz:
        yield Note("lock_not_held", "These kernels cannot hold the locked clock: the power limit still lowers it.")
    if prediction.sweep:
        which = "The sweep compares sustained runs. " if prediction.sustained else ""
        yield Note("sweep_limits", f"{which}`nvidia-smi -q -d POWER` shows which power limits the driver accepts.")


def _notes_on_run(prediction: Prediction) -> Iterator[Note]:
    profile, kernels = prediction.profile, prediction.kernels
    shares = prediction.time_shares
    if shares["launch"] >= _LAUNCH_BOUND_SHARE:
        yield Note(
            "launch_bound",
            f"The GPU waits for the host to launch kernels {percent(shares['launch'])} of the time, which a faster "
            "GPU would not shorten. `--launch-us 0` shows the run with CUDA graphs."
            + ("" if profile.was_measured("launch_ms") else " Hosts differ twofold; `--host-trace` times yours."),
        )
    if lacking := lacking_precisions(prediction):
        yield Note("no_such_precision", f"This GPU has no {listed(lacking)} units, so those rows run at its FP32 rate.")
    if governor_of(profile).settling_ms and prediction.loops > 1 and (kernels["timed"] == "sequence").any():
        yield Note(
            "trace_from_rest",
            "The timings are taken to start from idle, so later loops run at a lower clock. If the GPU was already "
            "busy when they began, give its clock then as `--start-clock`.",
        )

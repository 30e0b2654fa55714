"""The errors that predictions' ranges come from. No run that is set aside enters, so those can test the ranges."""

import numpy as np
import polars as pl

from fitting import h100, measurements, replays, validation
from gpuwhy.model.devices import device_named
from gpuwhy.profile_file import profile_for
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.profiles.fits import Errors
from gpuwhy.simulator.profiles.from_specifications import profile_from_specifications

_NEUSIGHT_GPUS = ("T4", "L4", "V100-PCIE-32GB", "A100-PCIE")
_SHORTEST_MS = 0.02  # a shorter kernel, alone, waits for the host


def summary(errors: Floats) -> tuple[float, float]:
    """The mean, and the bound that nine in ten keep; of a few, that is the worst."""
    return round(float(np.abs(errors).mean()), 3), round(float(np.quantile(np.abs(errors), 0.9, method="higher")), 3)


def of_any_gpu() -> Errors:
    models = measurements.whole_models()
    derived = [profile_from_specifications(device_named(name)) for name in _NEUSIGHT_GPUS]
    return {
        "shapes": max(map(summary, validation.errors_without_own_data().values()), key=lambda errors: errors[1]),
        "one_kernel": summary(np.concatenate([validation.kernel_errors(profile) for profile in derived])),
        "loop": summary(validation.model_errors(models, profile_for)),
        "burst": summary(validation.model_errors(models, profile_for, burst=True)),
        "scaled": summary(validation.moved_errors(profile_for, with_shapes=False)),
        "power_limit": summary(np.concatenate([validation.power_limit_errors(gpu) for gpu in ("v100", "a40")])),
    }


def of_checked_gpus() -> dict[str, Errors]:
    """By file, for those with many whole models. Each alone has too few families, so they share one bound."""
    shared = {"shapes": summary(validation.errors_of_checked_gpus())}
    profile, ours = profile_for("H100"), h100.timed_operators().filter(pl.col("latency_ms") > _SHORTEST_MS)
    single = np.r_[validation.matmul_errors(profile), np.expm1(replays.at_true_clocks(ours, weighted=False)(profile))]
    return {"h100": shared | {"one_kernel": summary(single)}, "a100-pcie": shared, "rtx-4090": shared}

"""Relative errors of profiles against measurements that they were not fitted on."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from fitting import fp32_gpus, measurements, replays
from fitting.measurements import WholeModel
from gpuwhy.model.devices import device_named
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from gpuwhy.simulator.cost.shapes import SIZE_COLUMNS
from gpuwhy.simulator.profiles.profile import Profile
from gpuwhy.simulator.simulate import simulate

ProfileOf = Callable[[str], Profile]


def models_on(*devices: str) -> list[WholeModel]:
    names = {device_named(device).name for device in devices}
    return [model for model in measurements.whole_models() if device_named(model.device).name in names]


def model_errors(
    models: Iterable[WholeModel], profile_of: ProfileOf, *, burst: bool = False, governed: bool = True
) -> Floats:
    """With the governor off, every kernel keeps the time that it was given or that it takes looping."""
    errors = []
    for model in models:
        costs = cost_kernels(model.kernels if burst else model.shapes, profile_of(model.device), timed="burst")
        errors.append((simulate(costs).latency_ms if governed else costs.plain_ms.sum()) / model.measured_ms - 1)
    return np.array(errors)


def moved_errors(profile_of: ProfileOf, *, with_shapes: bool) -> Floats:
    """Each model's burst timings from one GPU, moved to each other GPU that measured it."""
    errors = []
    for timed in measurements.whole_models():
        table = timed.kernels.table
        if not with_shapes:
            table = table.with_columns(pl.lit(None, table[column].dtype).alias(column) for column in SIZE_COLUMNS)
        for target in measurements.whole_models():
            if target.name == timed.name and target.device != timed.device:
                kernels = replace(timed.kernels, table=table)
                costs = cost_kernels(
                    kernels, profile_of(target.device), timed="burst", measured_on=profile_of(timed.device)
                )
                errors.append(simulate(costs).latency_ms / target.measured_ms - 1)
    return np.array(errors)


def kernel_errors(profile: Profile) -> Floats:
    """Single matmuls of every size, as looped timings. The ordinary ones were fitted on, with a few constants."""
    matmuls = measurements.single_kernels(profile.name).filter(pl.col("name") == "linear")
    return np.expm1(replays.kernel_misfit(matmuls, looped=True)(profile))


def locked_clock_errors(profile: Profile) -> pl.DataFrame:
    """The A100's runs of the families that are set aside, with their predicted time and power."""
    runs = measurements.locked_clock_runs(set_aside=True)
    time_ms, power_w = replays.locked_clock_predictions(profile, runs).T
    unlocked_ms, unlocked_w = replays.locked_clock_predictions(profile, runs.with_columns(measured_freq=1410.0)).T
    return runs.with_columns(time=time_ms, power=power_w, off_time=unlocked_ms, off_power=unlocked_w)


def power_limit_errors(gpu: str) -> Floats:
    """Each run under a lower limit, by a profile fitted without its network."""
    fit, errors = {"v100": fp32_gpus.v100, "a40": fp32_gpus.a40}[gpu], []
    for (network,), runs in measurements.power_limit_runs(gpu).group_by("network", maintain_order=True):
        errors.append(replays.power_limit_predictions(fit({network}), runs) / runs["time_per_epoch"].to_numpy() - 1)
    return np.concatenate(errors)

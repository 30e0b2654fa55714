"""Relative errors of profiles against measurements that they were not fitted on."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from fitting import fp32_gpus, measurements, replays, tensor_gpus, vision_gpus
from fitting.measurements import WholeModel
from fitting.model_runs import Run, runs_of
from gpuwhy import predict
from gpuwhy.model.devices import device_named
from gpuwhy.profile_file import profile_for
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from gpuwhy.simulator.cost.shapes import SIZE_COLUMNS
from gpuwhy.simulator.profiles.bundled import profile_without_data
from gpuwhy.simulator.profiles.fits import gpu_fits
from gpuwhy.simulator.profiles.profile import Profile
from gpuwhy.simulator.simulate import simulate

ProfileOf = Callable[[str], Profile]
_STEPS = 5
_WAITING_SHARE = 0.05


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


def run_errors(runs: Iterable[Run], profile_of: ProfileOf = profile_for) -> pl.DataFrame:
    """Of a step in the midst of a long job. `waits` says whether the host set the pace, as predicted."""
    rows = []
    for run in runs:
        measured = run.measured
        found = predict(run.kernels, device=profile_of(measured["device"]), loops=_STEPS, **run.settings)
        steady, stated = found.sustained or found, found.error_range
        ratio = steady.latency_ms / _STEPS / measured["latency_ms"]
        low, high = stated.low_ms / found.latency_ms, stated.high_ms / found.latency_ms
        rows.append(
            {
                "name": run.name,
                "measured_ms": measured["latency_ms"],
                "latency": ratio - 1,
                "power": 1e3 * steady.energy_j / steady.latency_ms / measured.get("power_w", np.nan) - 1,
                "in_range": low * ratio <= 1 <= high * ratio,
                "range": (high - low) / 2,
                "waits": found.time_shares["launch"] > _WAITING_SHARE,
            }
        )
    return pl.DataFrame(rows)


def without_own_data(device: str) -> Profile:
    """Nor that of the other fitted card with the same chip, which would make it too easy."""
    known = device_named(device)
    twins = [other for other in map(device_named, gpu_fits()) if other.sms == known.sms]
    return profile_without_data(known, [twin.name for twin in twins])


def errors_of_checked_gpus() -> Floats:
    """On runs that keep the GPU busy, and that gave it no more than one constant of time."""
    runs, parts = vision_gpus.timm_runs(), []
    families = sorted({run.measured["family"] for run in runs})
    for half in (families[::2], families[1::2]):
        profile = vision_gpus.rtx_4090(profile_for("L40S"), leave_out=half)
        parts.append(run_errors((run for run in runs if run.measured["family"] in half), lambda _, p=profile: p))
    parts.append(run_errors([*runs_of("h100-energaizer"), *runs_of("a100-energaizer")]))
    return pl.concat(parts).filter(~pl.col("waits"))["latency"].to_numpy()


def errors_without_own_data() -> dict[str, Floats]:
    """Of whole models that keep the GPU busy, by GPU."""
    runs = {"H100": runs_of("h100"), "A100-PCIE": runs_of("a100-energaizer"), "RTX 4090": vision_gpus.timm_runs()}
    by_gpu = {gpu: run_errors(own, cache(without_own_data)) for gpu, own in runs.items()}
    errors = {gpu: table.filter(~pl.col("waits"))["latency"].to_numpy() for gpu, table in by_gpu.items()}
    return errors | {gpu: model_errors(models_on(gpu), without_own_data) for gpu in ("T4", "L4", "V100-PCIE-32GB")}


def matmul_errors(profile: Profile) -> Floats:
    """AIConfigurator's single BF16 matmuls."""
    return np.expm1(tensor_gpus.burst_misfit(tensor_gpus.cold_matmuls(profile), weighted=False)(profile))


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

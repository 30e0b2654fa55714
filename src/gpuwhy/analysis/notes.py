"""Notes on what the log's timing and the user's options leave open."""

from collections.abc import Iterator

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import GpuDiagnosis
from gpuwhy.analysis.gpu_groups import is_on_video
from gpuwhy.analysis.rule import RuleInput
from gpuwhy.analysis.what_to_record import has_nvidia_tools
from gpuwhy.model.devices import device_in_log
from gpuwhy.model.result import Note
from gpuwhy.model.words import counted, duration, figure, listed, percent

HIDDEN_CLOCK = (
    "Kernels on this GPU's tensor cores can run up to a fifth under the clock that the driver reports, as measured on "
    "an H100."
)


def notes_on(run: RuleInput) -> Iterator[Note]:
    yield from _gaps(run)
    yield from _interval(run)
    yield from _devices(run)
    yield from _hidden_clock(run)


def _gaps(run: RuleInput) -> Iterator[Note]:
    worst = max(run.gpus, key=lambda gpu: gpu.series.timing.missing_s)
    if (timing := worst.series.timing).gaps:
        covered = percent(worst.duration_s / (worst.duration_s + timing.missing_s))
        whose = f" (GPU {worst.label}, which misses the most)" if len(run.gpus) > 1 else ""
        yield Note(
            "gap",
            f"{counted(timing.gaps, 'gap')} of {duration(timing.missing_s)} in all had no samples{whose}. "
            f"The figures cover the other {covered} of the time.",
        )


def _interval(run: RuleInput) -> Iterator[Note]:
    given_s, implied_s = run.telemetry.interval_s, _implied_interval_s(run.every_gpu[0])
    if given_s and implied_s and max(given_s / implied_s, implied_s / given_s) > th.INTERVAL_MISMATCH_RATIO:
        yield Note(
            "interval_mismatch",
            f"The energy counter and the power readings imply a sample every {duration(implied_s)}, not "
            f"{duration(given_s)}. If so, every duration here is off: pass --interval {implied_s:.2g}.",
        )


def _implied_interval_s(gpu: GpuDiagnosis) -> float | None:
    steps_j, power_w = np.diff(gpu.series["energy_total_j"]), (gpu.series["power_w"] * gpu.series.polls)[1:]
    usable = (steps_j >= 0) & (power_w > 0)
    return float(steps_j[usable].sum() / power_w[usable].sum()) if usable.sum() >= th.PINNED_MIN_SAMPLES else None


def _hidden_clock(run: RuleInput) -> Iterator[Note]:
    """Only where a figure rests on the clock."""
    gpus = [gpu for gpu in run.gpus if hides_clock(gpu)]
    effects = []
    if any(gpu.budget_s.throttled > 0 and "power" in gpu.limiters for gpu in gpus):
        effects.append("part of the throttled time shows as working")
    if any(rate.of_peak_at_clock and rate.precision != "fp32" for gpu in gpus if (rate := gpu.throughput)):
        effects.append("the share of the peak at the observed clock may be too low")
    if effects:
        yield Note("hidden_clock", f"{HIDDEN_CLOCK} So {', and '.join(effects)}.")


def hides_clock(gpu: GpuDiagnosis) -> bool:
    return bool(gpu.hardware.device and gpu.hardware.device.hides_tensor_clock and "sm_clock_mhz" in gpu.series)


def _lacks_limits(gpu: GpuDiagnosis) -> bool:
    """Whether the catalogue would have added to this GPU's diagnosis."""
    lacks_power_limit = "power_w" in gpu.series and not gpu.power_limit_w
    lacks_top_clock = "sm_clock_mhz" in gpu.series and not gpu.top_clock_mhz
    return (
        not gpu.hardware.device and gpu.bottleneck not in ("idle", "unknown") and (lacks_power_limit or lacks_top_clock)
    )


def _devices(run: RuleInput) -> Iterator[Note]:
    options = run.options
    in_log = {device.name for gpu in run.telemetry.gpus if (device := device_in_log(gpu.name))}
    if options.device and (others := sorted(in_log - {options.device.name})):
        yield Note("device_in_log", f"The log names {listed(others)}, which is used instead of {options.device.name}.")
    unrated = [gpu for gpu in run.gpus if _lacks_limits(gpu) and not is_on_video(gpu) and has_nvidia_tools(run)]
    if unknown := sorted({gpu.name for gpu in unrated if gpu.name}):
        yield Note(
            "unknown_device",
            f"{listed(unknown)} is not in the catalogue, so only limits in the log are used. "
            "Give --power-limit, or --device with an equal GPU from `gpuwhy devices`.",
        )
    elif any("sm_clock_mhz" in gpu.series and not gpu.limiters for gpu in unrated):
        yield Note("unknown_device", "The log does not name the GPU. With --device its clock and power can be judged.")
    if options.tflops and not any(gpu.throughput for gpu in run.gpus):
        device = next((gpu.hardware.device for gpu in run.gpus if gpu.hardware.device), None)
        if device is None:
            why = "the GPU's peak is unknown. Name it with --device"
        elif device.peak_tflops(options.precision) is None:
            why = f"{device.name} has no {options.precision} peak. Check --precision"
        else:
            why = "no GPU was working"
        yield Note("no_peak", f"{figure(options.tflops)} TFLOPS could not be rated: {why}.")

"""What the findings about limiters have in common."""

from typing import Any

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import GpuDiagnosis, Phase
from gpuwhy.analysis.gpu_groups import Group, mean_of, phase_mean
from gpuwhy.analysis.rule import Need, RuleInput, logs
from gpuwhy.analysis.samples.indicators import indicators_of
from gpuwhy.analysis.samples.limiters import loaded_samples
from gpuwhy.model.words import figure, percent

_REASONS = "clocks_event_reasons.active (DCGM field 112)"
# For each limiter: what reports it, and what it can be inferred from beside the clock.
_FIELDS = {
    "power": (("power_violation_s", "power_violation_pct"), "power_w"),
    "thermal": (("thermal_violation_s", "thermal_violation_pct"), "temp_c"),
    "hw_slowdown": (("power_brake_s",), None),
    "clock_setting": ((), "sm_clock_mhz"),
}


def limiter_is_visible(kind: str) -> Need:
    reporters, witness = _FIELDS[kind]

    def lacking(gpu: GpuDiagnosis, _: RuleInput) -> str | None:
        if logs(gpu, "clock_events", *reporters) or (gpu.bottleneck == "idle" and kind != "hw_slowdown"):
            return None
        if not logs(gpu, "sm_clock_mhz"):
            return f"neither the clock nor its reasons are logged. Record clocks.sm and {_REASONS}."
        if not (boost_mhz := gpu.hardware.boost_clock_mhz):
            return f"the clock that it should reach is unknown. Give --device, or record {_REASONS}."
        loaded = loaded_samples(gpu.series, indicators_of(gpu.series, gpu.hardware))
        is_low = gpu.series["sm_clock_mhz"][loaded] < th.CLOCK_DOWN_RATIO * boost_mhz
        is_inferable = witness and logs(gpu, witness) and (kind != "power" or gpu.power_limit_w)
        if is_inferable or (loaded.any() and is_low.mean() < th.LIMITER_MIN_SHARE):
            return None
        return f"the clock was low, and the log cannot rule this cause out. Record {_REASONS}."

    return lacking


def is_slowed_by_power_wall(gpu: GpuDiagnosis) -> bool:
    """False where the wall is beside the point: the GPU mostly waits for work, or stayed at its top clock."""
    limiter = gpu.limiters.get("power")
    return limiter is not None and limiter.power_wall and gpu.bottleneck != "starved" and limiter.lost_s != 0


def limited_phases(group: Group, kind: str) -> list[Phase]:
    return [phase for gpu in group.gpus for phase in gpu.phases if kind in phase.limiters]


def how_held(group: Group, kind: str) -> str:
    """As in "for 80% of the active time, at 600 of 1,590 MHz (inferred); the top clock would save 2 s at most"."""
    limiter, top_mhz = group.limiter(kind), mean_of(gpu.top_clock_mhz for gpu in group.gpus)
    text = f"for {percent(limiter.share)} of the {'time' if kind == 'hw_slowdown' else 'active time'}"
    if limiter.clock_mhz:
        text += f", at {figure(limiter.clock_mhz)}{f' of {figure(top_mhz)}' if top_mhz else ''} MHz"
    text += f" ({limiter.basis}{' by the driver' * (limiter.basis == 'reported')})."
    if group.is_snapshot:
        return text
    if limiter.lost_s:
        return f"{text} The top clock would have saved at most {group.time(limiter.lost_s)}."
    if not limiter.clock_mhz:
        return f"{text} The clock is not logged, so what that cost is unknown."
    return text if top_mhz else f"{text} Name the GPU with --device to see what that cost."


def limiter_evidence(group: Group, kind: str) -> dict[str, Any]:
    limiter, phases = group.limiter(kind), limited_phases(group, kind)
    return {
        "share": limiter.share,
        "clock_mhz": limiter.clock_mhz,
        "top_clock_mhz": mean_of(gpu.top_clock_mhz for gpu in group.gpus),
        "throttled_s": limiter.lost_s,
        "power_w": phase_mean(phases, "power_w"),
        "power_limit_w": mean_of(gpu.power_limit_w for gpu in group.gpus),
        "temp_c": phase_mean(phases, "temp_c"),
    }

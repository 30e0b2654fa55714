"""A low clock, or power at the limit, that the logged fields cannot explain."""

from collections.abc import Iterable, Iterator

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis, Phase
from gpuwhy.analysis.gpu_groups import Group, mean_of, phase_mean, working_phases
from gpuwhy.analysis.rule import Rule, RuleInput, logs
from gpuwhy.analysis.what_to_record import CLOCK_CONTEXT, basic_recipe, has_nvidia_tools
from gpuwhy.model.words import figure


def find(run: RuleInput) -> Iterator[Finding]:
    for group in run.where(_has_low_clock).by_model():
        phases = _loaded_phases(group.gpus)
        clock_mhz = phase_mean(phases, "sm_clock_mhz") or 0
        highest_mhz = mean_of(gpu.hardware.highest_clock_mhz for gpu in group.gpus) or 0
        summary = (
            f"The clock averaged {figure(clock_mhz)} MHz under load, though it can reach {figure(highest_mhz)} MHz, "
            "and the log does not show why."
        )
        yield _finding(run, group, summary, clock_mhz=clock_mhz)
    for group in run.where(_is_at_limit_unpriced).by_model():
        power_w = phase_mean(_loaded_phases(group.gpus), "power_w") or 0
        summary = (
            f"Power averaged {figure(power_w)} W under load, at its limit; whether that held the clock is unknown."
        )
        yield _finding(run, group, summary, power_w=power_w)


def _finding(run: RuleInput, group: Group, summary: str, **evidence: float) -> Finding:
    missing = [field for field in CLOCK_CONTEXT if field not in group.gpus[0].series]
    series = group.gpus[0].series
    if "clock_events" in series or ("app_sm_clock_mhz" in series and set(missing) <= {"clock_events", "power_limit_w"}):
        advice = (
            "The driver's fields give no reason, which leaves two suspects. One is a locked clock (nvidia-smi -lgc): "
            "`nvidia-smi -q -d CLOCK` shows the settings. The other is power delivery: check the supply and its "
            "cables, and unplug the machine for a minute."
        )
        return group.finding("unexplained_clock", "info", summary, advice, **evidence)
    recipe, temp_c = basic_recipe(run, missing), phase_mean(_loaded_phases(group.gpus), "temp_c") or 0
    advice = recipe.sentence
    if temp_c >= th.WARM_C:
        advice = f"At {temp_c:.0f} C heat is a likely cause: check the airflow. To be sure, {recipe.step}."
    elif has_nvidia_tools(run) and not any(gpu.power_limit_w for gpu in group.gpus):
        advice = f"Name the GPU with --device or give --power-limit. To be sure, {recipe.step}."
    return group.finding("unexplained_clock", "info", summary, advice, command=recipe.command, **evidence)


def _loaded_phases(gpus: Iterable[GpuDiagnosis]) -> list[Phase]:
    return [phase for phase in working_phases(gpus) if (phase.activity_pct or 0) >= th.ACTIVITY_HIGH_PCT]


def _has_low_clock(gpu: GpuDiagnosis) -> bool:
    clock_mhz = phase_mean(_loaded_phases([gpu]), "sm_clock_mhz")
    expected_mhz = gpu.hardware.boost_clock_mhz or gpu.hardware.highest_clock_mhz or 0
    return not gpu.limiters and clock_mhz is not None and clock_mhz < th.CLOCK_LOW_RATIO * expected_mhz


def _is_at_limit_unpriced(gpu: GpuDiagnosis) -> bool:
    clock_is_known = "sm_clock_mhz" in gpu.series and gpu.top_clock_mhz
    if gpu.limiters or not gpu.power_limit_w or clock_is_known or "clock_events" in gpu.series:
        return False
    return (phase_mean(_loaded_phases([gpu]), "power_w") or 0) >= gpu.power_limit_w * th.AT_LIMIT_PCT / 100


def _known_clock(gpu: GpuDiagnosis, _: RuleInput) -> str | None:
    is_told = logs(gpu, "sm_clock_mhz") and gpu.hardware.boost_clock_mhz
    return None if is_told else "the clock or its maximum is unknown. Record clocks.sm and clocks.max.sm."


RULE = Rule(("unexplained_clock",), find, needs=(_known_clock,))

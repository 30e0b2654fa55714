"""Where the fields cannot tell the bottleneck, the line that would."""

from collections.abc import Iterator

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import Group, is_on_video, longest, phase_mean
from gpuwhy.analysis.rule import Rule, RuleInput, activity
from gpuwhy.analysis.what_to_record import (
    PAIR,
    PROFILE,
    basic_recipe,
    is_profiled,
    profile_recipe,
)
from gpuwhy.model.fields import ClockEvent

_UNDER_MIG = "Under MIG that is unavailable: use `dcgmi dmon -e 1001,1002,1004,1005`."
_OFF_TENSOR_CORES = (
    "Busy SMs with idle tensor cores usually mean FP32 arithmetic, which torch.autocast or TF32 speeds up. To be sure,"
)


def find(run: RuleInput) -> Iterator[Finding]:
    if group := run.where(lambda gpu: gpu.scores is None and not any(part.scores for part in gpu.instances)):
        yield _no_activity(run, group)
    if group := run.where(lambda gpu: gpu.bottleneck == "busy" and not is_on_video(gpu) and not is_profiled(gpu)):
        yield _busy_on_what(run, group)


def _no_activity(run: RuleInput, group: Group) -> Finding:
    summary = "The log has no reading of activity, so it cannot tell how the GPU was used."
    if all(gpu.series.has_event(ClockEvent.GPU_IDLE).all() for gpu in group.gpus):
        summary = "The log has no reading of activity, but the driver flags the GPU as idle in every sample."
    if all(gpu.instances for gpu in group.gpus):
        recipe = profile_recipe(run, group)
        advice = f"MIG has no utilization, so {recipe.step}."
    else:
        recipe = basic_recipe(run, PAIR)
        advice = f"{recipe.sentence} {_UNDER_MIG}" if recipe.command else recipe.sentence
    evidence = {"missing": ["gpu_util_pct"], "fields_logged": len(group.gpus[0].series.fields)}
    return group.finding("missing_fields", "info", summary, advice, command=recipe.command, **evidence)


def _busy_on_what(run: RuleInput, group: Group) -> Finding:
    phases = group.phases("busy")
    typical = longest(phases)
    means, missing = typical.means, [field for field in PROFILE if field not in typical.means]
    if "gpu_util_pct" in means and "mem_util_pct" not in means and "dram_active_pct" not in means:
        missing, recipe = ["mem_util_pct", *missing], basic_recipe(run, ["mem_util_pct"])
        lead = "To tell compute from bandwidth,"
    else:
        recipe = profile_recipe(run, group)
        is_off_tensor_cores = means.get("tensor_active_pct", 100) < th.UNIT_QUIET_PCT and "fp32_active_pct" in missing
        is_full = means.get("sm_active_pct", 0) >= th.ACTIVITY_HIGH_PCT
        lead = _OFF_TENSOR_CORES if is_off_tensor_cores and is_full else "To find out,"
    return group.finding(
        "missing_fields",
        "info",
        f"The log cannot tell the bottleneck: {typical.reason}.",
        f"{lead} {recipe.step}."
        if not group.is_traced
        else f"The trace covers only a few steps. For the whole run, {recipe.step}.",
        command=recipe.command,
        missing=missing,
        activity_pct=phase_mean(phases),
    )


RULE = Rule(("missing_fields", "unknown"), find, needs_in_trace=(activity,))

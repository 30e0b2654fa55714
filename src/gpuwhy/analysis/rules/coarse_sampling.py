"""Says when the sampling hides what the verdict would need."""

from collections.abc import Iterator

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis
from gpuwhy.analysis.gpu_groups import Group, is_snapshot, longest, phase_mean, working_phases
from gpuwhy.analysis.rule import Rule, RuleInput, activity
from gpuwhy.analysis.what_to_record import TAKE_A_TRACE, Recipe, finer_recipe
from gpuwhy.model.words import counted, duration


def find(run: RuleInput) -> Iterator[Finding]:
    recipe = finer_recipe(run)
    if coarse := run.where(lambda gpu: _is_coarse(gpu) or _is_glimpse(gpu)):
        yield _too_few_readings(coarse, recipe)
    told = {gpu.label for gpu in coarse.gpus}
    if smooth := run.where(lambda gpu: gpu.label not in told and _is_smooth(gpu)):
        yield _too_smooth(smooth, recipe)


def _too_few_readings(group: Group, recipe: Recipe) -> Finding:
    interval_s, samples = max(gpu.interval_s for gpu in group.gpus), max(gpu.samples for gpu in group.gpus)
    summary = f"With a reading every {duration(interval_s)}, shorter stalls and bursts go unseen."
    if group.is_snapshot:
        summary = f"With {counted(samples, 'sample')}, this is a glimpse: the next second may look different."
    evidence = {"interval_s": interval_s, "samples": samples}
    return group.finding("coarse_sampling", "info", summary, recipe.sentence, command=recipe.command, **evidence)


def _too_smooth(group: Group, recipe: Recipe) -> Finding:
    activity_pct, interval_s = phase_mean(group.phases("starved")) or 0, max(gpu.interval_s for gpu in group.gpus)
    summary = f"Activity reads a smooth {activity_pct:.0f}%. "
    if interval_s > th.FINE_INTERVAL_S:
        summary += (
            f"At a sample every {duration(interval_s)}, one burst of {duration(activity_pct / 100)} each second "
            "and a steady trickle of small kernels read the same."
        )
        advice, command = f"{recipe.sentence} If that is smooth too, take {TAKE_A_TRACE}.", recipe.command
    else:
        summary += "The gaps are shorter than the driver's window of 1/6 to 1 s, which faster polling cannot shorten."
        advice, command = f"To see every gap, take {TAKE_A_TRACE}.", None
    if group.is_traced:
        advice, command = "The trace shows each gap, for the steps that it covers.", None
    evidence = {"interval_s": interval_s, "activity_pct": activity_pct}
    return group.finding("coarse_sampling", "info", summary, advice, command=command, **evidence)


def _is_coarse(gpu: GpuDiagnosis) -> bool:
    """Glimpses that all read full need no finer look."""
    activity_pct = phase_mean(working_phases([gpu]))
    return gpu.interval_s >= th.COARSE_INTERVAL_S and activity_pct is not None and activity_pct < th.SPIN_ACTIVITY_PCT


def _is_glimpse(gpu: GpuDiagnosis) -> bool:
    return is_snapshot(gpu) and (gpu.scores is not None or any(instance.scores for instance in gpu.instances))


def _is_smooth(gpu: GpuDiagnosis) -> bool:
    phases = Group((gpu,)).phases("starved")
    if (
        not phases
        or (phase := longest(phases)).bursty
        or phase.duration_s < th.LOSS_WORTH_TELLING * Group((gpu,)).work_s
    ):
        return False
    if phase.means.get("sm_active_pct", 100) < th.UNDERFILLED_RATIO * (phase.activity_pct or 0):
        return False  # SM activity has already told: the kernels are tiny
    activity_pct = gpu.series.activity_pct[phase.rows]
    return len(activity_pct) >= th.CONFIDENT_MIN_SAMPLES and bool(np.nanstd(activity_pct) < th.SMOOTH_STD_PCT)


RULE = Rule(("coarse_sampling",), find, needs=(activity,))

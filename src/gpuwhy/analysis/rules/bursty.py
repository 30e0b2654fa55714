"""Work that comes in bursts, with stalls between."""

from collections.abc import Iterator

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis, Phase, Severity
from gpuwhy.analysis.gpu_groups import Group, longest, working_phases
from gpuwhy.analysis.rule import Rule, RuleInput, activity
from gpuwhy.analysis.what_to_record import finer_recipe
from gpuwhy.model.words import counted, duration, percent

_LOOK_FOR = (
    "Look for what the job does every {}: waiting for data, a step on the CPU, logging, evaluation or a checkpoint."
)
_LEAST_POLLS_A_BEAT = 8  # with fewer, any period is near a multiple
_LEAST_SKIPS = 2
_MOST_POLLS_MISSED = 2.5  # a burst that shows for longer would always show


def find(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.where(_is_bursty)):
        return
    phases = [phase for phase in working_phases(group.gpus) if phase.bursty]
    stalls = sum(phase.stalls for phase in phases)
    length_s = sum(phase.duration_s for phase in phases)
    period_s = length_s / stalls
    stalled_s = sum(phase.duration_s * phase.stall_share for phase in phases)
    stall_s = stalled_s / stalls
    severity: Severity = "warning" if stall_s >= th.LOSS_WORTH_WARNING * period_s else "info"
    interval_s = max(gpu.interval_s for gpu in group.gpus)
    if interval_s >= th.COARSE_INTERVAL_S:
        summary = (
            f"Work comes in bursts: {percent(stall_s / period_s)} of the readings caught a stall. "
            f"At one every {duration(interval_s)}, they cannot show how long a stall is."
        )
        recipe = finer_recipe(run)
        evidence = {"command": recipe.command, "stalled_share": stall_s / period_s}
        yield group.finding("bursty", severity, summary, recipe.sentence, **evidence)
        return
    times = counted(round(stalls / len(group.gpus)), "time")
    summary = f"Work comes in bursts: a stall of about {duration(stall_s)} every {duration(period_s)}, {times}."
    advice = _LOOK_FOR.format(duration(period_s))
    if all(beats_s := [_skipped_beat_s(gpu) for gpu in group.gpus]):
        period_s = min(beats_s)
        stall_s = period_s * stalled_s / length_s
        summary = (
            f"Work comes in bursts, {duration(period_s)} apart or a multiple of that, so the readings probably "
            f"missed some. They show a stall {times}."
        )
        advice = _LOOK_FOR.format(duration(period_s))
    elif all(map(_is_irregular, group.gpus)):
        summary = f"Work comes in bursts at irregular times: it stalled {times}, for {duration(stall_s)} on average."
        advice = "That is how a server's requests arrive. In training, look at storage, the network and uneven samples."
    yield group.finding("bursty", severity, summary, advice, stalls=stalls, stall_s=stall_s, period_s=period_s)


def _burstiest(gpu: GpuDiagnosis) -> Phase:
    return longest([phase for phase in gpu.phases if phase.bursty])


def _skipped_beat_s(gpu: GpuDiagnosis) -> float:
    """A rhythm of which some beats do not show, or 0. The driver's utilization can miss a short burst altogether."""
    phase, series = _burstiest(gpu), gpu.series
    periods_s = series.stall_periods_s(phase.rows)
    polls_a_burst = series.polls[phase.rows][series.activity_pct[phase.rows] >= th.STALL_PCT].sum() / (phase.stalls + 1)
    if len(periods_s) < th.RHYTHM_MIN_PAUSES or polls_a_burst > _MOST_POLLS_MISSED:
        return 0.0
    beats = np.maximum((periods_s / np.percentile(periods_s, 25, method="lower")).round(), 1)
    beat_s = float(periods_s.sum() / beats.sum())
    is_on_beat = np.abs(periods_s - beats * beat_s).max() <= 1.1 * gpu.interval_s
    has_skips = np.count_nonzero(beats > 1) >= max(_LEAST_SKIPS, len(beats) / 10)
    return beat_s if is_on_beat and has_skips and beat_s >= _LEAST_POLLS_A_BEAT * gpu.interval_s else 0.0


def _is_irregular(gpu: GpuDiagnosis) -> bool:
    """By quartiles, so that a slow start or an epoch's end does not hide a rhythm."""
    if len(periods_s := gpu.series.stall_periods_s(_burstiest(gpu).rows)) < th.RHYTHM_MIN_PAUSES:
        return False
    low_s, middle_s, high_s = np.percentile(periods_s, (25, 50, 75))
    return bool(high_s - low_s - gpu.interval_s > th.IRREGULAR_SPREAD * middle_s)


def _is_bursty(gpu: GpuDiagnosis) -> bool:
    bursty_s = sum(phase.duration_s for phase in gpu.phases if phase.bursty)
    return bursty_s > th.LOSS_WORTH_TELLING * Group((gpu,)).work_s


RULE = Rule(("bursty",), find, needs=(activity,))

"""Work that comes in bursts, with stalls between."""

from collections.abc import Iterator

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis, Severity
from gpuwhy.analysis.gpu_groups import Group, longest, working_phases
from gpuwhy.analysis.rule import Rule, RuleInput, activity
from gpuwhy.analysis.what_to_record import finer_recipe
from gpuwhy.model.words import counted, duration, percent


def find(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.where(_is_bursty)):
        return
    phases = [phase for phase in working_phases(group.gpus) if phase.bursty]
    stalls = sum(phase.stalls for phase in phases)
    period_s = sum(phase.duration_s for phase in phases) / stalls
    stall_s = sum(phase.duration_s * phase.stall_share for phase in phases) / stalls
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
    advice = (
        f"Look for what the job does every {duration(period_s)}: waiting for data, a step on the CPU, "
        "logging, evaluation or a checkpoint."
    )
    if all(map(_is_irregular, group.gpus)):
        summary = f"Work comes in bursts at irregular times: it stalled {times}, for {duration(stall_s)} on average."
        advice = "That is how a server's requests arrive. In training, look at storage, the network and uneven samples."
    yield group.finding("bursty", severity, summary, advice, stalls=stalls, stall_s=stall_s, period_s=period_s)


def _is_irregular(gpu: GpuDiagnosis) -> bool:
    """By quartiles, so that a slow start or an epoch's end does not hide a rhythm."""
    periods_s = gpu.series.stall_periods_s(longest([phase for phase in gpu.phases if phase.bursty]).rows)
    if len(periods_s) < th.RHYTHM_MIN_PAUSES:
        return False
    low_s, middle_s, high_s = np.percentile(periods_s, (25, 50, 75))
    return bool(high_s - low_s - gpu.interval_s > th.IRREGULAR_SPREAD * middle_s)


def _is_bursty(gpu: GpuDiagnosis) -> bool:
    bursty_s = sum(phase.duration_s for phase in gpu.phases if phase.bursty)
    return bursty_s > th.LOSS_WORTH_TELLING * Group((gpu,)).work_s


RULE = Rule(("bursty",), find, needs=(activity,))

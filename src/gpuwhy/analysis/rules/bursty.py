"""Work that comes in bursts, with stalls between."""

from collections.abc import Iterator

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.case import Case, Group, working_phases
from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis
from gpuwhy.model.words import counted, duration


def find(case: Case) -> Iterator[Finding]:
    if not (group := case.where(_is_bursty)):
        return
    phases = [phase for phase in working_phases(group.gpus) if phase.bursty]
    stalls = sum(phase.stalls for phase in phases)
    period_s = sum(phase.duration_s for phase in phases) / stalls
    stall_s = sum(phase.duration_s * phase.stall_share for phase in phases) / stalls
    yield group.finding(
        "bursty",
        "warning" if stall_s >= th.LOSS_WORTH_WARNING * period_s else "info",
        f"Work comes in bursts: a stall of about {duration(stall_s)} every {duration(period_s)}, "
        f"{counted(round(stalls / len(group.gpus)), 'time')}.",
        f"Look for what the job does every {duration(period_s)}: refilling the loader's queue, a step on the CPU, "
        "logging, evaluation or a checkpoint.",
        stalls=stalls,
        stall_s=stall_s,
        period_s=period_s,
    )


def _is_bursty(gpu: GpuDiagnosis) -> bool:
    bursty_s = sum(phase.duration_s for phase in gpu.phases if phase.bursty)
    return bursty_s > th.LOSS_WORTH_TELLING * Group((gpu,)).run_s

"""Says when the sampling hides what the verdict would need."""

from collections.abc import Iterator

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.case import Case, Group, longest, phase_mean, working_phases
from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis
from gpuwhy.analysis.what_to_record import CLOCK_CONTEXT, PAIR, has_nvidia_tools
from gpuwhy.model.logging_commands import smi_command
from gpuwhy.model.words import counted, duration

_FINE_INTERVAL_MS = 100


def find(case: Case) -> Iterator[Finding]:
    command = smi_command((*PAIR, *CLOCK_CONTEXT), _FINE_INTERVAL_MS) if has_nvidia_tools(case) else None
    coarse = case.where(lambda gpu: _is_coarse(gpu) or _is_glimpse(gpu))
    if coarse:
        interval_s, samples = max(gpu.interval_s for gpu in coarse.gpus), min(gpu.samples for gpu in coarse.gpus)
        summary = (
            f"A reading covers a second at most, and there is one every {duration(interval_s)}: stalls and bursts "
            "between them go unseen."
        )
        if samples < th.CONFIDENT_MIN_SAMPLES:
            summary = f"With {counted(samples, 'sample')}, this is a glimpse: the next second may look different."
        advice = "Record a minute or more at an interval of 100 ms."
        yield coarse.finding(
            "coarse_sampling", "info", summary, advice, command=command, interval_s=interval_s, samples=samples
        )

    told = {gpu.label for gpu in coarse.gpus}
    if smooth := case.where(lambda gpu: gpu.label not in told and _is_smooth(gpu)):
        activity_pct, interval_s = phase_mean(smooth.phases("starved")) or 0, max(gpu.interval_s for gpu in smooth.gpus)
        summary = f"Activity reads a smooth {activity_pct:.0f}%. "
        trace = "A PyTorch profiler or Nsight Systems trace shows every gap: `gpuwhy diagnose trace.json`."
        if interval_s > th.FINE_INTERVAL_S:
            summary += (
                f"At a sample every {duration(interval_s)}, one burst of {duration(activity_pct / 100)} each second "
                "and a steady trickle of small kernels read the same."
            )
            advice = (
                "Record at an interval of 100 ms. If that is smooth too, the gaps are shorter than the driver's "
                f"window. {trace}"
            )
        else:
            summary += (
                "The gaps are shorter than the driver's window of 1/6 to 1 s, which faster polling cannot shorten."
            )
            advice, command = trace, None
        yield smooth.finding(
            "coarse_sampling",
            "info",
            summary,
            advice,
            command=command,
            interval_s=interval_s,
            activity_pct=activity_pct,
        )


def _is_coarse(gpu: GpuDiagnosis) -> bool:
    """Glimpses that all read full need no finer look."""
    activity_pct = phase_mean(working_phases([gpu]))
    return gpu.interval_s >= th.COARSE_INTERVAL_S and activity_pct is not None and activity_pct < th.SPIN_ACTIVITY_PCT


def _is_glimpse(gpu: GpuDiagnosis) -> bool:
    return gpu.samples < th.CONFIDENT_MIN_SAMPLES and gpu.scores is not None


def _is_smooth(gpu: GpuDiagnosis) -> bool:
    phases = Group((gpu,)).phases("starved")
    if (
        not phases
        or (phase := longest(phases)).bursty
        or phase.duration_s < th.LOSS_WORTH_TELLING * Group((gpu,)).run_s
    ):
        return False
    if phase.means.get("sm_active_pct", 100) < th.UNDERFILLED_RATIO * (phase.activity_pct or 0):
        return False  # SM activity has already told: the kernels are tiny
    activity_pct = gpu.series.activity_pct[phase.rows]
    return len(activity_pct) >= th.CONFIDENT_MIN_SAMPLES and bool(np.nanstd(activity_pct) < th.SMOOTH_STD_PCT)

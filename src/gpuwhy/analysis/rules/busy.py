"""Kernels run all the time, and the profiling fields show no unit near its limit."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import AT_ITS_LIMIT, Finding, GpuDiagnosis
from gpuwhy.analysis.gpu_groups import is_on_video, longest, phase_mean, phase_means
from gpuwhy.analysis.rule import Rule, RuleInput, activity
from gpuwhy.analysis.what_to_record import PROFILE, TAKE_A_TRACE, is_profiled


def find(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.where(_is_unexplained)):
        return
    phases = group.phases("busy")
    yield group.finding(
        "busy",
        "info",
        f"No unit is near its limit, as with a mix of kernels or latency-bound ones: {longest(phases).reason}.",
        "Start with the trace's top kernels."
        if group.is_traced
        else f"To see which take the time, take {TAKE_A_TRACE}.",
        activity_pct=phase_mean(phases),
        **phase_means(phases, *PROFILE),
    )


def _is_unexplained(gpu: GpuDiagnosis) -> bool:
    is_named_by_trace = gpu.in_trace and gpu.in_trace.bottleneck in AT_ITS_LIMIT
    return gpu.bottleneck == "busy" and is_profiled(gpu) and not is_on_video(gpu) and not is_named_by_trace


RULE = Rule(("busy",), find, needs=(activity,), needs_in_trace=(activity,))

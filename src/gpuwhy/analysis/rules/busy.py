"""Kernels run all the time, and the profiling fields show no unit near its limit."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import is_on_video, longest, phase_mean, phase_means
from gpuwhy.analysis.rule import Rule, RuleInput, activity
from gpuwhy.analysis.what_to_record import PROFILE, TAKE_A_TRACE, is_profiled


def find(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.where(lambda gpu: gpu.bottleneck == "busy" and not is_on_video(gpu) and is_profiled(gpu))):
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


RULE = Rule(("busy",), find, needs=(activity,), needs_in_trace=(activity,))

"""The hardware's emergency slowdown: a fault, even on an idle GPU."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import Group
from gpuwhy.analysis.rule import Rule, RuleInput
from gpuwhy.analysis.rules._limiters import how_held, limiter_evidence, limiter_is_visible
from gpuwhy.model.fields import ClockEvent
from gpuwhy.model.words import counted

_ADVICE = {
    "the power brake": (
        "The board was told to slow down from outside. Check the power supplies, their cables and the chassis' "
        "power cap."
    ),
    "overheating": (
        "The GPU reached its last line of defence against heat. Check fans, heat sink and airflow before running more."
    ),
    "": (
        "The hardware halves the clock or worse when it is too hot or its power supply falters. `nvidia-smi -q -d "
        "PERFORMANCE` and dmesg say which."
    ),
}


def find(run: RuleInput) -> Iterator[Finding]:
    if group := run.where(lambda gpu: "hw_slowdown" in gpu.limiters):
        cause, evidence = _cause(group), limiter_evidence(group, "hw_slowdown")
        summary = f"A hardware slowdown{f' ({cause})' if cause else ''} was on {how_held(group, 'hw_slowdown')}"
        yield group.finding(
            "hw_slowdown", "critical", summary, _ADVICE[cause], lost_s=evidence["throttled_s"], **evidence
        )
    # The bit that names no cause is also set for a moment when the clock changes state, so it is left out here.
    named = ClockEvent.HW_POWER_BRAKE_SLOWDOWN | ClockEvent.HW_THERMAL_SLOWDOWN
    if group := run.where(lambda gpu: "hw_slowdown" not in gpu.limiters and gpu.series.has_event(named).any()):
        cause, samples = _cause(group), sum(gpu.series.polls_with(named) for gpu in group.gpus)
        summary = f"A hardware slowdown ({cause}) was on in {counted(samples, 'sample')}: little time, but a fault."
        yield group.finding("hw_slowdown", "warning", summary, _ADVICE[cause], samples=samples)


def _cause(group: Group) -> str:
    def seen(event: ClockEvent) -> bool:
        return any(gpu.series.has_event(event).any() for gpu in group.gpus)

    if seen(ClockEvent.HW_POWER_BRAKE_SLOWDOWN):
        return "the power brake"
    return "overheating" if seen(ClockEvent.HW_THERMAL_SLOWDOWN) else ""


RULE = Rule(("hw_slowdown",), find, needs=(limiter_is_visible("hw_slowdown"),))

"""A clock locked or set below what the GPU could hold."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.rule import Rule, RuleInput
from gpuwhy.analysis.rules._limiters import how_held, limiter_evidence, limiter_is_visible


def find(run: RuleInput) -> Iterator[Finding]:
    for group in run.where(lambda gpu: "clock_setting" in gpu.limiters).by_model():
        evidence = limiter_evidence(group, "clock_setting")
        is_inferred = group.limiter("clock_setting").basis == "inferred"
        cause = "The clock looks locked: it stood still" if is_inferred else "A clock setting held the clock down"
        yield group.finding(
            "clock_setting",
            "warning",
            f"{cause} {how_held(group, 'clock_setting')}",
            "Unless it is locked on purpose, as for benchmarks, have it reset: `nvidia-smi -rgc` and "
            "`nvidia-smi -rac` (need root).",
            lost_s=evidence["throttled_s"],
            **evidence,
        )


RULE = Rule(("clock_setting",), find, needs=(limiter_is_visible("clock_setting"),))

"""A power limit set below the default."""

from collections.abc import Iterator

from gpuwhy.analysis.case import Case, mean_of
from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.limiter_findings import how_held, limiter_evidence
from gpuwhy.model.words import figure


def find(case: Case) -> Iterator[Finding]:
    if not (group := case.where(lambda gpu: "power" in gpu.limiters and not gpu.limiters.power.power_wall)):
        return
    evidence = limiter_evidence(group, "power")
    default_w = mean_of(gpu.hardware.default_power_limit_w for gpu in group.gpus) or 0
    yield group.finding(
        "power_limit",
        "warning",
        f"A power limit of {figure(evidence['power_limit_w'])} W, below the default {figure(default_w)} W, "
        f"held the clock down {how_held(group, 'power')}",
        f"If speed matters more than energy, have it raised: `nvidia-smi -pl {default_w:.0f}` (needs root). "
        "The gain will be less than that bound, since the default limit holds heavy work down too.",
        lost_s=evidence["throttled_s"],
        default_power_limit_w=default_w,
        **evidence,
    )

"""A power limit set below the default."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import RuleInput, mean_of
from gpuwhy.analysis.rules._limiters import how_held, limiter_evidence
from gpuwhy.model.words import figure


def find(run: RuleInput) -> Iterator[Finding]:
    for group in run.where(lambda gpu: "power" in gpu.limiters and not gpu.limiters.power.power_wall).by_model():
        evidence = limiter_evidence(group, "power")
        default_w = mean_of(gpu.hardware.default_power_limit_w for gpu in group.gpus) or 0
        limit = f"{figure(evidence['power_limit_w'])} W"
        advice = (
            f"If speed matters more than energy, have it raised: `nvidia-smi -pl {default_w:.0f}` (needs root). "
            "The gain will be less than that bound, since the default limit holds heavy work down too."
        )
        if not run.options.power_limit_w and not any("power_limit_w" in gpu.series for gpu in group.gpus):
            limit = f"about {limit}"
            advice = f"The limit is judged by the draw; `nvidia-smi -q -d POWER` shows it. {advice}"
        yield group.finding(
            "power_limit",
            "warning",
            f"A power limit of {limit}, below the default {figure(default_w)} W, "
            f"held the clock down {how_held(group, 'power')}",
            advice,
            lost_s=evidence["throttled_s"],
            default_power_limit_w=default_w,
            **evidence,
        )

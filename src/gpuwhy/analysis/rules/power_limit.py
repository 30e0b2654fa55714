"""A power limit set below the default."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis
from gpuwhy.analysis.gpu_groups import mean_of
from gpuwhy.analysis.rule import Rule, RuleInput, logs
from gpuwhy.analysis.rules._limiters import how_held, limiter_evidence, limiter_is_visible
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


def _known_limit(gpu: GpuDiagnosis, _: RuleInput) -> str | None:
    """A limit that is neither logged nor given is taken to be the default."""
    default_w = gpu.hardware.default_power_limit_w
    if "power" in gpu.limiters and not (default_w and (logs(gpu, "power_limit_w") or gpu.power_limit_w != default_w)):
        return "a power limit held, which may or may not be the default. Record enforced.power.limit."
    return None


RULE = Rule(("power_limit",), find, needs=(_known_limit, limiter_is_visible("power")))

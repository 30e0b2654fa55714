"""Heavy work at the default power limit: explained and sized, never priced as waste."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.rule import Rule, RuleInput
from gpuwhy.analysis.rules._limiters import how_held, is_slowed_by_power_wall, limiter_evidence, limiter_is_visible
from gpuwhy.model.words import figure


def find(run: RuleInput) -> Iterator[Finding]:
    for group in run.where(is_slowed_by_power_wall).by_model():
        evidence = limiter_evidence(group, "power")
        limit = f"{figure(evidence['power_limit_w'])} W limit" if evidence["power_limit_w"] else "power limit"
        advice = (
            "Normal under heavy load, and not waste: no card holds its top clock there. Only kernels that use less "
            "energy, as in a lower precision, will run faster."
        )
        if not any("power_limit_w" in gpu.series for gpu in group.gpus) and not run.options.power_limit_w:
            advice += " The limit is not logged: check that it is the default (`nvidia-smi -q -d POWER`)."
        yield group.finding(
            "power_wall", "info", f"The {limit} held the clock down {how_held(group, 'power')}", advice, **evidence
        )


RULE = Rule(("power_wall", "power"), find, needs=(limiter_is_visible("power"),))

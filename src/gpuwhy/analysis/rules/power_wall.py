"""Heavy work at the default power limit: explained and sized, never priced as waste."""

from collections.abc import Iterator

from gpuwhy.analysis.case import Case
from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.limiter_findings import how_held, limiter_evidence
from gpuwhy.model.words import figure


def find(case: Case) -> Iterator[Finding]:
    if not (group := case.where(lambda gpu: "power" in gpu.limiters and gpu.limiters.power.power_wall)):
        return
    evidence = limiter_evidence(group, "power")
    limit = f"{figure(evidence['power_limit_w'])} W limit" if evidence["power_limit_w"] else "power limit"
    advice = (
        "Normal under heavy load, and not waste: no card holds its top clock there. Only fewer joules a result gain "
        "speed, as from a lower precision."
    )
    if not any("power_limit_w" in gpu.series for gpu in group.gpus) and not case.options.power_limit_w:
        advice += " The limit is not logged and is taken to be the default; `nvidia-smi -q -d POWER` shows it."
    yield group.finding(
        "power_wall", "info", f"The {limit} held the clock down {how_held(group, 'power')}", advice, **evidence
    )

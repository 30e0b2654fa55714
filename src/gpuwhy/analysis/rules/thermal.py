"""A clock held down by heat."""

from collections.abc import Iterator

from gpuwhy.analysis.case import Case, phase_mean
from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.limiter_findings import how_held, limited_phases, limiter_evidence


def find(case: Case) -> Iterator[Finding]:
    if not (group := case.where(lambda gpu: "thermal" in gpu.limiters)):
        return
    evidence = limiter_evidence(group, "thermal")
    heat = f"Heat ({evidence['temp_c']:.0f} C)" if evidence["temp_c"] else "Heat"
    yield group.finding(
        "thermal",
        "warning",
        f"{heat} held the clock down {how_held(group, 'thermal')}",
        "Check the airflow: fans, dust, inlet temperature, and a passive card in a case without a duct. "
        "A slightly lower power limit (nvidia-smi -pl) often gives a steadier clock.",
        lost_s=evidence["throttled_s"],
        mem_temp_c=phase_mean(limited_phases(group, "thermal"), "mem_temp_c"),
        **evidence,
    )

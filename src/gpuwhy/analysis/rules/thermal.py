"""A clock held down by heat."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import Group, phase_mean
from gpuwhy.analysis.rule import Rule, RuleInput
from gpuwhy.analysis.rules._limiters import how_held, limited_phases, limiter_evidence, limiter_is_visible
from gpuwhy.analysis.thresholds import WARM_C
from gpuwhy.analysis.what_to_record import has_nvidia_tools


def find(run: RuleInput) -> Iterator[Finding]:
    for group in run.where(lambda gpu: "thermal" in gpu.limiters).by_model():
        evidence = limiter_evidence(group, "thermal")
        heat = f"Heat ({evidence['temp_c']:.0f} C)" if evidence["temp_c"] else "Heat"
        advice = "Check the airflow: fans, dust, inlet temperature, and a passive card in a case without a duct."
        mem_temp_c = phase_mean(limited_phases(group, "thermal"), "mem_temp_c")
        if (hottest_c := _hot_memory_c(group)) and (evidence["temp_c"] or 0) < WARM_C:
            heat = f"Hot memory (up to {hottest_c:.0f} C)"
            advice += " If other cards beside it stay cooler, have its heatsink and thermal pads checked."
        elif evidence["temp_c"] and evidence["temp_c"] < WARM_C:
            advice += " The core is not hot, so it may be the memory, or a laptop's own limit."
        elif has_nvidia_tools(run):
            advice += " A slightly lower power limit (nvidia-smi -pl) often gives a steadier clock."
        yield group.finding(
            "thermal",
            "warning",
            f"{heat} held the clock down {how_held(group, 'thermal')}",
            advice,
            lost_s=evidence["throttled_s"],
            mem_temp_c=mem_temp_c,
            **evidence,
        )


def _hot_memory_c(group: Group) -> float | None:
    hottest_c = max(gpu.series.highest("mem_temp_c") or 0 for gpu in group.gpus)
    return hottest_c if hottest_c >= group.gpus[0].hardware.hot_memory_c else None


RULE = Rule(("thermal",), find, needs=(limiter_is_visible("thermal"),))

"""Memory traffic sets the pace."""

from collections.abc import Iterator

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis
from gpuwhy.analysis.gpu_groups import longest, phase_mean, phase_means
from gpuwhy.analysis.rule import Rule, RuleInput, activity, known_limit, logs
from gpuwhy.analysis.what_to_record import profile_recipe
from gpuwhy.model.fields import PIPE_FIELDS

_ADVICE = (
    "Move fewer bytes for each result: fuse operators (torch.compile, fused attention, a fused optimizer). For token "
    "generation, batch more requests or quantize the weights."
)
_FASTER_MEMORY = " A higher SM clock will not help; a GPU with faster memory will."


def find(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.where(lambda gpu: gpu.bottleneck == "bandwidth_bound")):
        return
    phases = group.phases("bandwidth_bound")
    typical = longest(phases)
    has_dram = "dram_active_pct" in typical.means
    is_profiled = has_dram and any(field in typical.means for field in PIPE_FIELDS)
    may_be_fp64 = not has_dram and (typical.activity_pct or 0) >= th.ACTIVITY_HIGH_PCT
    may_be_fp64 &= typical.confidence == "low" and typical.means.get("mem_util_pct", 0) >= th.MEM_UTIL_HIGH_PCT
    verb = {"high": "sets", "medium": "mostly sets", "low": "seems to set"}[typical.confidence]
    summary = f"Memory traffic {verb} the pace: {typical.reason}."
    if may_be_fp64:
        summary += " It may instead be FP64 compute: a double-precision matmul also shows both high."
    elif typical.confidence == "low" and is_profiled:
        summary += " The two are close, so the work is a mix."
    advice = _ADVICE + _FASTER_MEMORY * (typical.confidence == "high")
    recipe = None if is_profiled else profile_recipe(run, group, fp64=may_be_fp64)
    yield group.finding(
        "bandwidth_bound",
        "info",
        summary,
        f"{advice} To be sure, {recipe.step}." if recipe else advice,
        command=recipe and recipe.command,
        activity_pct=phase_mean(phases),
        **phase_means(phases, "mem_util_pct", "dram_active_pct", *PIPE_FIELDS),
    )


def find_in_trace(run: RuleInput) -> Iterator[Finding]:
    if group := run.where(lambda gpu: gpu.bottleneck == "bandwidth_bound"):
        yield group.finding("bandwidth_bound", "info", f"{group.gpus[0].reason}.", _ADVICE)


def _logged_memory(gpu: GpuDiagnosis, run: RuleInput) -> str | None:
    if logs(gpu, "dram_active_pct") or gpu.bottleneck == "idle":
        return None
    if logs(gpu, "mem_util_pct"):
        return known_limit(gpu, run)
    return "no memory activity is logged. Record utilization.memory, or DCGM field 1005."


RULE = Rule(("bandwidth_bound",), find, (activity, _logged_memory), find_in_trace, (known_limit,))

"""Memory traffic sets the pace."""

from collections.abc import Iterator

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import RuleInput, longest, phase_mean, phase_means
from gpuwhy.analysis.what_to_record import profile_recipe
from gpuwhy.model.fields import PIPE_FIELDS

_ADVICE = (
    "Move fewer bytes for each result: a larger batch, 16-bit or quantized weights, fused operators (torch.compile). "
    "A higher SM clock will not help; a GPU with faster memory will."
)


def find(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.where(lambda gpu: gpu.bottleneck == "bandwidth_bound")):
        return
    phases = group.phases("bandwidth_bound")
    typical = longest(phases)
    has_dram = "dram_active_pct" in typical.means
    is_profiled = has_dram and any(field in typical.means for field in PIPE_FIELDS)
    may_be_fp64 = not has_dram and (typical.activity_pct or 0) >= th.ACTIVITY_HIGH_PCT
    summary = f"Memory traffic {'seems to set' if typical.confidence == 'low' else 'sets'} the pace: {typical.reason}."
    if may_be_fp64:
        summary += " FP64 compute is the other reading: a double-precision matmul also shows both high."
    elif typical.confidence == "low" and is_profiled:
        summary += " The two are close, so the work is a mix."
    recipe = None if is_profiled else profile_recipe(run, group, fp64=may_be_fp64)
    yield group.finding(
        "bandwidth_bound",
        "info",
        summary,
        f"{_ADVICE} To be sure, {recipe.step}." if recipe else _ADVICE,
        command=recipe and recipe.command,
        activity_pct=phase_mean(phases),
        **phase_means(phases, "mem_util_pct", "dram_active_pct", *PIPE_FIELDS),
    )

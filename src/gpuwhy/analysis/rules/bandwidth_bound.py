"""Memory traffic sets the pace."""

from collections.abc import Iterator

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.case import Case, longest, phase_mean, phase_means
from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.what_to_record import profile_command, profiling_caveat
from gpuwhy.model.fields import PIPE_FIELDS


def find(case: Case) -> Iterator[Finding]:
    if not (group := case.where(lambda gpu: gpu.bottleneck == "bandwidth_bound")):
        return
    phases = group.phases("bandwidth_bound")
    typical = longest(phases)
    doubt, needs_pipes = (
        "",
        not any(field in typical.means for field in PIPE_FIELDS) or "dram_active_pct" not in typical.means,
    )
    if "dram_active_pct" not in typical.means and (typical.activity_pct or 0) >= th.ACTIVITY_HIGH_PCT:
        doubt = " FP64 compute is the other reading: a double-precision matmul also shows both high."
    elif typical.confidence == "low" and not needs_pipes:
        doubt = " The two are close, so the work is a mix."
    advice = (
        "Move fewer bytes for each result: a larger batch, 16-bit or quantized weights, fused operators "
        "(torch.compile). "
        "A higher SM clock will not help; a GPU with faster memory will."
    )
    if needs_pipes:
        advice += " To confirm the verdict, record the pipes." + profiling_caveat(group)
    yield group.finding(
        "bandwidth_bound",
        "info",
        (
            f"Memory traffic {'seems to set' if typical.confidence == 'low' else 'sets'} the pace: "
            f"{typical.reason}.{doubt}"
        ),
        advice,
        command=profile_command(case, fp64="FP64" in doubt) if needs_pipes and not profiling_caveat(group) else None,
        activity_pct=phase_mean(phases),
        **phase_means(phases, "mem_util_pct", "dram_active_pct", *PIPE_FIELDS),
    )

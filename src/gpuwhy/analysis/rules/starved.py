"""Gaps between kernels, whose cause is upstream."""

from collections.abc import Iterator

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.case import Case, Group, longest, phase_mean, working_phases
from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.host import starvation_cause
from gpuwhy.analysis.peers import unused
from gpuwhy.model.words import percent

_SMALL_KERNELS = (
    "The kernels are tiny, so the GPU waits for each launch: raise the batch size, and fuse or batch the launches "
    '(torch.compile(mode="reduce-overhead"), CUDA graphs).'
)
_STALLS = (
    "Overlap the host's work with the GPU's: more DataLoader workers, pin_memory=True, data on local disk, no "
    "optimizer step on the CPU. A server may just lack traffic."
)
_STEADY = (
    "Raise the batch size, add DataLoader workers, and take .item() and .cpu() out of the loop. "
    "A server may just lack traffic."
)


def find(case: Case) -> Iterator[Finding]:
    unused_labels = {gpu.label for gpu in unused(case.gpus)}
    group = Group(tuple(gpu for gpu in case.losing("starved", "starved").gpus if gpu.label not in unused_labels))
    if not group:
        return
    phases = group.phases("starved") or working_phases(group.gpus)
    activity_pct, sm_active_pct = phase_mean(phases) or 0.0, phase_mean(phases, "sm_active_pct")
    summary = f"Gaps between kernels cost {group.cost('starved')}."
    if group.phases("starved"):
        summary += f" Activity was {percent(activity_pct / 100)} while starved."
    if all(gpu.series.basis == "sm_active_pct" for gpu in group.gpus):
        summary += " Only SM activity is logged, so part of that may be kernels too small to fill the GPU."

    advice = _STALLS if longest(phases).bursty else _STEADY
    if sm_active_pct is not None and sm_active_pct < th.UNDERFILLED_RATIO * activity_pct:
        advice = _SMALL_KERNELS
    if cause := starvation_cause(case.telemetry.host, [(phase.start_s, phase.end_s) for phase in phases]):
        summary, advice = f"{summary} {cause.summary}", cause.advice
    else:
        advice += " `gpuwhy run -- COMMAND` records the host too, and names the cause."
    is_long = group.budget_s.starved >= th.PAUSE_MIN_S * len(group.gpus)
    yield group.finding(
        "starved",
        group.severity("starved") if is_long or any(gpu.bottleneck == "starved" for gpu in group.gpus) else "info",
        summary,
        advice,
        wasted="starved",
        share_of_run=group.budget_s.starved / group.run_s,
        activity_pct=activity_pct,
        sm_active_pct=sm_active_pct,
        **({"host_cause": cause.code, **cause.evidence} if cause else {}),
    )

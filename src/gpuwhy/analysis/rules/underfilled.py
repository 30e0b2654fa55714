"""Kernels that leave most SMs empty."""

from collections.abc import Iterator

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import RuleInput, phase_mean, phase_means, working_phases
from gpuwhy.model.words import percent


def find(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.losing("underfilled", "underfilled")):
        return
    phases = [
        phase
        for phase in working_phases(group.gpus)
        if phase.means.get("sm_active_pct", 100) < th.UNDERFILLED_RATIO * (phase.activity_pct or 0)
    ]
    activity_pct, sm_active_pct = phase_mean(phases) or 0, phase_mean(phases, "sm_active_pct") or 0
    yield group.finding(
        "underfilled",
        group.severity("underfilled"),
        f"Kernels left most SMs empty, which cost {group.cost('underfilled')}: utilization read "
        f"{percent(activity_pct / 100)}, but SMs were {percent(sm_active_pct / 100)} active.",
        "Give each kernel more work: a larger batch, fused operators (torch.compile) or several streams. "
        "If the model is simply small, use a smaller GPU, or share this one with MPS or MIG.",
        wasted="underfilled",
        activity_pct=activity_pct,
        **phase_means(phases, "sm_active_pct", "sm_occupancy_pct"),
    )

"""Kernels that leave most SMs empty."""

from collections.abc import Iterator

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import Group, copying_bytes_s, phase_mean, phase_means, working_phases
from gpuwhy.analysis.rule import Rule, RuleInput, activity, any_of
from gpuwhy.model.fields import PIPE_FIELDS
from gpuwhy.model.words import percent

_ADVICE = (
    "Give each kernel more work: a larger batch, fused operators (torch.compile) or several streams. "
    "If the model is simply small, use a smaller GPU, or share this one with MPS or MIG."
)
_IF_STUCK = " If the job makes no progress, a kernel spins: `py-spy dump --pid PID` shows where."


def find(run: RuleInput) -> Iterator[Finding]:
    # Copies count as utilization but use no SM, so they read like small kernels.
    losing = run.losing("underfilled", "underfilled").gpus
    if not (group := Group(tuple(gpu for gpu in losing if gpu.bottleneck != "starved" or not copying_bytes_s(gpu)))):
        return
    phases = [
        phase
        for phase in working_phases(group.gpus)
        if phase.means.get("sm_active_pct", 100) < th.UNDERFILLED_RATIO * (phase.activity_pct or 0)
    ]
    activity_pct, sm_active_pct = phase_mean(phases) or 0, phase_mean(phases, "sm_active_pct") or 0
    pipe_pct = max(mean or 0 for mean in phase_means(phases, *PIPE_FIELDS).values())
    yield group.finding(
        "underfilled",
        group.severity("underfilled"),
        f"Kernels left most SMs empty, which cost {group.cost('underfilled')}: utilization read "
        f"{percent(activity_pct / 100)}, but SMs were {percent(sm_active_pct / 100)} active.",
        _ADVICE + _IF_STUCK * (pipe_pct < th.PIPE_STIRS_PCT and activity_pct >= th.SPIN_ACTIVITY_PCT),
        wasted="underfilled",
        activity_pct=activity_pct,
        **phase_means(phases, "sm_active_pct", "sm_occupancy_pct"),
    )


def find_in_trace(run: RuleInput) -> Iterator[Finding]:
    if group := run.losing("underfilled", "underfilled"):
        summary = f"Kernels too small to fill the GPU (fewer blocks than SMs) cost {group.cost('underfilled')}."
        # SM activity over the whole run is better evidence than the size of grids.
        is_measured = all("sm_active_pct" in run.sampled.get(gpu.label, gpu).series for gpu in group.gpus)
        severity = "info" if is_measured else group.severity("underfilled")
        yield group.finding("underfilled", severity, summary, _ADVICE, wasted="underfilled")


_NO_SMS = "SM activity is not logged beside utilization. Record DCGM fields 1001 and 1002."
_NEEDS = (
    activity,
    any_of("sm_active_pct", otherwise=_NO_SMS),
    any_of("gpu_util_pct", "gr_active_pct", otherwise=_NO_SMS),
)
RULE = Rule(("underfilled",), find, _NEEDS, find_in_trace)

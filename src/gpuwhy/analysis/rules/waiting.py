"""A kernel that spins: full utilization with no work done."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import RuleInput, longest, phase_mean, phase_means
from gpuwhy.analysis.rules._peers import absentees, ends_in_a_hang, holds_memory


def find(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.losing("waiting", "waiting")):
        return
    phases = group.phases("waiting")
    reason = f": {longest(phases).reason}" if phases else ", in short spells"
    is_hung = any(map(ends_in_a_hang, group.gpus))
    ending = " It was still so when the log ended, as in a hang." if is_hung else ""
    holds_up_others = len(group.gpus) > 1 or any(holds_memory(one.gpu) for one in absentees(run.gpus))
    yield group.finding(
        "waiting",
        "critical" if is_hung and holds_up_others else group.severity("waiting"),
        (
            f"A kernel ran without doing work for {group.cost('waiting')}{reason}. The scores count this as full "
            f"use.{ending}"
        ),
        "In a multi-GPU job this is a collective waiting for its slowest rank, which may be on another host: compare "
        "the ranks' stacks (`py-spy dump --pid PID`). Otherwise look for a kernel that polls, prints or is too small.",
        wasted="waiting",
        share_of_run=group.budget_s.waiting / group.run_s,
        activity_pct=phase_mean(phases),
        **phase_means(phases, "mem_util_pct", "dram_active_pct", "power_w"),
    )

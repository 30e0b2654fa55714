"""A kernel that spins: full utilization with no work done."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import longest, phase_mean, phase_means
from gpuwhy.analysis.rule import Rule, RuleInput, activity
from gpuwhy.analysis.rules._peers import absentees, ends_in_a_hang, holds_memory, spin_is_visible


def find(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.losing("waiting", "waiting")):
        return
    phases = group.phases("waiting")
    reason = f": {longest(phases).reason}" if phases else ", in short spells"
    verb = "seems to have run" if all(gpu.confidence == "low" for gpu in group.gpus) else "ran"
    is_hung = any(map(ends_in_a_hang, group.gpus))
    ending = " It was still so when the log ended, as in a hang." if is_hung else ""
    holds_up_others = len(group.gpus) > 1 or any(holds_memory(one.gpu) for one in absentees(run.gpus))
    is_for_a_straggler = any(one.is_in_job for one in absentees(run.gpus))  # whose finding counts the loss
    yield group.finding(
        "waiting",
        "critical" if is_hung and holds_up_others else group.severity("waiting"),
        (
            f"A kernel {verb} without doing work for {group.cost('waiting')}{reason}. Such a busy-wait reads as "
            f"full utilization.{ending}"
        ),
        "In a multi-GPU job this is a collective waiting for its slowest rank, which may be on another host: compare "
        "the ranks' stacks (`py-spy dump --pid PID`). Otherwise look for a kernel that polls, prints or is too small.",
        wasted=None if is_for_a_straggler else "waiting",
        share_of_run=group.share("waiting"),
        activity_pct=phase_mean(phases),
        **phase_means(phases, "mem_util_pct", "dram_active_pct", "power_w"),
    )


RULE = Rule(("waiting",), find, needs=(activity, spin_is_visible), needs_in_trace=(activity,))

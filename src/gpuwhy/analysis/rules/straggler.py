"""The GPU that the others wait for."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import Group, RuleInput, phase_mean, working_phases
from gpuwhy.analysis.rules._peers import Absentee, Laggard, SlowClock, absentees, ends_in_a_hang, laggards, slow_clocks
from gpuwhy.analysis.vocabulary import limiter_called
from gpuwhy.model.words import duration, figure, gpus_called, percent

_INSPECT = (
    "Inspect this rank's process: `py-spy dump --pid PID` shows whether it is in data loading, in a checkpoint or on "
    "another branch than its peers."
)
_IF_A_RANK = "If it is one of the job's ranks, `py-spy dump --pid PID` shows where its process is stuck."


def find(run: RuleInput) -> Iterator[Finding]:
    if absent := absentees(run.gpus):
        yield _absent(run, absent)
    elif lagging := laggards(run.gpus):
        yield _lagging(lagging)
    slow = slow_clocks(run.gpus)
    for kind in dict.fromkeys(one.limiter for one in slow):
        yield _held_down([one for one in slow if one.limiter == kind])


def _absent(run: RuleInput, found: list[Absentee]) -> Finding:
    group = Group(tuple(one.gpu for one in found))
    labels = {gpu.label for gpu in group.gpus}
    peers = run.where(lambda gpu: gpu.budget_s.waiting > 0 and gpu.label not in labels)
    overlap_s = max(one.overlap_s for one in found)
    evidence = {"overlap_s": overlap_s, "waiting_gpus": len(peers.gpus)}
    summary = (
        f"Had little or nothing to run{'' if group.is_snapshot else f' for {duration(overlap_s)}'} while "
        f"{gpus_called([gpu.label for gpu in peers.gpus])} spun, as ranks do in a collective that one has not joined."
    )
    if not any(one.is_in_job for one in found):
        summary += " The log cannot show whether the job uses it at all."
        return group.finding("straggler", "info", summary, _IF_A_RANK, **evidence)
    is_hung = any(map(ends_in_a_hang, peers.gpus))
    return group.finding(
        "straggler",
        "critical" if is_hung else "warning",
        summary,
        _INSPECT + " Set a collective timeout, and NCCL_DEBUG=INFO." * is_hung,
        lost_s=peers.budget_s.waiting + sum(one.overlap_s for one in found),
        **evidence,
    )


def _lagging(found: list[Laggard]) -> Finding:
    worst = min(found, key=lambda one: one.activity_pct)
    return Group(tuple(one.gpu for one in found)).finding(
        "straggler",
        "warning",
        f"Only {worst.activity_pct:.0f}% active beside {worst.peer_activity_pct:.0f}% on "
        f"{gpus_called([gpu.label for gpu in worst.peers])}. If they run one job, they spin in a collective, which "
        "reads as activity, until this rank arrives.",
        "Look at this rank's host side: its share of the data, its CPU affinity, and work that only it does, such as "
        "logging. Profiler traces of all ranks would settle it: `gpuwhy diagnose FOLDER`.",
        lost_s=sum(
            (one.peer_activity_pct - one.activity_pct) / 100 * Group((one.gpu, *one.peers)).run_s for one in found
        ),
        activity_pct=worst.activity_pct,
        peer_activity_pct=worst.peer_activity_pct,
    )


def _held_down(slow: list[SlowClock]) -> Finding:
    worst = min(slow, key=lambda one: one.clock_mhz / one.peer_clock_mhz)
    shortfall = 1 - worst.clock_mhz / worst.peer_clock_mhz
    peers = Group(worst.peers)
    lost_s = worst.share * shortfall * (peers.run_s + Group((worst.gpu,)).run_s)
    cause = limiter_called(worst.limiter, worst.gpu.limiters[worst.limiter]) if worst.limiter else "an unlogged cause"
    part = f" for {percent(worst.share)} of the run" if worst.share < 1 else ""
    phases = working_phases([worst.gpu])
    temp_c = phase_mean([phase for phase in phases if "thermal" in phase.limiters] or phases, "temp_c")
    peer_temp_c = phase_mean(working_phases(peers.gpus), "temp_c")
    heat = (
        f" ({temp_c:.0f} C against {peer_temp_c:.0f} C)"
        if worst.limiter == "thermal" and temp_c and peer_temp_c
        else ""
    )
    return Group(tuple(one.gpu for one in slow)).finding(
        "straggler",
        "warning",
        f"Held at {figure(worst.clock_mhz)} MHz by {cause}{heat}{part}, {percent(shortfall)} below its peers' "
        f"{figure(worst.peer_clock_mhz)} MHz. If they run one job, every step waits for it.",
        "Compare its cooling, power limit and clock settings with its peers' (nvidia-smi -q -d "
        "TEMPERATURE,POWER,CLOCK). Until it is fixed, leave it out of synchronous jobs.",
        lost_s=lost_s or None,
        clock_mhz=worst.clock_mhz,
        peer_clock_mhz=worst.peer_clock_mhz,
        temp_c=temp_c,
        peer_temp_c=peer_temp_c,
    )

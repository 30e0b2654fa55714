"""The GPU that the others wait for."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis, Severity
from gpuwhy.analysis.gpu_groups import Group, mean_of, phase_mean, working_phases
from gpuwhy.analysis.rule import NO_ACTIVITY, Rule, RuleInput, has_activity, logs
from gpuwhy.analysis.rules._peers import (
    Absentee,
    Laggard,
    SlowClock,
    absentees,
    ends_in_a_hang,
    laggards,
    slow_clocks,
    spin_is_visible,
    waited_for,
)
from gpuwhy.analysis.thresholds import STRAGGLER_WAIT_SHARE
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
        lost_s=peers.budget_s.waiting + sum(min(one.overlap_s, one.gpu.budget_s.idle) for one in found),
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
        lost_s=sum((one.peer_activity_pct - one.activity_pct) / 100 * Group(one.peers).work_s for one in found),
        activity_pct=worst.activity_pct,
        peer_activity_pct=worst.peer_activity_pct,
    )


def _held_down(slow: list[SlowClock]) -> Finding:
    worst = min(slow, key=lambda one: one.clock_mhz / one.peer_clock_mhz)
    shortfall = 1 - worst.clock_mhz / worst.peer_clock_mhz
    peers = Group(worst.peers)
    # A limiter's own finding counts what it cost the GPU that it held.
    is_counted = any(limiter.lost_s and not limiter.power_wall for limiter in worst.gpu.limiters.values())
    lost_s = worst.share * shortfall * (peers.work_s + (0 if is_counted else Group((worst.gpu,)).work_s))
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


def find_in_trace(run: RuleInput) -> Iterator[Finding]:
    if not (found := waited_for(run)):
        return
    gpu, peers, wait_s = found
    own = Group((gpu,))
    more_s = {
        "computing": (own.kernels[0].compute_ms - (mean_of(peer.compute_ms for peer in peers.kernels) or 0)) / 1e3,
        "in gaps": gpu.budget_s.starved - peers.budget_s.starved / len(peers.gpus),
        "on transfers": gpu.budget_s.transfer - peers.budget_s.transfer / len(peers.gpus),
    }
    where, extra_s = max(more_s.items(), key=lambda item: item[1])
    who = f"GPU {gpu.label}" if own.kernels[0].rank is None else f"Rank {own.kernels[0].rank}"
    summary = f"{who} joins collectives last, and the others spend {peers.time(wait_s)} longer in them."
    advice = "Look at its host: its data, its CPU affinity, and work that only this rank does."
    if where == "computing":
        advice = "Balance the work between ranks. If it is equal, record this GPU's clock with `gpuwhy run`."
    if extra_s > 0:
        summary += f" It spends {duration(extra_s)} more {where} than they do."
    lost_s = min(wait_s, peers.budget_s.waiting)  # waiting that compute hides costs nothing
    severity: Severity = "warning" if lost_s >= STRAGGLER_WAIT_SHARE * peers.work_s else "info"
    yield own.finding("straggler", severity, summary, advice, lost_s=lost_s, peer_wait_s=wait_s)


def _comparable(gpu: GpuDiagnosis, run: RuleInput) -> str | None:
    if len(run.every_gpu) == 1:
        return None
    if not gpu.is_sampled:
        is_tied = gpu.kernels and gpu.kernels.slowest is not None
        return None if is_tied else "the traces have no collectives that tie the ranks together."
    if not has_activity(gpu):
        return NO_ACTIVITY
    if gpu.bottleneck != "idle" and not logs(gpu, "sm_clock_mhz"):
        return "no clock is logged to set against its peers'. Record clocks.sm (DCGM field 100)."
    return spin_is_visible(gpu, run)


RULE = Rule(("straggler",), find, (_comparable,), find_in_trace, (_comparable,))

"""Compares GPUs with the others in their log: which are unused, and which hold the rest up."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import GpuDiagnosis
from gpuwhy.analysis.gpu_groups import Group, phase_mean, sampled_s, working_phases
from gpuwhy.analysis.rule import RuleInput, known_limit
from gpuwhy.analysis.samples.bottlenecks import spins
from gpuwhy.analysis.samples.indicators import indicators_of

_TIME_STEPS = 2000  # of the common time axis on which phases are compared


class Absentee(NamedTuple):
    """A GPU that is idle or starved while its peers spin."""

    gpu: GpuDiagnosis
    overlap_s: float
    is_in_job: bool  # False where it never worked and no memory is logged, so that it may be simply unused


class Laggard(NamedTuple):
    """A GPU with gaps among peers that read full, as ranks do that spin for part of each step."""

    gpu: GpuDiagnosis
    activity_pct: float
    peers: tuple[GpuDiagnosis, ...]
    peer_activity_pct: float


class SlowClock(NamedTuple):
    """A GPU that runs well below its peers' clock."""

    gpu: GpuDiagnosis
    limiter: str | None  # None where the log does not show the cause
    share: float  # of its run
    clock_mhz: float
    peers: tuple[GpuDiagnosis, ...]
    peer_clock_mhz: float


def absentees(gpus: Sequence[GpuDiagnosis]) -> list[Absentee]:
    waiting = [gpu for gpu in gpus if _waits(gpu)]
    if not waiting:
        return []
    times_s, step_s = np.linspace(0, max(gpu.phases[-1].end_s for gpu in gpus), _TIME_STEPS, False, retstep=True)

    def during(gpu: GpuDiagnosis, *bottlenecks: str) -> np.ndarray:
        at = np.searchsorted([phase.start_s for phase in gpu.phases], times_s, side="right") - 1
        is_one = np.array([phase.bottleneck in bottlenecks for phase in gpu.phases])[at]
        return np.asarray(is_one & (at >= 0) & (times_s < gpu.phases[-1].end_s))

    peers_wait = np.mean([during(gpu, "waiting") for gpu in waiting], axis=0) >= th.MOSTLY
    found = []
    for gpu in gpus:
        overlap = int((peers_wait & during(gpu, "idle", "starved")).sum())
        if overlap and overlap >= th.STRAGGLER_OVERLAP * peers_wait.sum() and _may_be_in_job(gpu):
            is_in_job = gpu.bottleneck != "idle" or "mem_used_mib" in gpu.means or len(waiting) > 1
            found.append(Absentee(gpu, overlap * float(step_s), is_in_job))
    # Where most GPUs are idle and nothing ties them to the job, it simply does not use them.
    return [one for one in found if len(found) <= len(waiting) or holds_memory(one.gpu)]


def slow_clocks(gpus: Sequence[GpuDiagnosis]) -> list[SlowClock]:
    by_model: dict[str | None, list[tuple[GpuDiagnosis, float]]] = defaultdict(list)
    for gpu in gpus:
        if clock_mhz := _working_clock_mhz(gpu):
            by_model[gpu.name].append((gpu, clock_mhz))
    return [slow for model in by_model.values() for gpu, _ in model if (slow := _slow_among(gpu, model))]


def laggards(gpus: Sequence[GpuDiagnosis]) -> list[Laggard]:
    """At most one for each host and model: several GPUs with gaps are more likely other jobs."""
    alike: dict[tuple[str | None, str | None], list[tuple[float, GpuDiagnosis]]] = defaultdict(list)
    for gpu in gpus:
        if (
            gpu.samples >= th.PAUSE_MIN_SAMPLES
            and gpu.duration_s >= th.PAUSE_MIN_S
            and (activity_pct := phase_mean(working_phases([gpu])))
        ):
            alike[gpu.host, gpu.name].append((activity_pct, gpu))
    found = []
    for members in (members for members in alike.values() if len(members) > 1):
        (own_pct, gpu), *others = sorted(members, key=lambda member: member[0])
        peer_pct, peers = others[0][0], tuple(peer for _, peer in members if peer is not gpu)
        stands_out = peer_pct >= th.SPIN_ACTIVITY_PCT and peer_pct - own_pct >= th.STRAGGLER_ACTIVITY_GAP_PCT
        if stands_out and _look_like_one_job(gpu, peers):
            found.append(Laggard(gpu, own_pct, peers, float(np.median([pct for pct, _ in others]))))
    return found


def unused(gpus: Sequence[GpuDiagnosis]) -> list[GpuDiagnosis]:
    """Idle beside working GPUs, and not waited for."""
    users = [gpu for gpu in gpus if gpu.bottleneck not in ("idle", "unknown")]
    clearly_used = any(gpu.budget_s.idle < th.MOSTLY * gpu.duration_s for gpu in users)
    waited_for = {one.gpu.label for one in absentees(gpus) if one.is_in_job}

    def is_unused(gpu: GpuDiagnosis) -> bool:
        barely_used = clearly_used and gpu.budget_s.idle >= th.UNUSED_IDLE_SHARE * gpu.duration_s
        return (gpu.bottleneck == "idle" or barely_used) and gpu.label not in waited_for

    return [gpu for gpu in gpus if users and is_unused(gpu)]


def spin_is_visible(gpu: GpuDiagnosis, run: RuleInput) -> str | None:
    if not gpu.scores:
        return known_limit(gpu, run)
    seen = indicators_of(gpu.series, gpu.hardware)
    works = np.fmax(np.fmax(seen.mem_util, seen.dram), seen.pipe) >= th.UNIT_QUIET_PCT
    doubtful = (seen.activity >= th.SPIN_ACTIVITY_PCT) & ~(works | (seen.power >= th.SPIN_POWER_PCT) | spins(seen))
    if doubtful.sum() < th.LOSS_WORTH_TELLING * max(seen.active().sum(), 1):
        return None
    if "sm_active_pct" in gpu.series and "dram_active_pct" in gpu.series:
        return "its kernels are so small that a spin would read the same. Give a kernel trace, or its peers' logs."
    return "a spin would look like work in this log. Record utilization.memory, power.draw and enforced.power.limit."


def waited_for(run: RuleInput) -> tuple[GpuDiagnosis, Group, float] | None:
    """In traces: the rank that joins collectives last, its peers, and how much longer they spend in them."""
    slowest = run.where(lambda gpu: gpu.kernels and gpu.kernels.slowest)
    peers = run.where(lambda gpu: gpu.kernels and not gpu.kernels.slowest)
    wait_s = sum(found.communication.peer_wait_ms or 0 for found in peers.kernels if found.communication) / 1e3
    return (slowest.gpus[0], peers, wait_s) if slowest and wait_s >= th.STRAGGLER_WAIT_SHARE * peers.work_s else None


def holds_memory(gpu: GpuDiagnosis) -> bool:
    return gpu.means.get("mem_used_mib", 0) >= th.MEMORY_HELD_MIB


def ends_in_a_hang(gpu: GpuDiagnosis) -> bool:
    return gpu.phases[-1].bottleneck == "waiting" and gpu.phases[-1].duration_s >= th.HANG_MIN_S


def _waits(gpu: GpuDiagnosis) -> bool:
    waited_s = sum(phase.duration_s for phase in gpu.phases if phase.bottleneck == "waiting")
    return waited_s >= min(th.HANG_MIN_S, th.LOSS_WORTH_TELLING * gpu.duration_s)


def _may_be_in_job(gpu: GpuDiagnosis) -> bool:
    return gpu.bottleneck != "idle" or "mem_used_mib" not in gpu.means or holds_memory(gpu)


def _working_clock_mhz(gpu: GpuDiagnosis) -> float | None:
    return phase_mean(working_phases([gpu]) if gpu.scores else gpu.phases, "sm_clock_mhz")


def _look_like_one_job(gpu: GpuDiagnosis, peers: Sequence[GpuDiagnosis]) -> bool:
    """They start and stop together, and hold about the same memory."""
    own, slack_s = working_phases([gpu]), th.LOSS_WORTH_TELLING * gpu.duration_s
    for theirs in (working_phases([peer]) for peer in peers):
        if max(abs(own[0].start_s - theirs[0].start_s), abs(own[-1].end_s - theirs[-1].end_s)) > slack_s:
            return False
    held_mib = [one.means.get("mem_used_mib", 0) for one in (gpu, *peers)]
    if not any(held_mib):
        return len(peers) >= th.ONE_JOB_MIN_PEERS
    return min(held_mib) >= max(th.MEMORY_HELD_MIB, th.ONE_JOB_MEMORY_RATIO * max(held_mib))


def _slow_among(gpu: GpuDiagnosis, model: list[tuple[GpuDiagnosis, float]]) -> SlowClock | None:
    others = [(peer, peer_mhz) for peer, peer_mhz in model if peer is not gpu]
    work = working_phases([gpu]) if gpu.scores else list(gpu.phases)
    kind = max(
        gpu.limiters, key=lambda kind: (not gpu.limiters[kind].power_wall, gpu.limiters[kind].share), default=None
    )
    slowed = work
    if kind is None:
        # Only under full load, and drawing less than its peers: otherwise it rests, or is at a limit of its own.
        is_loaded, power_w = (phase_mean(work) or 0) >= th.SPIN_ACTIVITY_PCT, gpu.means.get("power_w", np.inf)
        others = [(peer, mhz) for peer, mhz in others if is_loaded and peer.means.get("power_w", 0) > power_w]
    elif gpu.limiters[kind].power_wall:
        # There a low clock may only mean heavier work, so compare with peers that are at the wall too, or wait.
        others = [(peer, mhz) for peer, mhz in others if "power" in peer.limiters or _waits(peer)]
    else:
        slowed = [phase for phase in work if kind in phase.limiters] or work
    clock_mhz = phase_mean(slowed, "sm_clock_mhz")
    peer_mhz = float(np.median([mhz for _, mhz in others])) if others else 0
    if not clock_mhz or clock_mhz >= th.STRAGGLER_CLOCK_RATIO * peer_mhz:
        return None
    faster = tuple(peer for peer, mhz in others if clock_mhz < th.STRAGGLER_CLOCK_RATIO * mhz)
    return SlowClock(gpu, kind, sampled_s(gpu, slowed) / sampled_s(gpu, work), clock_mhz, faster, peer_mhz)

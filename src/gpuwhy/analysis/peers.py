"""Compares GPUs with the others in their log: which are unused, and which hold the rest up."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.case import phase_mean, working_phases
from gpuwhy.analysis.diagnosis import GpuDiagnosis

_TIME_STEPS = 2000  # of the common time axis on which phases are compared


@dataclass(frozen=True)
class Absentee:
    """A GPU that is idle or starved while its peers spin."""

    gpu: GpuDiagnosis
    overlap_s: float


@dataclass(frozen=True)
class SlowClock:
    """A GPU that a limiter holds well below its peers' clock."""

    gpu: GpuDiagnosis
    limiter: str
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
            found.append(Absentee(gpu, overlap * float(step_s)))
    # Where most GPUs are idle and nothing ties them to the job, it simply does not use them.
    return [one for one in found if len(found) <= len(waiting) or holds_memory(one.gpu)]


def slow_clocks(gpus: Sequence[GpuDiagnosis]) -> list[SlowClock]:
    by_model: dict[str | None, list[tuple[GpuDiagnosis, float]]] = defaultdict(list)
    for gpu in gpus:
        if clock_mhz := _working_clock_mhz(gpu):
            by_model[gpu.name].append((gpu, clock_mhz))
    return [
        slow
        for model in by_model.values()
        for gpu, clock_mhz in model
        if gpu.limiters and (slow := _slow_among(gpu, clock_mhz, model))
    ]


def unused(gpus: Sequence[GpuDiagnosis]) -> list[GpuDiagnosis]:
    """Idle beside working GPUs, and not waited for."""
    users = [gpu for gpu in gpus if gpu.bottleneck not in ("idle", "unknown")]
    clearly_used = any(gpu.budget_s.idle < th.MOSTLY * gpu.duration_s for gpu in users)
    waited_for = {one.gpu.label for one in absentees(gpus)}

    def is_unused(gpu: GpuDiagnosis) -> bool:
        barely_used = clearly_used and gpu.budget_s.idle >= th.UNUSED_IDLE_SHARE * gpu.duration_s
        return (gpu.bottleneck == "idle" or barely_used) and gpu.label not in waited_for

    return [gpu for gpu in gpus if users and is_unused(gpu)]


def holds_memory(gpu: GpuDiagnosis) -> bool:
    return gpu.means.get("mem_used_mib", 0) >= th.MEMORY_HELD_MIB


def _waits(gpu: GpuDiagnosis) -> bool:
    waited_s = sum(phase.duration_s for phase in gpu.phases if phase.bottleneck == "waiting")
    return waited_s >= min(th.HANG_MIN_S, th.LOSS_WORTH_TELLING * gpu.duration_s)


def _may_be_in_job(gpu: GpuDiagnosis) -> bool:
    return gpu.bottleneck != "idle" or "mem_used_mib" not in gpu.means or holds_memory(gpu)


def _working_clock_mhz(gpu: GpuDiagnosis) -> float | None:
    return phase_mean(working_phases([gpu]) if gpu.scores else gpu.phases, "sm_clock_mhz")


def _slow_among(gpu: GpuDiagnosis, clock_mhz: float, model: list[tuple[GpuDiagnosis, float]]) -> SlowClock | None:
    kind, limiter = max(gpu.limiters.items(), key=lambda item: (not item[1].power_wall, item[1].share))
    # At the power wall a low clock may only mean heavier work, so compare with peers that are at it too, or wait.
    peers = [
        (peer, peer_mhz)
        for peer, peer_mhz in model
        if peer is not gpu and (not limiter.power_wall or "power" in peer.limiters or _waits(peer))
    ]
    peer_mhz = median(mhz for _, mhz in peers) if peers else 0
    if clock_mhz >= th.STRAGGLER_CLOCK_RATIO * peer_mhz:
        return None
    faster = tuple(peer for peer, mhz in peers if clock_mhz < th.STRAGGLER_CLOCK_RATIO * mhz)
    return SlowClock(gpu, kind, clock_mhz, faster, peer_mhz)

"""The GPU that the others wait for."""

from collections.abc import Iterator

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.case import Case, Group, phase_mean, working_phases
from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.peers import SlowClock, absentees, slow_clocks
from gpuwhy.analysis.vocabulary import limiter_called
from gpuwhy.model.words import duration, figure, gpus_called, percent


def find(case: Case) -> Iterator[Finding]:
    yield from _absent(case)
    slow = slow_clocks(case.gpus)
    for kind in dict.fromkeys(one.limiter for one in slow):
        yield _held_down([one for one in slow if one.limiter == kind])


def _absent(case: Case) -> Iterator[Finding]:
    if not (found := absentees(case.gpus)):
        return
    group = Group(tuple(one.gpu for one in found))
    labels = {gpu.label for gpu in group.gpus}
    peers = case.where(lambda gpu: gpu.budget_s.waiting > 0 and gpu.label not in labels)
    overlap_s = max(one.overlap_s for one in found)
    # With no memory reading and no work of its own, nothing shows that the GPU belongs to the job.
    is_certain = all(gpu.bottleneck != "idle" or "mem_used_mib" in gpu.means for gpu in group.gpus)
    doubt = "" if is_certain else " The log cannot show whether the job uses it at all; if not, it is simply unused."
    yield group.finding(
        "straggler",
        "critical" if is_certain and overlap_s >= th.HANG_MIN_S else "warning",
        f"Had little or nothing to run for {duration(overlap_s)} while "
        f"{gpus_called([gpu.label for gpu in peers.gpus])} "
        f"spun, as ranks do in a collective that one has not joined.{doubt}",
        "Inspect this rank's process: `py-spy dump --pid PID` shows whether it is stuck in data loading, in a "
        "checkpoint or on another branch than its peers. Set a collective timeout, and NCCL_DEBUG=INFO.",
        lost_s=peers.budget_s.waiting + sum(one.overlap_s for one in found),
        overlap_s=overlap_s,
        waiting_gpus=len(peers.gpus),
    )


def _held_down(slow: list[SlowClock]) -> Finding:
    worst = min(slow, key=lambda one: one.clock_mhz / one.peer_clock_mhz)
    shortfall = 1 - worst.clock_mhz / worst.peer_clock_mhz
    peers = Group(worst.peers)
    lost_s = shortfall * (peers.run_s + Group((worst.gpu,)).run_s)
    cause = limiter_called(worst.limiter, worst.gpu.limiters[worst.limiter])
    temp_c = phase_mean(working_phases([worst.gpu]), "temp_c")
    peer_temp_c = phase_mean(working_phases(peers.gpus), "temp_c")
    heat = (
        f" ({temp_c:.0f} C against {peer_temp_c:.0f} C)"
        if worst.limiter == "thermal" and temp_c and peer_temp_c
        else ""
    )
    return Group(tuple(one.gpu for one in slow)).finding(
        "straggler",
        "warning",
        f"Held at {figure(worst.clock_mhz)} MHz by {cause}{heat}, {percent(shortfall)} below its peers' "
        f"{figure(worst.peer_clock_mhz)} MHz. If they run one job, every step waits for it.",
        "Compare its cooling, power limit and clock settings with its peers' (nvidia-smi -q -d "
        "TEMPERATURE,POWER,CLOCK). Until it is fixed, leave it out of synchronous jobs.",
        lost_s=lost_s or None,
        clock_mhz=worst.clock_mhz,
        peer_clock_mhz=worst.peer_clock_mhz,
        temp_c=temp_c,
        peer_temp_c=peer_temp_c,
    )

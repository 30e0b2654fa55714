"""The host launches a whole step at once, and the GPU starts each kernel sooner after the one before."""

import numpy as np

from gpuwhy.fixes.bounds import CHANGES, CODE
from gpuwhy.fixes.job import Job
from gpuwhy.fixes.kinds import Edit, Kind
from gpuwhy.fixes.stalls import other_work_ns, readings

_GAP_NS = 300  # between a graph's kernels: 140 to 330 on an H100
_HOST_NS_A_KERNEL = 130
_MOST_WAITS_A_STEP = 6  # a graph cannot hold one, but a few may lie around it


def apply(job: Job, _: float | None) -> Edit | str:
    host = job.program.host
    is_eager = job.stretches_of(job.where()) & (host.launches == 1) & (host.own_ns > 0)
    if is_eager.sum() < job.where().sum() / 2:
        return "most kernels are in a CUDA graph already, or have no launch"
    is_reading = readings(job)[1]
    replaying_ns = other_work_ns(job) + is_eager * _HOST_NS_A_KERNEL * job.stretch_runs
    own_ns = np.where(is_reading | (host.launches > 1), host.own_ns, replaying_ns)
    queues = job.program.queues
    in_graph = (is_eager & ~is_reading)[job.program.launched_in]
    gaps_ns = np.minimum(queues.after_stream_ns, np.where(in_graph, _GAP_NS * job.work["runs"].to_numpy(), np.inf))
    waits = host.waits.sum() / job.run.step_count
    return Edit(
        job.with_host(np.minimum(own_ns, host.own_ns))
        .with_gaps(gaps_ns)
        .in_doubt(in_graph & (job.duration_ns < 20 * _GAP_NS), 0.15),
        CHANGES["launches"],
        CODE["launches"],
        "Shapes must not change from step to step, and the graph keeps its memory.",
        is_advisable=waits <= _MOST_WAITS_A_STEP,
    )


FIX = Kind(apply, order=90, needs_gpu_model=False)

"""The GPU never waits for loading, logging, saving or other work on the host."""

import numpy as np

from gpuwhy.analysis.diagnosis import LineCause
from gpuwhy.fixes.bounds import CHANGES, CODE
from gpuwhy.fixes.job import Job
from gpuwhy.fixes.kinds import Edit, Kind
from gpuwhy.fixes.stalls import in_loader_ns, other_work_ns, readings
from gpuwhy.model.words import counted, duration

_LARGE_DOWNLOAD_BYTES = 5e7  # in a step: a checkpoint, not a few values
_MAY_SYNCHRONIZE: tuple[LineCause, ...] = ("synchronization", "io", "host_work")  # as in print(loss), or if loss > 9


def apply(job: Job, _: float | None) -> Edit | str:
    host, pauses_ns = job.program.host, other_work_ns(job)
    rows, stretches = readings(job)
    # A wait at the very end only closes the measurement.
    if not (pauses_ns.any() or host.after_batch_ns.any() or host.waits[:-1].any()):
        return "the host neither pauses nor waits for the GPU"
    after = job.without(rows).with_host(np.where(stretches, 0.0, host.own_ns - pauses_ns))
    after = after.with_program(after.program.without_waits())

    steps = job.run.step_count
    if host.after_batch_ns.any() or 2 * in_loader_ns(job).sum() > pauses_ns.sum() > 0:
        return Edit(after, CHANGES["loader"], causes=("loader",))
    if job.work.filter(rows, direction="device_to_host")["bytes"].sum() / steps > _LARGE_DOWNLOAD_BYTES:
        change = "Stop copying large tensors to the host in the step: save less often, or in the background"
        return Edit(after, change, causes=("checkpoint", *_MAY_SYNCHRONIZE))
    if pauses_ns.sum() > max(host.own_ns[stretches].sum(), (job.run.length_ns - after.run.length_ns) / 2):
        pause = duration(pauses_ns.sum() / steps / 1e9)
        change = f"Move the host's {pause} of other work out of each step: do it ahead, or in loader workers"
        return Edit(after, change, causes=("garbage_collection", *_MAY_SYNCHRONIZE))
    waits = counted(max(round(host.waits.sum() / steps), 1), "time")
    change = CHANGES["synchronization"].replace(":", f" {waits} a step:")
    return Edit(after, change, CODE["synchronization"], causes=_MAY_SYNCHRONIZE)


FIX = Kind(apply, order=0, needs_gpu_model=False)

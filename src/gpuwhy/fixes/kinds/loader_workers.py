"""More DataLoader workers, which are taken to have cores of their own."""

from dataclasses import replace

from gpuwhy.fixes.job import Job
from gpuwhy.fixes.kinds import Edit, Kind
from gpuwhy.fixes.stalls import in_loader_ns


def apply(job: Job, factor: float | None) -> Edit | str:
    """Where there are no workers, `factor` is how many there will be."""
    host, loading_ns = job.program.host, in_loader_ns(job)
    has_workers = bool(host.after_batch_ns.any())
    if not (has_workers or loading_ns.any()):
        return "the steps do not wait for a DataLoader"
    workers = replace(job.workers, count=(job.workers.count or None) if has_workers else 0)
    fed = job.with_host(host.own_ns - loading_ns)
    fed = fed.with_program(fed.program.with_loader_scaled(0))
    batches_ns = (host.after_batch_ns + loading_ns)[fed.run.stretches].sum()
    factor = factor or workers.factor_for(batches_ns / fed.run.length_ns)
    pace_ns = host.after_batch_ns
    if not has_workers:
        # The replay waits for a batch only in a stretch that launches nothing, such as the edge of a step.
        is_free = (host.launches == 0) & ~host.waits
        is_free[: fed.run.stretches.start] = is_free[fed.run.stretches.stop :] = False
        pace_ns = is_free * batches_ns / max(is_free.sum(), 1)
    return Edit(fed.with_batch_pace(pace_ns / factor), *workers.edit(factor), value=factor)


FIX = Kind(apply, order=95, value="how many times as many workers", needs_gpu_model=False)

"""Copies go straight over the link, not through the driver's own buffer, and an upload no longer holds the host."""

import numpy as np
import polars as pl

from gpuwhy.fixes.bounds import CODE
from gpuwhy.fixes.job import IS_LARGE, PAGEABLE, Job
from gpuwhy.fixes.kinds import Edit, Kind

_PCIE_3_GB_S = 13.0  # pinned, over 16 lanes. Each generation doubles it: an H100 on PCIe 5 reached 53.
_START_NS = 2000
_CAUTION = "Pinned memory cannot be swapped out."


def apply(job: Job, _: float | None) -> Edit | str:
    rows = job.where(PAGEABLE, IS_LARGE)
    if not rows.any():
        return "no large copy is from or to pageable memory"
    gb_s = _PCIE_3_GB_S * 2 ** ((job.device.pcie_gen if job.device else 4) - 3)
    pinned_ns = np.minimum(_START_NS + job.work["bytes"].fill_null(0).to_numpy() / gb_s, job.duration_ns)
    after = job.with_times(np.where(rows, pinned_ns, job.duration_ns))
    after = after.with_columns(rows, name=pl.col("name").str.replace("Pageable", "Pinned"))
    uploads = job.where(PAGEABLE, pl.col("direction") == "host_to_device")
    awaits = job.program.host.awaits
    after = after.with_program(after.program.without_waits((awaits >= 0) & uploads[awaits.clip(0)]))
    if job.duration_ns[rows & uploads].sum() >= job.duration_ns[rows & ~uploads].sum():
        return Edit(after, "Upload from pinned memory", CODE["copy"], _CAUTION)
    code = "buffer = torch.empty(shape, pin_memory=True)  # once\nbuffer.copy_(result)"
    return Edit(after, "Download into pinned memory", code, _CAUTION)


FIX = Kind(apply, order=5, needs_gpu_model=False, is_local=True)

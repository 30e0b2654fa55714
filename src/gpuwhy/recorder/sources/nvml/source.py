"""Writes one GPU's readings: a few quick ones at every poll, and the costly ones from another thread."""

from collections.abc import Callable
from typing import Any

import pynvml as nv

from gpuwhy.recorder.sources.job_processes import Job
from gpuwhy.recorder.sources.nvml import queries
from gpuwhy.recorder.sources.nvml.buffers import SampleBuffers
from gpuwhy.recorder.sources.nvml.devices import Device
from gpuwhy.recorder.sources.nvml.gpm import Gpm
from gpuwhy.recorder.sources.nvml.processes import ProcessList
from gpuwhy.recorder.sources.nvml.supported import Gauges, GpuLostError, ask
from gpuwhy.recorder.sources.nvml.xids import XidEvents
from gpuwhy.recorder.writer import Cell, Writer

MPS_SERVER = "nvidia-cuda-mps"  # stands in for its clients, which are listed themselves
NO_ATTRIBUTION = (
    "Attribution is unavailable: the driver's process ids cannot be matched to the job's, as inside a container "
    "(a PID namespace). The readings are the whole GPU's, whoever used it. Docker's --pid=host makes them match."
)


class GpuSource:
    def __init__(self, position: int, device: Device, writer: Writer, *, profiling: bool) -> None:
        self.position, self.device, self.lost = position, device, False
        self._writer = writer
        handle, instances = device.handle, device.instances
        self._gpm = Gpm.start(handle) if profiling and not instances else None
        self._instance_gpm = {i.id: gpm for i in instances if profiling and (gpm := Gpm.start(handle, i.id))}
        self._quick = Gauges(handle, queries.POLL)
        self._status = Gauges(handle, queries.STATUS if self._gpm else queries.STATUS | queries.PCIE_TRAFFIC)
        self._counters = Gauges(handle, queries.COUNTERS)
        self._instance_memory = {i.id: Gauges(i.handles[0], queries.MEMORY) for i in instances}
        self._buffers = SampleBuffers(handle)
        self._xids = XidEvents(handle)
        self._process_lists = [ProcessList(h) for h in [h for i in instances for h in i.handles] or [handle]]

    @property
    def has_gpm(self) -> bool:
        return bool(self._gpm or self._instance_gpm)

    def facts(self) -> dict[str, Any]:
        """This GPU's entry in the header."""
        device = self.device
        limits = Gauges(device.handle, queries.LIMITS)
        unsupported = [name for g in (self._quick, self._status, self._counters, limits) for name in g.unsupported]
        if not any(processes.supported for processes in self._process_lists):
            unsupported.append("processes")
        return {
            "index": device.index,
            "uuid": device.uuid,
            "name": device.name,
            "limits": {name: round(value, 3) for name, value in limits.read().items() if name != "mem_used_mib"},
            "instances": [{"id": i.id, "profile": i.profile, "uuids": i.uuids} for i in device.instances],
            "unsupported": list(dict.fromkeys(unsupported)),
        }

    def poll(self) -> None:
        self._unless_lost(lambda: self._add("poll", self._quick.read()))

    def poll_totals(self) -> None:
        """What has built up since the last call, and so must also be read at the very end."""
        for xid in self._xids.drain():  # of a lost GPU too, since they say why
            self._add("xid", {"xid": xid})
        self._unless_lost(self._add_totals)

    def poll_status(self, job: Job) -> None:
        self._unless_lost(lambda: self._add_status(job))

    def _unless_lost(self, poll: Callable[[], None]) -> None:
        if self.lost:
            return
        try:
            poll()
        except GpuLostError:
            if not self.lost:
                self.lost = True
                self._writer.note(
                    "gpu_lost",
                    f"GPU {self.device.index} was lost after {self._writer.now_s():.1f} s, and its readings end there. "
                    "Look for an Xid message in dmesg; the GPU needs a reset or the machine a reboot.",
                )

    def _add(self, table: str, readings: dict[str, float], **keys: Cell) -> None:
        if readings:
            self._writer.add(table, {"gpu": self.position, **keys, **readings})

    def _add_totals(self) -> None:
        self._add("counters", self._counters.read())
        if self._gpm:
            self._add("profile", self._gpm.read())
        for instance_id, gpm in self._instance_gpm.items():
            self._add("instance_profile", gpm.read(), instance=instance_id)
        for name, samples in self._buffers.drain().items():
            newest_s = samples[-1][0]
            ages_ms = " ".join([str(round((newest_s - unix_s) * 1e3)) for unix_s, _ in samples])
            values = " ".join([f"{value:.4g}" for _, value in samples])
            cells: dict[str, Cell] = {"gpu": self.position, "field": name, "ages_ms": ages_ms, "values": values}
            self._writer.add("buffer", cells, self._writer.time_of(newest_s))

    def _add_status(self, job: Job) -> None:
        self._add("status", self._status.read())
        for instance_id, memory in self._instance_memory.items():
            self._add("instance", memory.read(), instance=instance_id)
        now_s = self._writer.now_s()
        for processes in self._process_lists:
            rows = [{**vars(process), **vars(job.identify(process.pid))} for process in processes.read()]
            # A process in another MIG instance takes nothing from the job.
            if self.device.instances and all(row["in_job"] is False for row in rows):
                continue
            for row in rows:
                if not (row["name"] or "").startswith(MPS_SERVER):
                    self._writer.add("process", {"gpu": self.position, **row}, now_s)
        if job.has_foreign_ids:
            self._writer.note("attribution_unavailable", NO_ATTRIBUTION)


def driver_version() -> str | None:
    return ask(nv.nvmlSystemGetDriverVersion)

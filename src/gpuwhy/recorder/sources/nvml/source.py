"""Writes one GPU's readings: a few quick ones at every poll, and the costly ones from another thread."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml as nv

from gpuwhy.model.recording import READINGS_END, SLOW_INTERVAL_S
from gpuwhy.recorder.schedule import ClockSteps, monotonic_s_of
from gpuwhy.recorder.settings import Settings
from gpuwhy.recorder.sources.job_processes import Job
from gpuwhy.recorder.sources.nvml import queries
from gpuwhy.recorder.sources.nvml.devices import Device
from gpuwhy.recorder.sources.nvml.gpm import Gpm
from gpuwhy.recorder.sources.nvml.processes import ProcessList, latest_stamp_us
from gpuwhy.recorder.sources.nvml.queries import Handle, union_value
from gpuwhy.recorder.sources.nvml.supported import Gauges, GpuLostError, ask
from gpuwhy.recorder.writer import Cell, Writer

MPS_SERVER = "nvidia-cuda-mps"  # stands in for its clients, which are listed themselves
NO_ATTRIBUTION = (
    "Attribution is unavailable: the driver's process ids cannot be matched to the job's, as inside a container "
    "(a PID namespace). The readings are the whole GPU's, whoever used it. Docker's --pid=host makes them match."
)


_POWER_STEP_S, _UTILIZATION_STEP_S = 0.02, 0.2  # between the driver's own samples
# Clock samples are left out: nothing says that they are evenly spaced, so their mean might not be the clock's.
_BUFFERS = {
    "power_w": (nv.NVML_TOTAL_POWER_SAMPLES, 1e-3, _POWER_STEP_S),
    "gpu_util_pct": (nv.NVML_GPU_UTILIZATION_SAMPLES, 1.0, _UTILIZATION_STEP_S),
    "mem_util_pct": (nv.NVML_MEMORY_UTILIZATION_SAMPLES, 1.0, _UTILIZATION_STEP_S),
}


_IDLE_AFTER_S = 1.5 * SLOW_INTERVAL_S
MOST_AT_ONCE = 100  # a failing GPU can raise them without end


class GpuSource:
    def __init__(self, position: int, device: Device, writer: Writer, settings: Settings) -> None:
        self.position, self.device, self.lost = position, device, False
        self._writer = writer
        self._idle_since_s = time.monotonic()  # by the polls; infinite while they show a kernel
        handle, instances, profiling = device.handle, device.instances, settings.profiling
        self._gpm = Gpm.start(handle) if profiling and not instances else None
        self._instance_gpm = {i.id: gpm for i in instances if profiling and (gpm := Gpm.start(handle, i.id))}
        self._quick = Gauges(handle, queries.POLL)
        self._status = Gauges(handle, queries.STATUS)
        self._pcie = Gauges(handle, {} if self._gpm else queries.PCIE_TRAFFIC)
        self._counters = Gauges(handle, queries.counters(driver_version()))
        self._sees_all_work = (
            settings.interval_s <= _UTILIZATION_STEP_S and "gpu_util_pct" not in self._quick.unsupported
        )
        self._instance_memory = {i.id: Gauges(i.handles[0], queries.MEMORY) for i in instances}
        self._buffers = SampleBuffers(handle, settings.interval_s)
        self._xids = XidEvents(handle)
        self._process_lists = [ProcessList(h) for h in [h for i in instances for h in i.handles] or [handle]]

    @property
    def has_gpm(self) -> bool:
        return bool(self._gpm or self._instance_gpm)

    def facts(self) -> dict[str, Any]:
        """This GPU's entry in the header."""
        device = self.device
        limits = Gauges(device.handle, queries.LIMITS)
        every = (self._quick, self._status, self._pcie, self._counters, limits)
        unsupported = [name for gauges in every for name in gauges.unsupported]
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
        self._unless_lost(self._add_poll)

    def poll_totals(self) -> None:
        """What has built up since the last call, and so must also be read at the very end."""
        for xid in self._xids.drain():  # of a lost GPU too, since they say why
            self._add("xid", {"xid": xid})
        self._unless_lost(self._add_totals)

    def poll_status(self, job: Job, *, needs_pcie: bool) -> None:
        self._unless_lost(lambda: self._add_status(job, needs_pcie))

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
                    f"GPU {self.device.index} was lost after {self._writer.now_s():.1f} s, and {READINGS_END}. "
                    "Look for an Xid message in dmesg; the GPU needs a reset or the machine a reboot.",
                )

    def _add(self, table: str, readings: dict[str, float], **keys: Cell) -> None:
        if readings:
            self._writer.add(table, {"gpu": self.position, **keys, **readings})

    def _add_poll(self) -> None:
        readings = self._quick.read()
        self._idle_since_s = math.inf if readings.get("gpu_util_pct") else min(self._idle_since_s, time.monotonic())
        self._add("poll", readings)

    def _add_totals(self) -> None:
        self._add("counters", self._counters.read())
        if self._gpm:
            self._add("profile", self._gpm.read(self._idle_since_s))
        for instance_id, gpm in self._instance_gpm.items():
            self._add("instance_profile", gpm.read(), instance=instance_id)
        for name, samples in self._buffers.drain().items():
            newest_s = samples[-1][0]
            ages_ms = " ".join([str(round((newest_s - unix_s) * 1e3)) for unix_s, _ in samples])
            values = " ".join([f"{value:.4g}" for _, value in samples])
            cells: dict[str, Cell] = {"gpu": self.position, "field": name, "ages_ms": ages_ms, "values": values}
            self._writer.add("buffer", cells, self._writer.time_of(monotonic_s_of(newest_s)))

    def _add_status(self, job: Job, needs_pcie: bool) -> None:
        is_idle = self._sees_all_work and time.monotonic() - self._idle_since_s > _IDLE_AFTER_S
        lists = [processes.read(is_idle=is_idle) for processes in self._process_lists]
        may_copy = not is_idle or any(lists)
        self._add("status", self._status.read() | (self._pcie.read() if needs_pcie and may_copy else {}))
        for instance_id, memory in self._instance_memory.items():
            self._add("instance", memory.read(), instance=instance_id)
        now_s = self._writer.now_s()
        for processes in lists:
            rows = [{**vars(process), **vars(job.identify(process.pid))} for process in processes]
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


class SampleBuffers:
    """Only those that hold more than the polls see."""

    def __init__(self, handle: Handle, interval_s: float) -> None:
        self._handle = handle
        self._steps, now_us = ClockSteps(), int(time.time() * 1e6)
        self._seen_us = {
            name: now_us
            for name, (kind, _, step_s) in _BUFFERS.items()
            if step_s < interval_s and _exists(handle, kind)
        }

    def drain(self) -> dict[str, list[tuple[float, float]]]:
        """For each field, its samples since the last call as (Unix time, value)."""
        if self._steps.since_last_s():  # the stamps are then on two clocks
            self._seen_us = dict.fromkeys(self._seen_us, int(time.time() * 1e6))
        drained = {}
        for name, seen_us in self._seen_us.items():
            kind, scale, _ = _BUFFERS[name]
            value_type, samples = ask(nv.nvmlDeviceGetSamples, self._handle, kind, seen_us) or (0, ())
            stamped = sorted((sample.timeStamp, union_value(sample.sampleValue, value_type)) for sample in samples)
            if new := [(stamp_us, value) for stamp_us, value in stamped if seen_us < stamp_us <= latest_stamp_us()]:
                drained[name] = [(stamp_us / 1e6, value * scale) for stamp_us, value in new]
                self._seen_us[name] = new[-1][0]
        return drained


def _exists(handle: Handle, kind: int) -> bool:
    try:
        nv.nvmlDeviceGetSamples(handle, kind, 0)
    except nv.NVMLError as error:
        return bool(error.value == nv.NVML_ERROR_NOT_FOUND)  # only empty
    return True


class XidEvents:
    """Empty where the driver has no events, as under WSL."""

    def __init__(self, handle: Handle) -> None:
        self._events = None
        with suppress(nv.NVMLError):
            events = nv.nvmlEventSetCreate()
            nv.nvmlDeviceRegisterEvents(handle, nv.nvmlEventTypeXidCriticalError, events)
            self._events = events

    def drain(self) -> list[int]:
        """The different numbers since the last call."""
        xids: list[int] = []
        with suppress(nv.NVMLError):  # a timeout says that there are no more
            while self._events is not None and len(xids) < MOST_AT_ONCE:
                xids.append(nv.nvmlEventSetWait_v2(self._events, 0).eventData)
        return list(dict.fromkeys(xids))

"""The processes on a GPU, with their memory and, where the driver has it, their share of its time."""

import time
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pynvml as nv

from gpuwhy.recorder.schedule import ClockSteps
from gpuwhy.recorder.sources.nvml.queries import MIB, Handle
from gpuwhy.recorder.sources.nvml.supported import ask

# The clients of an MPS server are on a list of their own.
_LISTS = ("nvmlDeviceGetComputeRunningProcesses", "nvmlDeviceGetMPSComputeRunningProcesses")


@dataclass(frozen=True)
class GpuProcess:
    pid: int
    mem_used_mib: float | None
    gpu_util_pct: float | None


def latest_stamp_us() -> float:
    """A sample with a later stamp was taken before the system's clock was set back."""
    return (time.time() + 1) * 1e6


class ProcessList:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._lists = [function for name in _LISTS if (function := self._newest_version(name))]
        self._seen_us = int(time.time() * 1e6)
        self._steps = ClockSteps()
        self._has_utilization = True

    @property
    def supported(self) -> bool:
        return bool(self._lists)

    def read(self, *, is_idle: bool) -> list[GpuProcess]:
        """Asking who ran takes over a millisecond, and on an idle GPU nobody did."""
        memory_mib = {
            process.pid: None if process.usedGpuMemory is None else process.usedGpuMemory // MIB
            for function in self._lists
            for process in ask(function, self._handle) or ()
        }
        busy_pct = None if not self._has_utilization else {} if is_idle else self._utilization()
        # The driver lists only those that ran, so the rest were idle. Graphics programs show up only here.
        pids = {*memory_mib, *(pid for pid, share_pct in (busy_pct or {}).items() if share_pct)}
        return [
            GpuProcess(pid, memory_mib.get(pid), None if busy_pct is None else busy_pct.get(pid, 0))
            for pid in sorted(pids)
        ]

    def _newest_version(self, name: str) -> Any:
        """The unversioned wrappers refuse an old driver outright."""
        for version in ("_v3", "_v2"):
            function = getattr(nv, name + version, None)
            if function and ask(function, self._handle) is not None:
                return function
        return None

    def _utilization(self) -> dict[int, float] | None:
        if self._steps.since_last_s():  # set back, it would make every process look idle until it had caught up
            self._seen_us = int(time.time() * 1e6)
            return None
        try:
            samples = nv.nvmlDeviceGetProcessUtilization(self._handle, self._seen_us)
        except nv.NVMLError as error:
            if error.value in (nv.NVML_ERROR_NOT_FOUND, nv.NVML_SUCCESS):  # nvidia-ml-py raises on an empty success
                return {}
            absent = (nv.NVML_ERROR_NOT_SUPPORTED, nv.NVML_ERROR_FUNCTION_NOT_FOUND, nv.NVML_ERROR_NO_PERMISSION)
            self._has_utilization = error.value not in absent
            return None
        by_pid: dict[int, list[int]] = {}
        for sample in samples:
            if (
                sample.pid and sample.smUtil <= 100 and sample.timeStamp <= latest_stamp_us()
            ):  # others are blank or garbage
                by_pid.setdefault(sample.pid, []).append(sample.smUtil)
                self._seen_us = max(self._seen_us, sample.timeStamp)
        return {pid: fmean(shares_pct) for pid, shares_pct in by_pid.items()}

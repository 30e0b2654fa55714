"""The driver's own sample buffers, which hold what happened between two polls."""

import time

import pynvml as nv

from gpuwhy.recorder.sources.nvml.queries import Handle, union_value
from gpuwhy.recorder.sources.nvml.supported import ask

# Clock samples are left out: nothing says that they are evenly spaced, so their mean might not be the clock's.
_BUFFERS = {
    "power_w": (nv.NVML_TOTAL_POWER_SAMPLES, 1e-3),
    "gpu_util_pct": (nv.NVML_GPU_UTILIZATION_SAMPLES, 1.0),
    "mem_util_pct": (nv.NVML_MEMORY_UTILIZATION_SAMPLES, 1.0),
}


class SampleBuffers:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        now_us = int(time.time() * 1e6)
        self._seen_us = {name: now_us for name, (kind, _) in _BUFFERS.items() if _exists(handle, kind)}

    def drain(self) -> dict[str, list[tuple[float, float]]]:
        """For each field, its samples since the last call as (Unix time, value)."""
        drained = {}
        for name, seen_us in self._seen_us.items():
            kind, scale = _BUFFERS[name]
            value_type, samples = ask(nv.nvmlDeviceGetSamples, self._handle, kind, seen_us) or (0, ())
            stamped = sorted((sample.timeStamp, union_value(sample.sampleValue, value_type)) for sample in samples)
            if new := [(stamp_us / 1e6, value * scale) for stamp_us, value in stamped if stamp_us > seen_us]:
                drained[name], self._seen_us[name] = new, stamped[-1][0]
        return drained


def _exists(handle: Handle, kind: int) -> bool:
    try:
        nv.nvmlDeviceGetSamples(handle, kind, 0)
    except nv.NVMLError as error:
        return bool(error.value == nv.NVML_ERROR_NOT_FOUND)  # only empty
    return True

"""Profiling metrics straight from the driver, on Hopper and later."""

import math
import time

import pynvml as nv

from gpuwhy.model.recording import ENGINE_FIELDS, LINK_FIELDS
from gpuwhy.recorder.sources.nvml.queries import MIB, Handle
from gpuwhy.recorder.sources.nvml.supported import ask

SHORTEST_SPAN_S = 0.11  # the driver refreshes its counters every 100 ms
_SURE_SPAN_S = 0.5

_METRIC_IDS = {
    "gr_active_pct": nv.NVML_GPM_METRIC_GRAPHICS_UTIL,
    "sm_active_pct": nv.NVML_GPM_METRIC_SM_UTIL,
    "sm_occupancy_pct": nv.NVML_GPM_METRIC_SM_OCCUPANCY,
    "tensor_active_pct": nv.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
    "dram_active_pct": nv.NVML_GPM_METRIC_DRAM_BW_UTIL,
    "fp64_active_pct": nv.NVML_GPM_METRIC_FP64_UTIL,
    "fp32_active_pct": nv.NVML_GPM_METRIC_FP32_UTIL,
    "fp16_active_pct": nv.NVML_GPM_METRIC_FP16_UTIL,
    "pcie_tx_bytes_s": nv.NVML_GPM_METRIC_PCIE_TX_PER_SEC,
    "pcie_rx_bytes_s": nv.NVML_GPM_METRIC_PCIE_RX_PER_SEC,
    "nvlink_tx_bytes_s": nv.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC,
    "nvlink_rx_bytes_s": nv.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC,
}


class Gpm:
    """The metrics of a GPU or of one MIG instance, each a mean since the reading before."""

    def __init__(self, handle: Handle, instance_id: int | None) -> None:
        self._handle, self._instance_id = handle, instance_id
        self._fields = ENGINE_FIELDS + LINK_FIELDS if instance_id is None else ENGINE_FIELDS
        self._earlier, self._later = nv.nvmlGpmSampleAlloc(), nv.nvmlGpmSampleAlloc()
        self._sample_into(self._earlier)
        self._sampled_s = time.monotonic()

    @classmethod
    def start(cls, handle: Handle, instance_id: int | None = None) -> "Gpm | None":
        support = ask(nv.nvmlGpmQueryDeviceSupport, handle)
        return ask(cls, handle, instance_id) if support is not None and support.isSupportedDevice else None

    def read(self, idle_since_s: float = -math.inf) -> dict[str, float]:
        """A span that misses the refresh reads all zeros. Those count only for a long one with no work in it."""
        if time.monotonic() - self._sampled_s < SHORTEST_SPAN_S or ask(self._sample_into, self._later) is None:
            return {}
        began_s, self._sampled_s = self._sampled_s, time.monotonic()
        readings = self._metrics(self._fields)
        if readings is None and self._fields != ENGINE_FIELDS:
            # A GPU without NVLink may refuse the whole request for it.
            readings = self._metrics(ENGINE_FIELDS)
            self._fields = self._fields if readings is None else ENGINE_FIELDS
        self._earlier, self._later = self._later, self._earlier
        may_be_idle = idle_since_s <= began_s and self._sampled_s - began_s >= _SURE_SPAN_S
        return readings if readings and (may_be_idle or any(readings.values())) else {}

    def _sample_into(self, sample: Handle) -> Handle:
        if self._instance_id is None:
            return nv.nvmlGpmSampleGet(self._handle, sample)
        return nv.nvmlGpmMigSampleGet(self._handle, self._instance_id, sample)

    def _metrics(self, fields: tuple[str, ...]) -> dict[str, float] | None:
        request = nv.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = nv.NVML_GPM_METRICS_GET_VERSION, len(fields)
        request.sample1, request.sample2 = self._earlier, self._later
        metrics = request.metrics[: len(fields)]
        for metric, name in zip(metrics, fields, strict=True):
            metric.metricId = _METRIC_IDS[name]
        if ask(nv.nvmlGpmMetricsGet, request) is None:
            return None
        return {
            name: value * MIB if name in LINK_FIELDS else value
            for metric, name in zip(metrics, fields, strict=True)
            if metric.nvmlReturn == nv.NVML_SUCCESS and math.isfinite(value := metric.value)
        }

"""How to ask NVML for each field: the ways to try, best first, with the conversion to the field's unit."""

import re
from collections.abc import Callable
from typing import Any

import pynvml as nv

Handle = Any
Way = Callable[[Handle], tuple[float, ...]]
Queries = dict[tuple[str, ...], tuple[Way, ...]]

MIB = 2**20

# By number, since older releases of nvidia-ml-py lack some of the names.
_POWER_CAP_NS, _THERMAL_NS, _MEMORY_TEMP_C, _INSTANT_POWER_MW = 74, 75, 82, 186
_SLOWDOWN_MARGIN_C = 194
# The software thermal, hardware thermal and brake counters, by the first driver that numbers them so. Before 580.82,
# 269 to 271 are settings.
_EVENT_COUNTERS_NS = {(580, 82): (269, 270, 271), (575, 0): (251, 252, 253)}
_UNION_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by nvmlValueType_t


def union_value(union: Any, value_type: int) -> float:
    value: float = getattr(union, _UNION_MEMBERS[value_type])
    return value


def _call(function: str, *arguments: int, scale: float = 1) -> Way:
    """Looked up when called, so that a function this nvidia-ml-py lacks is only one more way that fails."""
    return lambda handle: (getattr(nv, function)(handle, *arguments) * scale,)


def _sum_of_fields(*field_ids: int, scale: float = 1) -> Way:
    def read(handle: Handle) -> tuple[float, ...]:
        total = 0.0
        for answer in nv.nvmlDeviceGetFieldValues(handle, field_ids):
            if answer.nvmlReturn != nv.NVML_SUCCESS:
                raise nv.NVMLError(answer.nvmlReturn)
            total += union_value(answer.value, answer.valueType)
        return (total * scale,)

    return read


def _utilization(handle: Handle) -> tuple[float, ...]:
    rates = nv.nvmlDeviceGetUtilizationRates(handle)
    return rates.gpu, rates.memory


def _memory(version: int | None) -> Way:
    def read(handle: Handle) -> tuple[float, ...]:
        memory = nv.nvmlDeviceGetMemoryInfo(handle, version)
        return memory.used // MIB, memory.total // MIB

    return read


def _violation(policy: int) -> Way:
    return lambda handle: (nv.nvmlDeviceGetViolationStatus(handle, policy).violationTime * 1e-9,)


def _video(function: str) -> Way:
    return lambda handle: (getattr(nv, function)(handle)[0],)


def _ecc(error_type: int) -> Way:
    return _call("nvmlDeviceGetTotalEccErrors", error_type, nv.NVML_VOLATILE_ECC)


def _slowdown_from_margins(handle: Handle) -> tuple[float, ...]:
    """From Ada on, thresholds are given as margins to one reference temperature."""
    reference_c = nv.nvmlDeviceGetTemperatureV(handle, nv.NVML_TEMPERATURE_GPU) + nv.nvmlDeviceGetMarginTemperature(
        handle
    )
    return (reference_c - _sum_of_fields(_SLOWDOWN_MARGIN_C)(handle)[0],)


def counters(driver: str | None) -> Queries:
    version = tuple(map(int, re.findall(r"\d+", driver or "")))
    ids = next((ids for first, ids in _EVENT_COUNTERS_NS.items() if version >= first), ())
    thermal, brake = ((_sum_of_fields(*own, scale=1e-9),) if own else () for own in (ids[:2], ids[2:]))
    older_thermal = _sum_of_fields(_THERMAL_NS, scale=1e-9), _violation(nv.NVML_PERF_POLICY_THERMAL)
    return {
        ("energy_total_j",): (_call("nvmlDeviceGetTotalEnergyConsumption", scale=1e-3),),
        ("power_violation_s",): (_sum_of_fields(_POWER_CAP_NS, scale=1e-9), _violation(nv.NVML_PERF_POLICY_POWER)),
        ("thermal_violation_s",): (*thermal, *older_thermal),
        ("power_brake_s",): brake,
        ("ecc_corrected",): (_ecc(nv.NVML_MEMORY_ERROR_TYPE_CORRECTED),),
        ("ecc_uncorrected",): (_ecc(nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),),
    }


POLL: Queries = {
    ("gpu_util_pct", "mem_util_pct"): (_utilization,),
    ("sm_clock_mhz",): (_call("nvmlDeviceGetClockInfo", nv.NVML_CLOCK_SM),),
    # The plain call gives a mean over one second on most GPUs since Ampere.
    ("power_w",): (_sum_of_fields(_INSTANT_POWER_MW, scale=1e-3), _call("nvmlDeviceGetPowerUsage", scale=1e-3)),
    ("clock_events",): (
        _call("nvmlDeviceGetCurrentClocksEventReasons"),
        _call("nvmlDeviceGetCurrentClocksThrottleReasons"),
    ),
}
# Version 1 counts the driver's own reservation as used.
MEMORY: Queries = {("mem_used_mib", "mem_total_mib"): (_memory(nv.nvmlMemory_v2), _memory(None))}
STATUS: Queries = {
    **MEMORY,
    ("mem_clock_mhz",): (_call("nvmlDeviceGetClockInfo", nv.NVML_CLOCK_MEM),),
    ("app_sm_clock_mhz",): (_call("nvmlDeviceGetApplicationsClock", nv.NVML_CLOCK_GRAPHICS),),
    ("power_limit_w",): (
        _call("nvmlDeviceGetEnforcedPowerLimit", scale=1e-3),
        _call("nvmlDeviceGetPowerManagementLimit", scale=1e-3),
    ),
    ("temp_c",): (
        _call("nvmlDeviceGetTemperatureV", nv.NVML_TEMPERATURE_GPU),
        _call("nvmlDeviceGetTemperature", nv.NVML_TEMPERATURE_GPU),
    ),
    ("mem_temp_c",): (_sum_of_fields(_MEMORY_TEMP_C),),
    ("temp_margin_c",): (_call("nvmlDeviceGetMarginTemperature"),),
    ("encoder_util_pct",): (_video("nvmlDeviceGetEncoderUtilization"),),
    ("decoder_util_pct",): (_video("nvmlDeviceGetDecoderUtilization"),),
    ("pcie_gen",): (_call("nvmlDeviceGetCurrPcieLinkGeneration"),),
    ("pcie_width",): (_call("nvmlDeviceGetCurrPcieLinkWidth"),),
}
# The driver measures each of these over 20 ms.
PCIE_TRAFFIC: Queries = {
    ("pcie_tx_bytes_s",): (_call("nvmlDeviceGetPcieThroughput", nv.NVML_PCIE_UTIL_TX_BYTES, scale=1000),),
    ("pcie_rx_bytes_s",): (_call("nvmlDeviceGetPcieThroughput", nv.NVML_PCIE_UTIL_RX_BYTES, scale=1000),),
}
LIMITS: Queries = {
    ("max_sm_clock_mhz",): (_call("nvmlDeviceGetMaxClockInfo", nv.NVML_CLOCK_SM),),
    ("max_mem_clock_mhz",): (_call("nvmlDeviceGetMaxClockInfo", nv.NVML_CLOCK_MEM),),
    ("power_limit_w",): STATUS["power_limit_w",],
    ("default_power_limit_w",): (_call("nvmlDeviceGetPowerManagementDefaultLimit", scale=1e-3),),
    ("slowdown_temp_c",): (
        _call("nvmlDeviceGetTemperatureThreshold", nv.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN),
        _slowdown_from_margins,
    ),
    **MEMORY,
}

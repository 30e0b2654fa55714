"""The field catalogue: every reading that Telemetry can hold, in the unit that its name gives."""

from collections.abc import Iterable
from enum import IntFlag
from typing import Literal, NamedTuple

# A gauge is averaged; a counter accumulates and is differenced; a state is a code or a bit mask.
Kind = Literal["gauge", "counter", "state"]


_DCGM_NAME_ID = 50


class Field(NamedTuple):
    name: str
    meaning: str
    dcgm_id: int | None = None
    smi_query: str | None = None
    kind: Kind = "gauge"

    @property
    def unit(self) -> str | None:
        """The unit that ends the name; None for counts and codes."""
        return next((unit for unit in _RANGE_OF_UNIT if self.name.endswith(f"_{unit}")), None)

    @property
    def valid_range(self) -> tuple[float, float]:
        """What a GPU can really report. Every "no value" marker of DCGM and NVML lies outside it."""
        return _RANGE_OF_FIELD.get(self.name) or _RANGE_OF_UNIT[self.unit or ""]


_RANGE_OF_UNIT = {
    "pct": (0, 100),
    "w": (0, 5000),
    "j": (0, 1e13),  # 1.4 kW for two centuries; the int64 marker, as mJ, is 9e15
    "mhz": (0, 30_000),
    "c": (-60, 150),
    "mib": (0, 4 * 2**20),
    "bytes_s": (0, 2e13),  # ten times NVLink 5; the double marker is 1.4e14
    "s": (0, 3e9),  # a century; the int64 marker, as ns, is 9e9
}
_RANGE_OF_FIELD = {
    "clock_events": (0, 0xFFFF),
    "pcie_gen": (1, 10),
    "pcie_width": (1, 32),
    "xid": (0, 1000),
    "ecc_corrected": (0, 2e9),
    "ecc_uncorrected": (0, 2e9),
}

_CATALOGUE = (
    Field("gpu_util_pct", "time in which any kernel ran", 203, "utilization.gpu"),
    Field("mem_util_pct", "time in which device memory was read or written", 204, "utilization.memory"),
    Field("gr_active_pct", "time in which the compute or graphics engine was busy", 1001),
    Field("sm_active_pct", "time in which an SM held a warp, averaged over SMs", 1002),
    Field("sm_occupancy_pct", "resident warps, of the most that fit", 1003),
    Field("tensor_active_pct", "cycles with a tensor pipe busy", 1004),
    Field("dram_active_pct", "cycles with the memory interface in use", 1005),
    Field("fp64_active_pct", "cycles with the FP64 pipe busy", 1006),
    Field("fp32_active_pct", "cycles with the FP32 pipe busy", 1007),
    Field("fp16_active_pct", "cycles with the FP16 pipe busy", 1008),
    Field("encoder_util_pct", "time in which the video encoder was busy", 206, "utilization.encoder"),
    Field("decoder_util_pct", "time in which the video decoder was busy", 207, "utilization.decoder"),
    Field("power_w", "board power", 155, "power.draw"),
    Field("power_limit_w", "the power limit in force", 164, "enforced.power.limit"),
    Field("default_power_limit_w", "the power limit as shipped", 163, "power.default_limit"),
    Field("energy_total_j", "energy since the driver was loaded", 156, kind="counter"),
    Field("sm_clock_mhz", "SM clock", 100, "clocks.sm"),
    Field("max_sm_clock_mhz", "highest supported SM clock", 113, "clocks.max.sm"),
    Field("app_sm_clock_mhz", "applications clock setting", 110, "clocks.applications.graphics"),
    Field("mem_clock_mhz", "memory clock", 101, "clocks.mem"),
    Field("max_mem_clock_mhz", "highest supported memory clock", 114, "clocks.max.memory"),
    Field("temp_c", "core temperature", 150, "temperature.gpu"),
    Field("mem_temp_c", "memory temperature", 140, "temperature.memory"),
    Field("temp_margin_c", "degrees left before thermal slowdown", 153, "temperature.gpu.tlimit"),
    Field("slowdown_temp_c", "core temperature at which the hardware slows down", 158),
    Field("mem_used_mib", "device memory in use", 252, "memory.used"),
    Field("mem_free_mib", "device memory free", 251, "memory.free"),
    Field("mem_total_mib", "device memory installed", 250, "memory.total"),
    # Every driver takes this query. Its newer name, clocks_event_reasons, fails the whole line before driver 535.
    Field("clock_events", "why the clock is held, as ClockEvent bits", 112, "clocks_throttle_reasons.active", "state"),
    Field("power_violation_s", "time held back by the power limit", 240, kind="counter"),
    Field("thermal_violation_s", "time held back by temperature", 241, kind="counter"),
    Field("power_brake_s", "time held back by the hardware power brake", 1424, kind="counter"),
    Field("power_violation_pct", "share of the interval held back by the power limit"),
    Field("thermal_violation_pct", "share of the interval held back by temperature"),
    Field("pcie_tx_bytes_s", "PCIe traffic from device to host", 1009),
    Field("pcie_rx_bytes_s", "PCIe traffic from host to device", 1010),
    Field("pcie_gen", "PCIe generation of the link now", 237, "pcie.link.gen.current"),
    Field("pcie_width", "PCIe lanes of the link now", 238, "pcie.link.width.current"),
    Field("nvlink_tx_bytes_s", "NVLink traffic sent", 1011),
    Field("nvlink_rx_bytes_s", "NVLink traffic received", 1012),
    Field("xid", "the last XID error's number; 0 for none", 230, kind="state"),
    Field("ecc_corrected", "single-bit ECC errors", 310, "ecc.errors.corrected.volatile.total", "counter"),
    Field("ecc_uncorrected", "double-bit ECC errors", 311, "ecc.errors.uncorrected.volatile.total", "counter"),
)

FIELDS: dict[str, Field] = {field.name: field for field in _CATALOGUE}

# What scores are taken from, best first.
ACTIVITY_FIELDS = ("gpu_util_pct", "gr_active_pct", "sm_active_pct")
PIPE_FIELDS = ("tensor_active_pct", "fp64_active_pct", "fp32_active_pct", "fp16_active_pct")
PROFILING_FIELDS = ("gr_active_pct", "sm_active_pct", "sm_occupancy_pct", "dram_active_pct", *PIPE_FIELDS)

# Under MIG these belong to an instance. Every other field is the board's, repeated for each instance.
INSTANCE_FIELDS = (
    *("gpu_util_pct", "mem_util_pct", "encoder_util_pct", "decoder_util_pct"),
    *PROFILING_FIELDS,
    *("mem_used_mib", "mem_free_mib", "mem_total_mib"),
)

# For dcgm-exporter's counters file. The exporter exits on a name that it does not know, so these are the ones that
# every 4.x takes. 3.x takes them too, but for those in the second table.
EXPORTER_NAMES = {
    "gpu_util_pct": "DCGM_FI_DEV_GPU_UTIL",
    "mem_util_pct": "DCGM_FI_DEV_MEM_COPY_UTIL",
    "mem_used_mib": "DCGM_FI_DEV_FB_USED",
    "power_w": "DCGM_FI_DEV_POWER_USAGE",
    "power_limit_w": "DCGM_FI_DEV_ENFORCED_POWER_LIMIT",
    "sm_clock_mhz": "DCGM_FI_DEV_SM_CLOCK",
    "max_sm_clock_mhz": "DCGM_FI_DEV_MAX_SM_CLOCK",
    "temp_c": "DCGM_FI_DEV_GPU_TEMP",
    "clock_events": "DCGM_FI_DEV_CLOCKS_EVENT_REASONS",
    "gr_active_pct": "DCGM_FI_PROF_GR_ENGINE_ACTIVE",
    "sm_active_pct": "DCGM_FI_PROF_SM_ACTIVE",
    "tensor_active_pct": "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE",
    "fp32_active_pct": "DCGM_FI_PROF_PIPE_FP32_ACTIVE",
    "fp64_active_pct": "DCGM_FI_PROF_PIPE_FP64_ACTIVE",
    "dram_active_pct": "DCGM_FI_PROF_DRAM_ACTIVE",
}
_EXPORTER_3_NAMES = {"clock_events": "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS"}

AMD_COMMANDS = {
    "amd-smi": "amd-smi monitor --power-usage --temperature --gfx --mem --vram-usage --csv --watch 1 > gpu.csv",
    "rocm-smi": "while sleep 1; do date -Is; rocm-smi --showuse --showmemuse --showpower --showmaxpower --showclocks "
    "--showtemp --json; done > gpu.json",
}


class ClockEvent(IntFlag):
    GPU_IDLE = 0x1
    APPLICATIONS_CLOCKS_SETTING = 0x2
    SW_POWER_CAP = 0x4
    HW_SLOWDOWN = 0x8
    SYNC_BOOST = 0x10
    SW_THERMAL_SLOWDOWN = 0x20
    HW_THERMAL_SLOWDOWN = 0x40
    HW_POWER_BRAKE_SLOWDOWN = 0x80
    DISPLAY_CLOCK_SETTING = 0x100


def smi_command(fields: Iterable[str], interval_ms: int = 1000) -> str:
    queries = ",".join(query for field in dict.fromkeys(fields) if (query := FIELDS[field].smi_query))
    return f"nvidia-smi --query-gpu=timestamp,index,name,{queries} --format=csv -lms {interval_ms} > gpu.csv"


def dcgm_command(fields: Iterable[str]) -> str:
    ids = ",".join(str(number) for field in dict.fromkeys(fields) if (number := FIELDS[field].dcgm_id))
    return f"dcgmi dmon -e {_DCGM_NAME_ID},{ids} > gpu.txt"


def exporter_name(field: str, quote: str = "") -> str:
    """As advice gives it, with the other spelling where the exporter's version decides."""
    name, older = f"{quote}{EXPORTER_NAMES[field]}{quote}", _EXPORTER_3_NAMES.get(field)
    return f"{name} (on dcgm-exporter 3.x, {quote}{older}{quote} instead)" if older else name

"""The words and cells that a fleet's text and HTML have in common."""

from collections.abc import Callable
from datetime import UTC, datetime

from gpuwhy.fleet.report.words import unit_of
from gpuwhy.fleet.result import FleetDiagnosis, SlowGpu, Usage
from gpuwhy.model.words import counted, figure, money

# In the order shown: each use's name, and what it means.
USES = {
    "working": ("working", "kernels ran"),
    "power_wall": ("power wall", "normal at the default power limit"),
    "transfer": ("transfer", "moving data"),
    "underfilled": ("underfilled", "SMs left empty"),
    "idle": ("idle", "allocated, nothing ran"),
    "starved": ("starved", "gaps between kernels"),
    "waiting": ("waiting", "a kernel spun"),
    "throttled": ("throttled", "at most, to a held clock"),
    "model_loaded": ("model loaded", "little or no traffic"),
    "unknown": ("unknown", "no activity reading"),
    "unallocated": ("unallocated", "no holder, no work"),
}


def shares_of(usage: Usage) -> dict[str, float]:
    """Each use that there was, as a share of all the hours."""
    return {use: hours / usage.gpu_hours for use in USES if (hours := usage.hours_of(use))}


def amount(value: float | None) -> str:
    """A figure for a column, in which a trace of something should not pass for a loss."""
    if value is None:
        return "-"
    return figure(value) if value >= 0.01 or not value else "<0.01"


def time_amounts(fleet: FleetDiagnosis) -> Callable[[float | None], str]:
    """`amount` for GPU-hours, in the fleet's unit."""
    per_hour = unit_of(fleet).per_hour
    return lambda gpu_hours: amount(gpu_hours and gpu_hours * per_hour)


def priced(value: float | None) -> str:
    return "" if value is None else money(value)


def moment(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s, UTC).strftime("%Y-%m-%d %H:%M")


def extent(fleet: FleetDiagnosis) -> str:
    size = f"{counted(fleet.gpu_count, 'GPU')} on {counted(fleet.host_count, 'host')}"
    if fleet.start_unix_s is None or fleet.end_unix_s is None:
        return size
    return f"{size}, {moment(fleet.start_unix_s)} to {moment(fleet.end_unix_s)} UTC"


def gpu_called(gpu: SlowGpu) -> str:
    return f"{gpu.host} GPU {gpu.id or gpu.uuid or 0}"

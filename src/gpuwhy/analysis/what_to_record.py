"""The line that would record what a log lacks, with the tool that its user already has."""

from gpuwhy.analysis.case import Case, Group
from gpuwhy.model.fields import FIELDS
from gpuwhy.model.logging_commands import dcgm_command, smi_command

PAIR = ("gpu_util_pct", "mem_util_pct")
CLOCK_CONTEXT = ("power_w", "power_limit_w", "sm_clock_mhz", "max_sm_clock_mhz", "temp_c", "clock_events")
PROFILE = ("sm_active_pct", "tensor_active_pct", "fp32_active_pct", "dram_active_pct")
_OTHER_VENDORS = ("amd", "rocm", "tegra")


def has_nvidia_tools(case: Case) -> bool:
    return not any(vendor in (case.telemetry.format or "").lower() for vendor in _OTHER_VENDORS)


def basic_command(case: Case) -> str | None:
    if not has_nvidia_tools(case):
        return None
    uses_dcgm = "dcgm" in (case.telemetry.format or "").lower()
    return (dcgm_command if uses_dcgm else smi_command)((*PAIR, *CLOCK_CONTEXT))


def profile_command(case: Case, *, fp64: bool = False) -> str | None:
    """FP64 is asked for only where it matters: a GPU without that counter rejects the whole line."""
    if not has_nvidia_tools(case):
        return None
    pipes = ("fp64_active_pct",) if fp64 else ()
    return dcgm_command((*PAIR, *PROFILE, *pipes, "power_w", "power_limit_w", "sm_clock_mhz", "clock_events"))


def profiling_caveat(group: Group) -> str:
    names = [gpu.name or "" for gpu in group.gpus]
    if all(("GeForce" in name and "RTX 50" not in name) or "P100" in name for name in names):
        return " This GPU has no DCGM profiling fields, so use a PyTorch profiler or Nsight Systems trace instead."
    return ""


def spelled_out(fields: list[str]) -> list[str]:
    """Fields by the names that users know them by."""
    return [FIELDS[field].smi_query or field.removesuffix("_pct") for field in fields]

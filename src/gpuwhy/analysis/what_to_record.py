"""How to record what a log lacks, with the tools that its user has."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gpuwhy.analysis.diagnosis import GpuDiagnosis
from gpuwhy.analysis.gpu_groups import Group
from gpuwhy.analysis.rule import RuleInput
from gpuwhy.model.fields import AMD_COMMANDS, dcgm_command, exporter_name, smi_command
from gpuwhy.model.words import listed

PAIR = ("gpu_util_pct", "mem_util_pct")
CLOCK_CONTEXT = ("power_w", "power_limit_w", "sm_clock_mhz", "max_sm_clock_mhz", "temp_c", "clock_events")
PROFILE = ("sm_active_pct", "tensor_active_pct", "fp32_active_pct", "dram_active_pct")
TAKE_A_TRACE = "a PyTorch profiler trace (`gpuwhy diagnose trace.json`)"
_FINE_INTERVAL_MS = 100

Tool = Literal[
    "nvidia-smi",
    "dcgmi",
    "exporter",
    "nvitop",
    "amd-smi",
    "rocm-smi",
    "jetson",
    "windows",
    "amd on windows",
    "simulator",
]
# By words in the format's name; the first that fits wins.
_TOOLS: dict[Tool, tuple[str, ...]] = {
    "simulator": ("prediction",),
    "amd-smi": ("amd", "radeontop"),
    "rocm-smi": ("rocm",),
    "nvitop": ("nvitop",),
    "jetson": ("tegra",),
    "windows": ("gpu-z", "hwinfo"),
    "exporter": ("exporter", "prometheus", "grafana"),
    "dcgmi": ("dcgm",),
}
_NVITOP_FIELDS = (*PAIR, "power_w", "temp_c")  # its collector has no clocks or limits
_AMD_NAMES = ("amd", "radeon", "instinct")
_PLAIN_NAMES = {
    "gpu_util_pct": "utilization",
    "mem_util_pct": "memory utilization",
    "power_w": "power",
    "power_limit_w": "the power limit",
    "sm_clock_mhz": "the clock",
    "max_sm_clock_mhz": "the top clock",
    "temp_c": "temperature",
    "clock_events": "the throttle reasons",
    "gr_active_pct": "engine activity",
    "sm_active_pct": "SM activity",
    "tensor_active_pct": "tensor-core activity",
    "fp32_active_pct": "FP32 activity",
    "fp64_active_pct": "FP64 activity",
    "dram_active_pct": "DRAM activity",
}


class Recipe(NamedTuple):
    """`step` is an imperative clause in lower case, and `command` the line that does it."""

    step: str
    command: str | None = None

    @property
    def sentence(self) -> str:
        return f"{self.step[0].upper()}{self.step[1:]}."


def is_profiled(gpu: GpuDiagnosis) -> bool:
    return all(field in gpu.series for field in PROFILE)


def tool_of(run: RuleInput) -> Tool:
    named = (run.telemetry.format or "").lower()
    tool: Tool = next((tool for tool, words in _TOOLS.items() if any(word in named for word in words)), "nvidia-smi")
    is_amd = all(any(word in (gpu.name or "").lower() for word in _AMD_NAMES) for gpu in run.gpus)
    if is_amd and tool not in (*AMD_COMMANDS, "simulator"):
        return "amd on windows" if tool == "windows" else "amd-smi"
    return tool


def has_nvidia_tools(run: RuleInput) -> bool:
    """Whether nvidia-smi, DCGM and gpuwhy's recorder can be expected to run where the log was made."""
    return tool_of(run) in ("nvidia-smi", "dcgmi", "exporter", "nvitop")


def can_be_recorded(run: RuleInput) -> bool:
    """Whether `gpuwhy run` would show more than this log does."""
    return has_nvidia_tools(run) and run.telemetry.host.is_empty()


def finer_recipe(run: RuleInput) -> Recipe:
    if tool_of(run) == "jetson":
        return Recipe("record at 100 ms", f"tegrastats --interval {_FINE_INTERVAL_MS} > gpu.log")
    if line := AMD_COMMANDS.get(tool_of(run)):
        return Recipe("record a minute or more, once a second", line)
    if tool_of(run) == "nvitop":
        return Recipe("collect once a second for a minute or more, as with nvitop's collect_in_background(interval=1)")
    if has_nvidia_tools(run) and any(gpu.instances for gpu in run.gpus):
        return Recipe("record a minute or more", profile_recipe(run, Group(run.gpus)).command)
    where = " on the node" if tool_of(run) == "exporter" else ""
    return Recipe(f"record a minute or more at 100 ms{where}", _smi_line() if has_nvidia_tools(run) else None)


def basic_recipe(run: RuleInput, missing: Sequence[str]) -> Recipe:
    """For fields of PAIR and CLOCK_CONTEXT."""
    tool = tool_of(run)
    offered = [field for field in missing if field not in ("max_sm_clock_mhz", "clock_events")]
    if tool in AMD_COMMANDS and offered:
        return Recipe(f"record {_called(offered)}", AMD_COMMANDS[tool])
    if tool == "nvitop" and set(missing) <= {*_NVITOP_FIELDS}:
        return Recipe(f"record {_called(missing)} with nvitop's ResourceMetricCollector, and keep all its GPU columns")
    if not has_nvidia_tools(run):
        return Recipe(f"record {_called(missing)} if the logger offers that, or take {TAKE_A_TRACE}")
    if tool == "exporter":
        return _exporter_recipe(missing, _smi_line())
    return Recipe(
        f"record {_called(missing)}", dcgm_command((*PAIR, *CLOCK_CONTEXT)) if tool == "dcgmi" else _smi_line()
    )


def profile_recipe(run: RuleInput, group: Group, *, fp64: bool = False) -> Recipe:
    """FP64 is asked for only where it matters: a GPU without that counter rejects the whole line."""
    if not has_nvidia_tools(run) or not any(_has_profiling(gpu.name or "") for gpu in group.gpus):
        return Recipe(f"take {TAKE_A_TRACE}")
    has_no_pair = any(gpu.instances or gpu.series.basis == "gr_active_pct" for gpu in group.gpus)  # as under MIG
    profile = (*PROFILE, *(("fp64_active_pct",) if fp64 else ()))
    activity = ("gr_active_pct",) if has_no_pair else PAIR
    line = dcgm_command((*activity, *profile, "power_w", "power_limit_w", "sm_clock_mhz", "clock_events"))
    missing = [field for field in profile if any(field not in gpu.series for gpu in group.gpus)] or [*profile]
    if tool_of(run) == "exporter":
        return _exporter_recipe(missing, line)
    wanted = "DCGM's profiling fields" if len(missing) == len(profile) else _called(missing)
    return Recipe(f"record {wanted}", line)


def _has_profiling(name: str) -> bool:
    return not (("GeForce" in name and "RTX 50" not in name) or "P100" in name)


def _exporter_recipe(missing: Sequence[str], line: str) -> Recipe:
    names = listed([exporter_name(field) for field in missing], len(missing))
    return Recipe(f"have dcgm-exporter export {names}, or record on the node", line)


def _smi_line() -> str:
    """One line serves every finding, so that it is printed once."""
    return smi_command((*PAIR, *CLOCK_CONTEXT), _FINE_INTERVAL_MS)


def _called(fields: Sequence[str]) -> str:
    return listed([_PLAIN_NAMES[field] for field in fields])

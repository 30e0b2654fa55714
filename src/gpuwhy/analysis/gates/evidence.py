"""What a log must hold before the absence of a code means anything."""

from collections.abc import Callable

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Diagnosis, GpuDiagnosis
from gpuwhy.analysis.samples.bottlenecks import spins
from gpuwhy.analysis.samples.indicators import indicators_of
from gpuwhy.analysis.samples.limiters import loaded_samples

NO_ACTIVITY = "activity is not logged for most of the time. Record utilization.gpu, or DCGM field 203 or 1001."
TRACE_CODES = (
    "held_back",
    "launch_bound",
    "host_waiting",
    "synchronization",
    "kernel_overhead",
    "exposed_communication",
)

_ALWAYS_KNOWN = ("unknown", "missing_fields")
_ONLY_IN_LOGS = ("bursty", "coarse_sampling", "idle", "shared_gpu", "unexplained_clock", "unused_gpu")
_REASONS = "clocks_event_reasons.active (DCGM field 112)"
# For each limiter: what reports it, and what it can be inferred from beside the clock.
_LIMITER_FIELDS = {
    "power": (("power_violation_s", "power_violation_pct"), "power_w"),
    "thermal": (("thermal_violation_s", "thermal_violation_pct"), "temp_c"),
    "hw_slowdown": (("power_brake_s",), None),
    "clock_setting": ((), "sm_clock_mhz"),
}


def what_is_lacking(code: str, gpu: GpuDiagnosis, diagnosis: Diagnosis) -> str | None:
    """Why `code` could have gone unseen on this GPU, and what to record; None if it could not."""
    if code in _ALWAYS_KNOWN:
        return None
    if code in TRACE_CODES:
        return _lacks_launches(code, gpu)
    if gpu.kernels and code in _ONLY_IN_LOGS:
        return "a kernel trace does not show this. Record the job with `gpuwhy run`."
    if code in _LIMITER_FIELDS:
        return _lacks_for_limiter(code, gpu)
    if code == "straggler":
        return _lacks_for_straggler(gpu) if len(diagnosis.gpus) > 1 else None
    if code == "shared_gpu":
        is_listed = len(diagnosis.telemetry.processes) or len(diagnosis.telemetry.owners)
        return None if is_listed else "no processes or pods are listed. Record the job with `gpuwhy run`."
    if code in _ON_THE_BOARD:
        return _ON_THE_BOARD[code](gpu)
    if not (has_activity(gpu) or any(instance.scores for instance in gpu.instances)):
        return NO_ACTIVITY
    return _ON_THE_WORK[code](gpu) if code in _ON_THE_WORK and gpu.bottleneck != "idle" else None


def has_activity(gpu: GpuDiagnosis) -> bool:
    """For most of the log: a few readings say little of the rest."""
    return gpu.scores is not None and gpu.budget_s.unknown <= th.MOSTLY * gpu.duration_s


def _has(gpu: GpuDiagnosis, *fields: str) -> bool:
    """Any of them, on the GPU or on its MIG instances."""
    return any(field in gpu.series or any(field in part.means for part in gpu.instances) for field in fields)


def _lacks_launches(code: str, gpu: GpuDiagnosis) -> str | None:
    if not gpu.kernels:
        return "only a kernel trace shows this. Give one from the PyTorch profiler or Nsight Systems."
    if code != "exposed_communication" and gpu.kernels.gaps_ms.unknown >= th.LOSS_WORTH_TELLING * gpu.kernels.span_ms:
        return "the trace has gaps but no launches. Trace the CPU too."
    return None


def _lacks_for_limiter(kind: str, gpu: GpuDiagnosis) -> str | None:
    reporters, sign = _LIMITER_FIELDS[kind]
    if _has(gpu, "clock_events", *reporters) or (gpu.bottleneck == "idle" and kind != "hw_slowdown"):
        return None
    if not _has(gpu, "sm_clock_mhz"):
        return f"neither the clock nor its reasons are logged. Record clocks.sm and {_REASONS}."
    if not (boost_mhz := gpu.hardware.boost_clock_mhz):
        return f"the clock that it should reach is unknown. Give --device, or record {_REASONS}."
    series = gpu.series
    loaded = loaded_samples(series, indicators_of(series, gpu.hardware))
    is_low = series["sm_clock_mhz"][loaded] < th.CLOCK_DOWN_RATIO * boost_mhz
    is_inferable = sign and _has(gpu, sign) and (kind != "power" or gpu.power_limit_w)
    if is_inferable or (loaded.any() and is_low.mean() < th.LIMITER_MIN_SHARE):
        return None
    return f"the clock was low, and the log cannot rule this cause out. Record {_REASONS}."


def _lacks_for_power_limit(gpu: GpuDiagnosis) -> str | None:
    """A limit that is neither logged nor given is taken to be the default."""
    hardware = gpu.hardware
    is_known = _has(gpu, "power_limit_w") or gpu.power_limit_w != hardware.default_power_limit_w
    if "power" in gpu.limiters and not (is_known and hardware.default_power_limit_w):
        return "a power limit held, which may or may not be the default. Record enforced.power.limit."
    return _lacks_for_limiter("power", gpu)


def _lacks_for_straggler(gpu: GpuDiagnosis) -> str | None:
    if gpu.kernels:
        return (
            None if gpu.kernels.slowest is not None else "the traces have no collectives that tie the ranks together."
        )
    if not has_activity(gpu):
        return NO_ACTIVITY
    if gpu.bottleneck != "idle" and not _has(gpu, "sm_clock_mhz"):
        return "no clock is logged to set against its peers'. Record clocks.sm (DCGM field 100)."
    return _lacks_for_waiting(gpu)


def _lacks_for_waiting(gpu: GpuDiagnosis) -> str | None:
    if gpu.kernels or not gpu.scores:
        return None if gpu.kernels else _lacks_for_bound(gpu)
    indicators = indicators_of(gpu.series, gpu.hardware)
    works = (np.fmax(np.fmax(indicators.mem_util, indicators.dram), indicators.pipe) >= th.UNIT_QUIET_PCT) | (
        indicators.power >= th.SPIN_POWER_PCT
    )
    doubtful = (indicators.activity >= th.SPIN_ACTIVITY_PCT) & ~works & ~spins(indicators)
    if doubtful.sum() < th.LOSS_WORTH_TELLING * max(indicators.active().sum(), 1):
        return None
    return "a spin would look like work in this log. Record utilization.memory, power.draw and enforced.power.limit."


def _lacks_for_bound(gpu: GpuDiagnosis) -> str | None:
    if "busy" not in (gpu.bottleneck, *(instance.bottleneck for instance in gpu.instances)):
        return None
    if gpu.kernels:
        return "the trace does not show what bounds the kernels. Profile with record_shapes=True."
    return "it is busy, but the log cannot say on what. Record utilization.memory, or DCGM fields 1004, 1005 and 1007."


def _lacks_for_bandwidth(gpu: GpuDiagnosis) -> str | None:
    if _has(gpu, "dram_active_pct"):
        return None
    if gpu.kernels or _has(gpu, "mem_util_pct"):
        return _lacks_for_bound(gpu)
    return "no memory activity is logged. Record utilization.memory, or DCGM field 1005."


def _lacks_for_underfilled(gpu: GpuDiagnosis) -> str | None:
    is_told = gpu.kernels or (_has(gpu, "sm_active_pct") and _has(gpu, "gpu_util_pct", "gr_active_pct"))
    return None if is_told else "SM activity is not logged beside utilization. Record DCGM fields 1001 and 1002."


def _lacks_for_transfers(gpu: GpuDiagnosis) -> str | None:
    is_told = gpu.kernels or _has(gpu, "pcie_tx_bytes_s", "pcie_rx_bytes_s", "nvlink_tx_bytes_s", "nvlink_rx_bytes_s")
    return None if is_told else "no link traffic is logged. Record DCGM fields 1009 and 1010."


def _lacks_errors(gpu: GpuDiagnosis) -> str | None:
    is_told = _has(gpu, "xid", "ecc_corrected", "ecc_uncorrected")
    return None if is_told else "no XID or ECC field is logged. Record DCGM fields 230, 310 and 311."


def _lacks_clock(gpu: GpuDiagnosis) -> str | None:
    is_told = _has(gpu, "sm_clock_mhz") and gpu.hardware.boost_clock_mhz
    return None if is_told else "the clock or its maximum is unknown. Record clocks.sm and clocks.max.sm."


Check = Callable[[GpuDiagnosis], str | None]
_ON_THE_BOARD: dict[str, Check] = {
    "gpu_errors": _lacks_errors,
    "power_limit": _lacks_for_power_limit,
    "power_wall": lambda gpu: _lacks_for_limiter("power", gpu),
    "unexplained_clock": _lacks_clock,
}
# These need activity too. A code that is listed nowhere needs only that.
_ON_THE_WORK: dict[str, Check] = {
    "waiting": _lacks_for_waiting,
    "compute_bound": _lacks_for_bound,
    "bandwidth_bound": _lacks_for_bandwidth,
    "underfilled": _lacks_for_underfilled,
    "transfer_bound": _lacks_for_transfers,
    "throughput": lambda gpu: "no rate was given to set against the peak. Give --tflops.",
}

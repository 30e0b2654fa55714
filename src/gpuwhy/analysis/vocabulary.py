"""What bottlenecks, limiters and parts of the budget are called in a sentence."""

from gpuwhy.analysis.diagnosis import Limiter

BOTTLENECKS = {
    "idle": "idle",
    "starved": "starved of work",
    "waiting": "waiting in a spinning kernel",
    "underfilled": "underfilled by small kernels",
    "compute_bound": "compute-bound",
    "bandwidth_bound": "bound by memory bandwidth",
    "transfer_bound": "bound by transfers",
    "busy": "busy",
    "unknown": "of unknown activity",
}

BUDGET_PARTS = {
    "idle": "nothing ran",
    "starved": "gaps between kernels",
    "waiting": "a kernel busy-waited",
    "underfilled": "SMs left empty",
    "transfer": "moving data",
    "throttled": "low clock (upper bound)",
    "working": "kernels ran",
    "unknown": "no activity reading",
}

_LIMITERS = {"thermal": "heat", "hw_slowdown": "a hardware slowdown", "clock_setting": "a clock setting"}


def limiter_called(kind: str, limiter: Limiter) -> str:
    return _LIMITERS.get(kind) or ("the power limit" if limiter.power_wall else "a lowered power limit")

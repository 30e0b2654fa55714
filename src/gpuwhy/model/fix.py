"""What a change to a job would gain."""

from dataclasses import dataclass
from typing import Literal

LEAST_GAIN = 1.03  # a fix that gains less is not listed

Limit = Literal["launches", "host_work", "transfers", "communication", "matmuls", "memory_traffic", "short_kernels"]


@dataclass(frozen=True)
class Fix:
    """A speed-up is work a second after the change, over work a second before, both with no profiler."""

    kind: str
    speedup: float
    low: float
    high: float
    change: str  # what to edit
    code: str | None = None  # a line or two that show it
    caution: str | None = None  # where it changes the numerics or needs more memory
    value: float | None = None  # as in `--fix KIND=VALUE`
    file: str | None = None
    line: int | None = None
    is_bound: bool = False  # no trace showed it, so `speedup` is the most that it could gain
    energy_change: float | None = None  # of a power limit: a share of the energy for the same work


@dataclass(frozen=True)
class Gain:
    """Of some fixes together, which is seldom the product of their own gains."""

    kinds: tuple[str, ...]
    speedup: float
    low: float
    high: float
    before_ms: float  # a step, or all the work where it has no steps
    after_ms: float  # with a larger batch, of a step that does more
    limit: Limit  # what takes the most time then
    limit_share: float

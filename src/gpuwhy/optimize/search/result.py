"""What `search` returns."""

from dataclasses import dataclass
from typing import Any, ClassVar

from gpuwhy.model.result import Named, Note, Result

# The keys of a trial's user attributes, beside the names in Figures.
OUTCOME, REASON = "outcome", "reason"
EVALUATED, OVER_BUDGET, FAILED = "evaluated", "over_budget", "failed"


@dataclass(frozen=True, kw_only=True)
class Candidate:
    trial: int
    params: Named[Any]
    outcome: str  # evaluated, over_budget or failed
    reason: str | None
    quality: float | None
    latency_ms: float | None
    energy_j: float | None
    clock_variation: float | None
    mean_clock_mhz: float | None
    sum_of_kernels_ms: float | None
    flops: float | None
    peak_memory_mib: float | None


@dataclass(frozen=True)
class Fronts:
    """The trials that nothing beats in both quality and one cost, by three measures of cost."""

    latency: tuple[int, ...]
    sum_of_kernels: tuple[int, ...]
    flops: tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Search(Result):
    """An architecture search. Quality is measured by the user's function; every other figure is predicted."""

    kind: ClassVar[str] = "search"

    device: str
    study: str
    seed: int
    minimize: tuple[str, ...]
    budgets: Named[float]
    quality_direction: str  # maximize or minimize
    sustained: bool
    interrupted: bool
    counts: Named[int]  # of each outcome
    front: tuple[Candidate, ...]  # by quality and all of `minimize`; the cheapest first
    fronts_by: Fronts
    candidates: tuple[Candidate, ...]
    notes: tuple[Note, ...]

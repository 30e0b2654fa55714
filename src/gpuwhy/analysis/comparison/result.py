"""What a comparison holds. The attributes are the JSON's keys."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from gpuwhy.analysis.diagnosis import Bottleneck, Budget, Diagnosis
from gpuwhy.model.result import NOT_IN_JSON, Named, Note, Result

# `none` is no change beyond the noise; `unknown` is a change that the logs cannot split.
Cause = Literal["idle", "clock", "work_per_cycle", "none", "unknown"]


@dataclass(frozen=True)
class Change:
    """One figure in both runs."""

    before: float | None
    after: float | None
    change: float | None
    change_pct: float | None
    noise: float | None  # a change that sampling alone exceeds about once in 20 times
    within_noise: bool | None


@dataclass(frozen=True)
class Split:
    """What each cause added to the run time. The parts add up to its change; null is a part that cannot be told."""

    idle: float | None  # no kernel ran, or one only spun
    clock: float | None  # the same cycles at another clock
    work_per_cycle: float | None  # another number of cycles for the same job
    unknown: float


@dataclass(frozen=True)
class Side:
    """One of the two runs."""

    source: str | None
    format: str | None
    gpu_count: int
    names: tuple[str, ...]  # of the GPU models
    power_limit_w: float | None
    bottleneck: Bottleneck
    limiters: tuple[str, ...]
    budget_s: Budget  # the mean of a GPU
    is_whole_job: bool  # a trace or a recording of one job, which starts and ends with it
    paced_by: str | None  # a GPU whose clock is well below its peers', and so stands for them all
    diagnosis: Diagnosis = field(metadata=NOT_IN_JSON, repr=False, compare=False)


@dataclass(frozen=True)
class Comparison(Result):
    """How a run changed, and whether idle time, the clock or the code did it."""

    kind: ClassVar[str] = "comparison"

    verdict: str
    cause: Cause
    before: Side
    after: Side
    run_time_s: Change
    split_s: Split
    active_span_s: Change  # from the first work to the last
    clock_mhz: Change  # while kernels ran
    gigacycles: Change  # spent on kernels, by a GPU
    scores: Named[Change]  # score, mean_pct, effective_pct and frac_above
    energy_j: Change
    power_w: Change  # of all the GPUs
    cost: Change | None  # with a price
    warnings: tuple[Note, ...]  # why the runs may not be comparable
    notes: tuple[Note, ...]


def sides_of(comparison: Comparison) -> dict[str, Side]:
    return {"Before": comparison.before, "After": comparison.after}


def known_parts(split: Split) -> dict[str, float]:
    return {part: seconds for part, seconds in vars(split).items() if seconds is not None}

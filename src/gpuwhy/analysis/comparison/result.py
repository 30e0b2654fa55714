"""What a comparison holds. The attributes are the JSON's keys."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from gpuwhy.analysis.diagnosis import Bottleneck, Budget, Diagnosis, LineCause
from gpuwhy.model.result import NOT_IN_JSON, Named, Note, Result

# `none` is no change beyond the noise; `unknown` is a change that the logs cannot split.
Cause = Literal["idle", "clock", "work_per_cycle", "none", "unknown"]
Basis = Literal["throughput", "marks", "trace", "run_time"]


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
    """What each cause added to the time of a run or a step. The parts add up; null is one that cannot be told."""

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
    is_whole_job: bool  # a recording of a command that succeeded, or a log that is idle at both ends
    paced_by: str | None  # a GPU whose clock is well below its peers', and so stands for them all
    diagnosis: Diagnosis = field(metadata=NOT_IN_JSON, repr=False, compare=False)


@dataclass(frozen=True)
class OperatorChange:
    """An operator's time on the GPU in a step."""

    name: str
    before_ms: float
    after_ms: float
    change_ms: float


@dataclass(frozen=True)
class LineChange:
    """The share of each run in which the GPU had no work at a source line; null where that was too little to list."""

    file: str
    line: int  # in the later run, if that lists it
    function: str
    cause: LineCause
    source: str | None
    before: float | None
    after: float | None
    change: float


@dataclass(frozen=True)
class AppliedFixes:
    """The fixes that the later run shows, if the earlier one listed any of them. Speed-ups are of all together."""

    kinds: tuple[str, ...]
    predicted: float  # from the earlier run alone
    low: float
    high: float
    is_bound: bool  # `predicted` is only the most that they could gain
    measured: float | None  # null if speed cannot be told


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
    basis: Basis | None = None  # what the verdict on speed rests on; null if speed cannot be told
    step_ratio: float | None = None  # after over before, with no profiler
    step_ms: Change | None = None  # from a throughput, the time of one unit of work
    step_split_ms: Split | None = None
    operators: tuple[OperatorChange, ...] = ()  # the largest change first
    lines: tuple[LineChange, ...] = ()  # the same
    applied_fixes: AppliedFixes | None = None
    # The same comparison, with `run_time_s`, `split_s`, `clock_mhz` and `gigacycles` those of one step.
    of_a_step: "Comparison | None" = field(default=None, metadata=NOT_IN_JSON, repr=False, compare=False)


def sides_of(comparison: Comparison) -> dict[str, Side]:
    return {"Before": comparison.before, "After": comparison.after}


def known_parts(split: Split) -> dict[str, float]:
    return {part: seconds for part, seconds in vars(split).items() if seconds is not None}

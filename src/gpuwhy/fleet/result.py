"""What a fleet's diagnosis holds. The attributes are the JSON's keys."""

from dataclasses import dataclass
from typing import ClassVar

from gpuwhy.analysis.diagnosis import Bottleneck, Confidence, Finding
from gpuwhy.model.result import Named, Note, Result

UNALLOCATED = "(unallocated)"


@dataclass(frozen=True)
class Failure:
    """A file or host that is missing from the figures."""

    source: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Where some GPU-hours went. What the fields cannot show is None."""

    gpu_count: int
    gpu_hours: float  # allocated and unallocated
    idle_gpu_hours: float | None  # nothing ran, whether or not anyone held the GPU
    energy_kwh: float | None
    allocated_gpu_hours: float
    unallocated_gpu_hours: float
    wasted_gpu_hours: float | None  # the sum of the next four
    idle_allocated_gpu_hours: float | None
    starved_gpu_hours: float | None
    waiting_gpu_hours: float | None
    throttled_gpu_hours: float | None
    # With the waste, these six add up to the allocated hours.
    model_loaded_gpu_hours: float
    underfilled_gpu_hours: float
    transfer_gpu_hours: float
    power_wall_gpu_hours: float
    working_gpu_hours: float
    unknown_gpu_hours: float
    shared_gpu_hours: float  # of the allocated ones, those that are equal shares of a GPU with several holders
    mean_activity_pct: float | None
    wasted_kwh: float | None
    cost: float | None
    wasted_cost: float | None

    def hours_of(self, use: str) -> float | None:
        hours: float | None = getattr(self, "idle_allocated_gpu_hours" if use == "idle" else f"{use}_gpu_hours")
        return hours


@dataclass(frozen=True, kw_only=True)
class _Labelled:
    name: str
    labels: Named[str | None]


@dataclass(frozen=True, kw_only=True)
class Group(Usage, _Labelled):
    """All GPU time with one value of the labels in `by`."""


@dataclass(frozen=True, kw_only=True)
class _Judged(_Labelled):
    owner: str | None
    cause: str  # its largest waste, or "model_loaded"
    bottleneck: Bottleneck  # of the time in which it ran anything
    confidence: Confidence
    verdict: str
    advice: str
    start_unix_s: float | None
    end_unix_s: float | None


@dataclass(frozen=True, kw_only=True)
class Job(Usage, _Judged):
    """A pod or a batch job, on all of its GPUs."""


@dataclass(frozen=True)
class SlowGpu:
    """A GPU that throttles, or runs heavy work at a lower clock than the others of its model."""

    host: str | None
    id: str | None
    name: str | None
    uuid: str | None
    verdict: str
    limiter: str | None
    limiter_share: float | None  # of its active time; of all time for a hardware slowdown
    basis: str | None  # "reported" or "inferred"
    clock_mhz: float | None  # under heavy work
    peer_clock_mhz: float | None  # the median of its model
    temp_c: float | None
    peer_temp_c: float | None
    throttled_gpu_hours: float


@dataclass(frozen=True)
class Period:
    start_unix_s: float
    end_unix_s: float
    gpu_hours: Named[float]  # by use


@dataclass(frozen=True, kw_only=True)
class _Headline:
    verdict: str
    complete: bool  # false if `failures` has any
    source: str
    simulated: bool
    by: tuple[str, ...]
    start_unix_s: float | None
    end_unix_s: float | None
    host_count: int


@dataclass(frozen=True, kw_only=True)
class FleetDiagnosis(Usage, _Headline, Result):
    """Who wastes GPU-hours, and why."""

    kind: ClassVar[str] = "fleet"

    missing_gpu_hours: float  # in gaps between a GPU's samples; part of no other figure
    unallocated_cost: float | None
    has_owners: bool  # without owner labels, a GPU counts as allocated while it works or holds memory
    groups: tuple[Group, ...]  # all of them, the most wasteful first; they add up to the totals
    job_count: int
    jobs: tuple[Job, ...]  # the most wasteful
    model_loaded_jobs: tuple[Job, ...]
    slow_gpu_count: int
    slow_gpus: tuple[SlowGpu, ...]
    timeline: tuple[Period, ...]
    findings: tuple[Finding, ...]
    failures: tuple[Failure, ...]
    notes: tuple[Note, ...]

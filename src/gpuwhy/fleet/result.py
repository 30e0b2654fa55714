"""What a fleet's diagnosis holds. The attributes are the JSON's keys."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from gpuwhy.analysis.diagnosis import Bottleneck, Confidence, Finding
from gpuwhy.model.result import NOT_IN_JSON, Named, Note, Result

UNALLOCATED = "(unallocated)"
UNASSIGNED = "(unassigned)"  # held by jobs on a shared node, and by which cannot be told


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
    cause: str  # its largest waste, "model_loaded" or "oversized"
    bottleneck: Bottleneck  # of the time in which it ran anything
    confidence: Confidence
    verdict: str
    advice: str
    start_unix_s: float | None
    end_unix_s: float | None
    hosts: tuple[str, ...]
    used_gpu_count: int | None  # where it left whole GPUs unused
    peak_memory_mib: float | None  # of any one GPU
    fits: str | None  # a MIG slice, or a smaller GPU of the fleet
    freed_gpu_hours: float | None  # of its own model, had it run there


@dataclass(frozen=True, kw_only=True)
class Job(Usage, _Judged):
    """A pod or a batch job, on all of its GPUs."""


@dataclass(frozen=True, kw_only=True)
class Owner(Usage):
    """A user or a namespace, however the fleet is grouped."""

    name: str | None  # None for all that has no owner
    jobs: tuple[Job, ...]  # the most wasteful


@dataclass(frozen=True)
class StalledJob:
    """A job that still runs, and none of whose GPUs has worked for a while."""

    name: str
    id: str  # as scancel or kubectl takes it
    labels: Named[str | None]
    owner: str | None
    state: Literal["idle", "hung"]
    since_unix_s: float  # or longer, where that is the first sample
    stalled_s: float
    gpu_count: int
    hosts: tuple[str, ...]


@dataclass(frozen=True)
class Change:
    """One group in the period before, and in this one. What it did not have then is 0."""

    name: str
    allocated_gpu_hours: float
    wasted_gpu_hours: float | None
    previous_allocated_gpu_hours: float
    previous_wasted_gpu_hours: float | None


@dataclass(frozen=True)
class Trend:
    verdict: str
    complete: bool
    start_unix_s: float | None  # of the period before
    end_unix_s: float | None
    total: Change
    groups: tuple[Change, ...]  # the largest change in waste first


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
    unassigned_gpu_hours: float  # of the allocated ones, those whose job cannot be told
    unallocated_cost: float | None
    currency: str | None
    has_owners: bool  # without owner labels, a GPU counts as allocated while it works or holds memory
    groups: tuple[Group, ...]  # all of them, the most wasteful first; they add up to the totals
    job_count: int
    jobs: tuple[Job, ...]  # the most wasteful
    model_loaded_jobs: tuple[Job, ...]
    oversized_jobs: tuple[Job, ...]
    stalled_jobs: tuple[StalledJob, ...] | None  # all of them, if they were asked for
    trend: Trend | None
    slow_gpu_count: int
    slow_gpus: tuple[SlowGpu, ...]
    timeline: tuple[Period, ...]
    findings: tuple[Finding, ...]
    failures: tuple[Failure, ...]
    notes: tuple[Note, ...]
    owners: tuple[Owner, ...] = field(metadata=NOT_IN_JSON, repr=False)

"""What a diagnosis holds. The attributes are the JSON's keys."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from gpuwhy.model.fix import Fix, Gain
from gpuwhy.model.result import NOT_IN_JSON, Named, Note, Result
from gpuwhy.model.stacks import Stack

if TYPE_CHECKING:
    from gpuwhy.analysis.job_story import JobStory
    from gpuwhy.analysis.samples.hardware import Hardware
    from gpuwhy.analysis.samples.series import Series
    from gpuwhy.analysis.traces.activity import KernelActivity
    from gpuwhy.analysis.traces.timeline import Timeline
    from gpuwhy.model.telemetry import Telemetry
    from gpuwhy.model.trace import TracedGpu

Bottleneck = Literal[
    "idle", "starved", "waiting", "underfilled", "compute_bound", "bandwidth_bound", "transfer_bound", "busy", "unknown"
]
AT_ITS_LIMIT: tuple[Bottleneck, ...] = ("compute_bound", "bandwidth_bound")
LimiterKind = Literal["power", "thermal", "hw_slowdown", "clock_setting"]
LineCause = Literal[
    "loader",
    "synchronization",
    "launches",
    "copy",
    "checkpoint",
    "io",
    "garbage_collection",
    "compilation",
    "host_work",
]
Confidence = Literal["high", "medium", "low"]
Severity = Literal["critical", "warning", "info"]


@dataclass(frozen=True)
class Scores:
    """Time-weighted utilization statistics of the field named by `basis`."""

    basis: str | None
    mean_pct: float
    std_pct: float
    effective_pct: float
    frac_above: float
    auc: float
    efficiency: float
    score: float
    theta_pct: float  # what `frac_above` is above


@dataclass(frozen=True)
class Limiter:
    """Something that held the clock down."""

    share: float  # of active time; of all time for a hardware slowdown
    basis: Literal["reported", "inferred"]
    clock_mhz: float | None = None  # the mean while it held
    lost_s: float | None = None  # the most that the top clock could have saved
    power_wall: bool = False  # heavy work at the default power limit: normal, and never counted as waste


@dataclass(frozen=True)
class Phase:
    start_s: float
    end_s: float
    bottleneck: Bottleneck
    limiters: Named[Limiter]
    confidence: Confidence
    reason: str  # the readings behind the bottleneck
    activity_pct: float | None
    bursty: bool
    name: str | None = None  # from gpuwhy.mark
    stalls: int = 0
    stall_share: float = 0.0  # of a bursty phase's time
    means: Named[float] = field(default_factory=Named)
    rows: slice = field(default_factory=lambda: slice(None), metadata=NOT_IN_JSON, repr=False)  # of the GPU's series

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s


@dataclass(frozen=True)
class Budget:
    """Where a GPU's seconds or joules went. The parts add up to the whole."""

    idle: float = 0.0
    starved: float = 0.0
    waiting: float = 0.0
    underfilled: float = 0.0
    transfer: float = 0.0
    throttled: float = 0.0
    working: float = 0.0
    unknown: float = 0.0

    def total(self) -> float:
        return float(sum(self.parts().values()))

    def parts(self) -> dict[str, float]:
        return dict(vars(self))

    def __add__(self, other: "Budget") -> "Budget":
        return Budget(**{part: amount + getattr(other, part) for part, amount in self.parts().items()})


@dataclass(frozen=True)
class Throughput:
    """The rate that the user measured, against what the GPU can do."""

    tflops: float
    precision: str
    peak_tflops: float
    of_peak: float
    clock_mhz: float | None
    of_peak_at_clock: float | None


@dataclass(frozen=True)
class InstanceDiagnosis:
    """One MIG instance."""

    id: str
    profile: str | None
    means: Named[float]
    scores: Scores | None
    bottleneck: Bottleneck
    confidence: Confidence


@dataclass(frozen=True)
class GpuDiagnosis:
    id: str | None
    host: str | None
    name: str | None
    uuid: str | None
    label: str  # unique in its diagnosis: "0", or "node7:0" among several hosts
    samples: int
    duration_s: float
    interval_s: float
    means: Named[float]
    scores: Scores | None
    bottleneck: Bottleneck
    confidence: Confidence
    reason: str
    limiters: Named[Limiter]
    phases: tuple[Phase, ...]
    budget_s: Budget
    budget_j: Budget | None
    energy_j: float | None
    top_clock_mhz: float | None  # what `throttled` is measured against
    power_limit_w: float | None
    throughput: Throughput | None = None
    instances: tuple[InstanceDiagnosis, ...] = ()
    kernels: "KernelActivity | None" = None
    series: "Series" = field(kw_only=True, metadata=NOT_IN_JSON, repr=False, compare=False)
    hardware: "Hardware" = field(kw_only=True, metadata=NOT_IN_JSON, repr=False, compare=False)
    # The first two are set where the figures above come from a trace, the third where a trace looks inside the samples.
    trace: "TracedGpu | None" = field(default=None, metadata=NOT_IN_JSON, repr=False, compare=False)
    timeline: "Timeline | None" = field(default=None, metadata=NOT_IN_JSON, repr=False, compare=False)
    in_trace: "GpuDiagnosis | None" = field(default=None, metadata=NOT_IN_JSON, repr=False, compare=False)

    @property
    def is_sampled(self) -> bool:
        return self.trace is None


@dataclass(frozen=True)
class Cost:
    """The log in money, in the currency of the prices."""

    price_per_gpu_hour: float | None
    price_per_kwh: float | None
    total: float
    lost: float  # every part but `working` and `unknown`, or the findings' sum if that is more
    lost_per_day: float  # if the GPUs went on like this
    budget: Budget  # time at the power wall counts as `working`


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    gpus: tuple[str, ...]  # their labels
    summary: str
    evidence: Named[Any]  # numbers, with units in their names
    advice: str
    lost_s: float | None = None  # GPU-seconds, summed over `gpus`; null for what is not waste
    lost_j: float | None = None
    command: str | None = None  # a line to run that records what is missing
    lost_money: float | None = None  # what `lost_s` and `lost_j` cost at the user's prices


@dataclass(frozen=True)
class SourceLine:
    """A line of the user's code in which the GPU had no work."""

    file: str
    line: int
    function: str
    idle_s: float  # of one GPU: the mean over `gpus` and `ranks`
    share: float  # of the run
    cause: LineCause
    source: str | None  # the line's text
    call: str | None  # what ran under it
    advice: str
    gpus: tuple[str, ...] = ()  # their labels
    ranks: tuple[int, ...] = ()
    # `idle_s` by stack, for the flame graph
    stacks: tuple[tuple[Stack, float], ...] = field(default=(), metadata=NOT_IN_JSON, repr=False, compare=False)


@dataclass(frozen=True)
class Diagnosis(Result):
    """How well each GPU was used, what held it back, what that cost and what to try."""

    kind: ClassVar[str] = "diagnosis"

    verdict: str
    source: str | None
    format: str | None
    simulated: bool
    gpus: tuple[GpuDiagnosis, ...]
    budget_s: Budget  # summed over the GPUs
    budget_j: Budget | None  # over those that log power
    findings: tuple[Finding, ...]  # the costliest first
    notes: tuple[Note, ...]
    cost: Cost | None = None  # with a price
    lines: tuple[SourceLine, ...] = ()  # the costliest first
    job: "JobStory | None" = None  # of a cluster, where one was asked for
    fixes: tuple[Fix, ...] = ()  # the largest gain first
    fixes_together: Gain | None = None  # with a trace: of the first few, or of none
    telemetry: "Telemetry" = field(kw_only=True, metadata=NOT_IN_JSON, repr=False, compare=False)

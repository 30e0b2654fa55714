"""What a trace adds to a GPU's diagnosis. The attributes are the JSON's keys under `kernels`."""

from dataclasses import dataclass, field
from typing import Literal

from gpuwhy.model.result import NOT_IN_JSON, Named

StepBasis = Literal["profiler_step", "optimizer_step", "repetition"]


@dataclass(frozen=True)
class Gaps:
    """The time in which nothing ran, by cause. The parts add up to the budget's `starved`."""

    launch_bound: float = 0.0  # the host was launching short kernels more slowly than they ran
    host_waiting: float = 0.0  # the host was busy with something else, or blocked
    synchronization: float = 0.0  # the host had waited for a GPU, which emptied the queue
    between_kernels: float = 0.0  # the next kernel was queued already: the GPU's own delay in starting it
    held_back: float = 0.0  # the next kernel was launched but did not start, for a reason outside the trace
    unknown: float = 0.0  # the next kernel's launch is not in the trace


@dataclass(frozen=True)
class HostActivity:
    """What the host was in during long gaps."""

    name: str | None  # None for code that the profiler did not record
    gaps: int
    total_ms: float


def host_work_called(name: str | None) -> str:
    if name is None:
        return "code that the profiler did not record"
    return "the DataLoader" if name.startswith("enumerate(DataLoader)") else name


@dataclass(frozen=True)
class Copies:
    count: int
    total_ms: float
    exposed_ms: float  # with no compute kernel running
    bytes: float | None
    pageable_ms: float


@dataclass(frozen=True)
class Communication:
    count: int
    total_ms: float
    exposed_ms: float  # with no compute kernel running
    peer_wait_ms: float | None = None  # how much longer its collectives took than those of the slowest rank


@dataclass(frozen=True)
class TopKernel:
    """Every run of one kernel from one operator."""

    name: str
    short_name: str
    operator: str | None
    op: str
    count: int
    total_ms: float
    share: float  # of the summed time of all kernels
    tflops: float | None
    clock_mhz: float | None  # these two need a recording
    power_w: float | None


@dataclass(frozen=True)
class Operator:
    """The kernels of one operator, or the runs of one kernel that has none."""

    name: str
    count: int  # of kernels
    total_ms: float
    share: float  # of the summed time of all kernels


@dataclass(frozen=True)
class Steps:
    count: int
    traced_ms: float  # the mean step
    untraced_ms: float | None  # as it would run in a long job with no profiler; null if the trace has no launches
    basis: StepBasis
    each_ms: tuple[float, ...] = field(default=(), metadata=NOT_IN_JSON, repr=False)  # untraced where that is known


@dataclass(frozen=True)
class KernelActivity:
    """The first four are as traced. Gaps and exposed times are as they would be with no profiler."""

    count: int
    span_ms: float  # from the first start to the last end of kernels, copies and fills
    busy_pct: float  # their union
    busy_ms: float
    compute_ms: float  # the union without communication and transfers
    streams: int
    median_kernel_us: float | None
    gaps_ms: Gaps
    host_activities: tuple[HostActivity, ...]  # the longest first
    copies: Named[Copies]  # by direction
    communication: Communication | None
    top: tuple[TopKernel, ...]
    rank: int | None
    slowest: bool | None = None  # among several GPUs of one job
    steps: Steps | None = None
    operators: tuple[Operator, ...] = ()  # the longest first

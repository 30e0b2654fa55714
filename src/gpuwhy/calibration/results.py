"""What `calibrate` returns. Attributes are the JSON's keys."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from gpuwhy.calibration.fit.settled_points import Point
from gpuwhy.model.result import NOT_IN_JSON, Note, Result
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.profiles.profile import Profile

Verdict = Literal["holds", "does_not_hold", "cannot_tell"]
Judgement = tuple[Verdict, str]  # with its evidence
Cause = Literal["run_together", "too_brief", "too_few_readings", "power_feedback"]


@dataclass(frozen=True)
class Lemma:
    number: int
    claim: str
    verdict: Verdict
    evidence: str


@dataclass(frozen=True, kw_only=True)
class Response:
    """`reason` says why whatever is None could not be found."""

    governor: str | None = None
    tick_ms: float | None = None
    window_ms: float | None = None
    reason: str | None = None
    fits_no_kind: bool = False  # it was seen clearly, and is none of the known ones
    coarse_readings: bool = False
    outdated_readings: bool = False  # so old that they can be those of the kernel before
    steps: int = 0
    matmul_clock_mhz: float | None = None
    relu_clock_mhz: float | None = None
    head_start: float | None = None  # how much faster the matmul is just after ReLU than once settled
    reading_interval_ms: float | None = None
    reading_delay_ms: float | None = None  # behind the kernels' speed
    example: tuple[Floats, Floats] | None = field(default=None, metadata=NOT_IN_JSON, compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """One series of growing matmuls. A misfit is the mean relative distance from the best rational curve."""

    name: str
    first_clock_mhz: float
    last_clock_mhz: float
    first_tflops: float
    last_tflops: float
    clock_misfit: float
    throughput_misfit: float
    clock_moves: bool
    follows_lemma: bool


@dataclass(frozen=True, kw_only=True)
class Mix:
    kernels: tuple[str, ...]
    time_shares: tuple[float, ...]
    own_clocks_mhz: tuple[float, ...]  # measured alone
    predicted_mhz: float
    measured_mhz: float
    error: float  # relative to the measured clock


@dataclass(frozen=True, kw_only=True)
class Recovery:
    """A kernel's clock from a shuffled sequence, beside the one measured alone."""

    name: str
    clock_mhz: float | None
    low_mhz: float
    high_mhz: float
    alone_mhz: float


@dataclass(frozen=True, kw_only=True)
class Orders:
    """The same matmuls and ReLUs from rest, one kernel after the other and in short turns. Gains are shares saved."""

    plain_ms: float
    interleaved_ms: float
    measured_gain: float
    predicted_gain: float | None  # by the profile, which is not fitted on these runs
    spread: float  # the most that two runs of one order differed by


@dataclass(frozen=True, kw_only=True)
class FitErrors:
    """Mean relative errors of a profile's predictions, on points that were left out of its fit."""

    points: int
    latency: float
    clock: float
    power: float | None


@dataclass(frozen=True, kw_only=True)
class Calibration(Result):
    """What the experiments showed of a GPU's clock governor, and the profile that was fitted to them."""

    kind: ClassVar[str] = "calibration"

    device: str
    simulated: bool
    taken: str | None
    power_limit_w: float | None
    top_clock_mhz: float | None  # the highest at which any kernel settled
    governor: str | None
    tick_ms: float | None
    window_ms: float | None
    governor_constants: dict[str, float] | None  # those of a feedback governor that were measured
    lemmas: tuple[Lemma, ...]
    step: Response
    sweeps: tuple[Sweep, ...]
    mixes: tuple[Mix, ...]
    orders: Orders | None
    recovered: tuple[Recovery, ...]
    points: tuple[Point, ...]
    held_out_errors: FitErrors | None
    notes: tuple[Note, ...]
    profile_file: str | None = None
    measurements_file: str | None = None
    profile: Profile | None = field(metadata=NOT_IN_JSON, repr=False)


@dataclass(frozen=True, kw_only=True)
class KernelClock:
    """`low_mhz` to `high_mhz` is the 95% range. `clock_mhz` is None where that is too wide to be of use."""

    name: str
    shape: str | None
    time_share: float  # of the GPU's busy time
    clock_mhz: float | None
    low_mhz: float
    high_mhz: float


@dataclass(frozen=True, kw_only=True)
class Inseparable:
    """Kernels without a clock of their own, and the time-weighted clock of them all."""

    kernels: tuple[KernelClock, ...]
    cause: Cause
    time_share: float
    clock_mhz: float | None
    low_mhz: float
    high_mhz: float


@dataclass(frozen=True, kw_only=True)
class GpuClocks:
    id: str
    rank: int | None
    device: str
    governor: str
    tick_ms: float | None
    window_ms: float | None
    top_clock_mhz: float
    readings: int
    misfit_mhz: float  # root mean square
    poor_fit: bool
    kernels: tuple[KernelClock, ...]  # the longest first
    inseparable: tuple[Inseparable, ...]
    profile: Profile = field(metadata=NOT_IN_JSON, repr=False)


@dataclass(frozen=True, kw_only=True)
class KernelClocks(Result):
    """Each kernel's own clock, recovered from a trace and a recording of the same run."""

    kind: ClassVar[str] = "kernel_clocks"

    gpus: tuple[GpuClocks, ...]
    notes: tuple[Note, ...]
    table_file: str | None = None

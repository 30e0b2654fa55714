"""What `predict` returns."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import polars as pl

from gpuwhy.model.fields import ClockEvent
from gpuwhy.model.fix import Gain
from gpuwhy.model.memory import Memory
from gpuwhy.model.request import LanguageModel, Request
from gpuwhy.model.result import NOT_IN_JSON, Named, Note, Result
from gpuwhy.model.telemetry import Gpu, Telemetry
from gpuwhy.simulator.profiles.profile import Profile
from gpuwhy.simulator.simulate import Series


@dataclass(frozen=True)
class Tick:
    t_ms: float
    clock_mhz: float  # as the tick starts
    power_w: float  # its mean


@dataclass(frozen=True)
class ClockStability:
    std_mhz: float
    lowest_mhz: float
    highest_mhz: float
    variation: float  # the standard deviation as a share of the mean; 0 is a steady clock


@dataclass(frozen=True)
class ClockPuller:
    """All rows of one name, in any layer."""

    name: str
    clock_mhz: float  # characteristic
    time_share: float
    pull_mhz: float  # how much they lower the run's mean clock


@dataclass(frozen=True)
class ErrorRange:
    low_ms: float
    high_ms: float
    relative: float  # the error that most measured runs stayed within; waits for the host lower `low_ms` more
    not_validated: tuple[str, ...]  # what the model is little tested on


@dataclass(frozen=True)
class Sustained:
    """The same work in the midst of a long job, when the start from rest no longer helps."""

    latency_ms: float
    energy_j: float
    mean_clock_mhz: float


@dataclass(frozen=True)
class LimitPoint:
    power_limit_w: float
    latency_ms: float
    energy_j: float
    mean_power_w: float
    mean_clock_mhz: float
    latency_change: float  # against the prediction itself, or its `sustained` run, as a share of that
    energy_change: float
    least_energy: bool


@dataclass(frozen=True)
class WouldFit:
    """A change that brings the work within the GPU's memory."""

    kind: str  # smaller_batch, checkpointing, lower_precision, or those two combined
    change: str
    batch: int | None  # the given one, or the largest that fits after the change
    peak_memory_mib: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction(Result):
    """A simulated run of a kernel sequence on one GPU."""

    kind: ClassVar[str] = "prediction"

    source: str | None
    device: str
    profile_basis: str  # fitted, related, specifications or calibrated
    governor: str  # its kind, such as windowed
    measured_on: str | None  # where that is another GPU
    top_clock_mhz: float
    power_limit_w: float
    lock_clock_mhz: float | None
    loops: int
    kernel_count: int  # with repeats and loops

    latency_ms: float
    sum_of_kernels_ms: float
    without_governor_ms: float  # every kernel at its own characteristic clock
    sustained: Sustained | None  # where that differs
    error_range: ErrorRange | None
    mean_clock_mhz: float
    final_clock_mhz: float
    clock_stability: ClockStability
    mean_power_w: float
    energy_j: float
    peak_memory_mib: float | None = None  # as torch.cuda.max_memory_allocated would give it
    memory: Memory | None = None
    usable_memory_mib: float | None = None
    fits: bool | None = None
    would_fit: tuple[WouldFit, ...] = ()
    # Of a request to a language model. Tokens are the generated ones, of the whole batch.
    request: Request | None = None
    language_model: LanguageModel | None = None
    first_token_ms: float | None = None
    token_ms: float | None = None  # the mean of the later ones
    request_ms: float | None = None
    tokens_per_s: float | None = None
    energy_per_token_j: float | None = None
    largest_batch: int | None = None
    waves: int | None = None  # parts of the batch that run one after another, for want of memory
    price_per_hour: float | None = None
    cost_per_step: float | None = None  # in the midst of a long job
    cost_per_million_tokens: float | None = None
    gain: Gain | None = None  # with fixes, after which all other figures are
    time_shares: Named[float]  # shapes, measured, scaled, idle and launch; they add up to 1
    clock_pullers: tuple[ClockPuller, ...]
    sweep: tuple[LimitPoint, ...] | None
    timeline: tuple[Tick, ...] | None
    notes: tuple[Note, ...]

    steps_a_loop: float = field(metadata=NOT_IN_JSON, repr=False)  # a trace may hold several
    profile: Profile = field(metadata=NOT_IN_JSON, repr=False)
    series: Series = field(metadata=NOT_IN_JSON, repr=False)  # a bin for each tick, or for several in a long run
    # A row for each of the table's: name, op, dtype, repeat, m, timed, origin, has_own_clock (given, or from a shape),
    # its own latency_ms, clock_mhz, compute_share and power_w, and from the run time_ms, energy_j and mean_clock_mhz.
    kernels: pl.DataFrame = field(metadata=NOT_IN_JSON, repr=False)

    @property
    def step(self) -> Sustained:
        """What GPUs are compared and paid by: one request, or else one step in the midst of a long job."""
        run = self if self.request else self.sustained or self
        steps = self.loops * self.steps_a_loop
        return Sustained(run.latency_ms / steps, run.energy_j / steps, run.mean_clock_mhz)

    @property
    def runs(self) -> bool:
        """As far as memory is known."""
        return self.fits is not False or (self.waves or 1) > 1

    def to_telemetry(self) -> Telemetry:
        """The run as a log, marked as simulated, with a sample at the end of each bin of `series`."""
        series, profile = self.series, self.profile
        dram_gb_s = series.dram_w / profile.dram_pj_per_byte * 1e3
        at_lock = series.clock_mhz >= (self.lock_clock_mhz or np.inf) - 1
        events = np.where(series.throttled_share >= 0.5, int(ClockEvent.SW_POWER_CAP), 0)
        events |= np.where(at_lock, int(ClockEvent.APPLICATIONS_CLOCKS_SETTING), 0)
        samples = pl.DataFrame(
            {
                "gpu": np.zeros(len(series.t_ms), dtype=np.uint32),
                "time_s": series.t_ms / 1e3,
                "gpu_util_pct": np.minimum(100 * series.busy_share, 100.0),
                "mem_util_pct": np.minimum(100 * dram_gb_s / profile.dram_gb_s, 100.0),
                "power_w": series.power_w,
                "sm_clock_mhz": series.clock_mhz,
                "clock_events": np.where(series.busy_share > 0, events, int(ClockEvent.GPU_IDLE)).astype(np.int64),
            }
        ).with_columns(
            power_limit_w=pl.lit(self.power_limit_w, pl.Float64),
            default_power_limit_w=pl.lit(profile.power_limit_w, pl.Float64),
            max_sm_clock_mhz=pl.lit(profile.top_clock_mhz, pl.Float64),
        )
        return Telemetry(
            gpus=(Gpu(id="0", name=self.device),),
            samples=samples,
            source=self.source,
            format="prediction",
            interval_s=self.latency_ms / 1e3 if len(samples) == 1 else None,
            simulated=True,
        )

"""A job as fixes see it: each kernel's shape, beside the program that replays the host and the GPU."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Bools, Floats
from gpuwhy.analysis.replay.engine import Replay, replay
from gpuwhy.analysis.replay.program import Program
from gpuwhy.fixes.loader import Workers
from gpuwhy.fixes.shape_costs import ShapeCosts
from gpuwhy.model.devices import Device
from gpuwhy.model.kernels import MULTIPLYING_OPS
from gpuwhy.simulator.cost.shapes import SHAPE_COLUMNS
from gpuwhy.simulator.profiles.profile import Profile

OP, DTYPE, PART, OPERATOR = pl.col("op"), pl.col("dtype"), pl.col("part"), pl.col("operator")
MULTIPLIES = OP.is_in(MULTIPLYING_OPS)
STREAMS = (pl.col("role") == "compute") & OP.is_in(["elementwise", "softmax", "norm", "copy", "reduce"])
PAGEABLE = (pl.col("role") == "transfer") & pl.col("name").str.contains("Pageable", literal=True)
IS_LARGE = pl.col("bytes") > 65_536  # smaller copies are staged at once, pinned or not
REORDERS = pl.col("name").str.contains("nchwToNhwc|nhwcToNchw")  # cuDNN's, between channels first and last
BY_INDUCTOR = pl.col("name").str.contains("^triton_(poi|red|per|tem)_")
# Its k runs over the batch. Without strides, a matmul shows that only by a k that is its largest size.
_SUMS_OVER_BATCH = pl.col("layout").str.starts_with("t").fill_null(pl.col("k") > pl.max_horizontal("m", "n"))
WEIGHT_GRADIENT = pl.col("gradient").eq_missing("weight") | (
    (OP == "matmul") & (PART == "backward") & (pl.col("batch").fill_null(1) == 1) & _SUMS_OVER_BATCH
)
# How far off a new kernel's time may be, as a share of it: about the cost model's error on single operators.
USUAL_DOUBT = 0.2
_DOUBT_OF_SAVING = 0.05  # as a share of it: what saves time also raises the power, which lowers the clock
_Given = ParamSpec("_Given")
_Found = TypeVar("_Found")


@dataclass(frozen=True, eq=False)
class Job:
    """`work` has a row for each of the program's: a kernel table's shape, a trace's other columns, and these.

    part       forward, backward or optimizer
    call       numbers the calls of operators. One row of a call has its shape, and the rest are helpers with none.
    is_guess   the shape is a stand-in of about the right time, since none was recorded
    runs       how many runs of its shape its time and its launch stand for
    is_gone    a fix has removed it
    """

    work: pl.DataFrame
    program: Program
    doubt_ns: Floats  # how far off each row's changed time may be
    host_events: pl.DataFrame
    costs: ShapeCosts
    device: Device | None  # None for a GPU outside the catalogue, for which `profile` only stands in
    work_factor: float = 1.0  # how much more each step does than it did
    host_doubt: float = 1.1  # how much faster or slower than modelled the host may be after a fix, as a factor
    mean_step_ms: float | None = None  # of the whole trace, where this is only a part of it
    unsure_host_ns: Floats | float = 0.0  # for each stretch, time that a fix has added but that may not come
    workers: Workers = field(default_factory=Workers)

    @property
    def profile(self) -> Profile:
        return self.costs.profile

    @property
    def duration_ns(self) -> Floats:
        return self.program.duration_ns

    @cached_property
    def run(self) -> Replay:
        return replay(self.program)

    @cached_property
    def usual_launch_ns(self) -> float:
        """The host's time for one more operator."""
        host = self.program.host
        return float(np.median((host.own_ns / self.stretch_runs)[host.launches > 0]))

    @cached_property
    def stretch_runs(self) -> Floats:
        """How many times over each of the host's stretches is done."""
        runs = np.ones(len(self.program.host.own_ns))
        runs[self.program.launched_in] = np.maximum(self.work["runs"].to_numpy(), 1)
        return runs

    @cached_property
    def _is_compute(self) -> Bools:
        return (self.work["role"] == "compute").to_numpy()

    def where(self, *conditions: pl.Expr) -> Bools:
        remains: Bools = ~self.work["is_gone"].to_numpy()
        if not conditions:
            return remains
        holds: Bools = self.work.select(pl.all_horizontal(conditions)).to_series().fill_null(False).to_numpy()
        return remains & holds

    def calls_of(self, rows: Bools) -> Bools:
        """With their helpers."""
        calls = self.work["call"].to_numpy()
        return np.asarray(np.isin(calls, calls[rows]) & self.where())

    def stretches_of(self, rows: Bools) -> Bools:
        """The host's stretches that launch nothing but these rows."""
        launches = self.program.host.launches
        return np.asarray((np.bincount(self.program.launched_in, rows, len(launches)) == launches) & (launches > 0))

    def with_program(self, program: Program) -> Self:
        return replace(self, program=program)

    def with_durations(self, duration_ns: Floats) -> Self:
        """Unlike `with_times`, this adds no doubt."""
        return self.with_program(self.program.with_durations(duration_ns))

    def with_host(self, own_ns: Floats) -> Self:
        return self.with_program(replace(self.program, host=replace(self.program.host, own_ns=own_ns)))

    def with_batch_pace(self, after_batch_ns: Floats) -> Self:
        return self.with_program(replace(self.program, host=replace(self.program.host, after_batch_ns=after_batch_ns)))

    def with_gaps(self, after_stream_ns: Floats) -> Self:
        """The GPU's own delay before each queued kernel."""
        queues = replace(self.program.queues, after_stream_ns=after_stream_ns)
        return self.with_program(replace(self.program, queues=queues))

    def with_columns(self, rows: Bools, **columns: Any) -> Self:
        """Other values in these rows, from expressions. The times stay."""
        chosen = pl.when(pl.Series(rows))
        changed = (
            chosen.then(new).otherwise(name).cast(self.work[name].dtype).alias(name) for name, new in columns.items()
        )
        return replace(self, work=self.work.with_columns(changed))

    def with_times(self, duration_ns: Floats, doubt: float = USUAL_DOUBT) -> Self:
        change_ns = np.abs(duration_ns - self.duration_ns)
        more_ns = doubt * np.minimum(duration_ns, 2 * change_ns) + _DOUBT_OF_SAVING * change_ns * self._is_compute
        kept_ns = self.doubt_ns * np.minimum(duration_ns / np.maximum(self.duration_ns, 1.0), 1.0)
        return replace(self, program=self.program.with_durations(duration_ns), doubt_ns=np.hypot(kept_ns, more_ns))

    def in_doubt(self, rows: Bools, share: float) -> Self:
        """For rows whose time may change in a way that is not modelled."""
        return replace(self, doubt_ns=np.hypot(self.doubt_ns, share * rows * self.duration_ns))

    def without(self, rows: Bools) -> Self:
        """Without these kernels, and the host's work for them."""
        job = self.with_times(np.where(rows, 0.0, self.duration_ns)).with_columns(rows, is_gone=pl.lit(True))
        own_ns, is_theirs = self.program.host.own_ns, self.stretches_of(rows)
        # What is far more than a launch was other work, which stays.
        own_ns = own_ns - is_theirs * np.minimum(own_ns, 3 * self.usual_launch_ns * self.stretch_runs)
        return job.with_program(job.program.without_work(rows)).with_host(own_ns)

    def reshaped(self, rows: Bools, *, kept: float | Floats, doubt: float, **columns: Any) -> Self:
        """Gives rows another shape, and their calls the time that goes with it.

        `kept` is how much of the old call's distance from its shape's cost carries over: 1 for the same kernel on
        other sizes, 0 for another kernel altogether.
        """
        job, calls = self.with_columns(rows, **columns), self.work["call"].to_numpy()
        whole = self.calls_of(rows)
        shaped = whole & self.where(pl.col("has_shape"))
        old_ns, new_ns = self.shape_ns_by_call(shaped), job.shape_ns_by_call(shaped)
        took_ns = np.bincount(calls[whole], self.duration_ns[whole], len(calls))
        share = np.where(self.where(pl.col("is_guess") | (pl.col("runs") != 1)), 1.0, kept)
        off = np.maximum(took_ns, 1.0)[calls] / np.maximum(old_ns, 1.0)[calls]
        ratio = new_ns[calls] * off**share / np.maximum(took_ns, 1.0)[calls]
        has_guess = self.where(pl.col("is_guess"))[rows].any()
        return job.with_times(np.where(whole, ratio, 1.0) * self.duration_ns, doubt * (2 if has_guess else 1))

    def no_slower_than(self, before: "Job") -> Self:
        """A library that gains a choice of kernels does not pick a slower one."""
        return self.with_durations(np.minimum(self.duration_ns, before.duration_ns))

    def shape_ns(self, rows: Bools) -> Floats:
        """What their shapes alone would cost."""
        return self.costs.ns(self.work.select(SHAPE_COLUMNS).filter(rows))

    def shape_ns_by_call(self, rows: Bools) -> Floats:
        calls = self.work["call"].to_numpy()
        return np.asarray(np.bincount(calls[rows], self.shape_ns(rows), len(calls)))

    def stream_ns(self, moved_bytes: Floats | float) -> Floats:
        return np.asarray(moved_bytes / self.profile.dram_gb_s)


def remembered(function: Callable[Concatenate[Job, _Given], _Found]) -> Callable[Concatenate[Job, _Given], _Found]:
    """For what many fixes ask of one job. The answers go with the job, and must not be changed."""

    @wraps(function)
    def ask(job: Job, /, *given: _Given.args, **named: _Given.kwargs) -> _Found:
        answers: dict[Any, _Found] = vars(job).setdefault("_answers", {})
        if (key := (function, given, *named.items())) not in answers:
            answers[key] = function(job, *given, **named)
        return answers[key]

    return ask

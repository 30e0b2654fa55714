"""A GPU's trace as it would have been with no profiler, which is what verdicts, budgets and gaps are of."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Floats
from gpuwhy.analysis.replay.engine import Replay, replay
from gpuwhy.analysis.replay.from_trace import program_of
from gpuwhy.analysis.replay.program import NOTHING, Program
from gpuwhy.analysis.traces.activity import Steps
from gpuwhy.model.trace import TracedGpu

_START, _END = pl.col("start_ns"), pl.col("end_ns")


@dataclass(frozen=True, eq=False)
class Untraced:
    gpu: TracedGpu  # at the replayed times. Of the host's events, only those that can explain a gap are kept.
    first_ns: int
    last_ns: int
    traced_ns: int  # how long the same work took in the trace
    steps: Steps | None
    in_steps: pl.DataFrame  # the work of the whole steps, as traced; all of it if there are none
    run: Replay | None  # None where the trace lacks launches or its graphs' kernels, so that it cannot be replayed

    @property
    def duration_ns(self) -> int:
        return max(self.last_ns - self.first_ns, 1)

    def within(self) -> pl.DataFrame:
        """The events between the first and last time. What overlaps the step before is moved round to the end."""
        events = self.gpu.events
        if self.gpu.first_ns >= self.first_ns:
            return events
        times = pl.col("start_ns", "end_ns", "launch_start_ns", "launch_end_ns")
        early = events.filter(self.first_ns > _START).with_columns(times + self.duration_ns)
        both = pl.concat([events, early]).with_columns(pl.col("start_ns", "end_ns").clip(self.first_ns, self.last_ns))
        return both.filter(_END > _START).sort("start_ns", maintain_order=True)


def untraced(gpu: TracedGpu) -> Untraced:
    program, span_ns = program_of(gpu), gpu.last_ns - gpu.first_ns
    traced_ns, work = _traced_step_ns(program), _in_steps(program)
    if not (launched := gpu.events["launch_start_ns"].count()) or len(gpu.empty_graphs_ns):
        return Untraced(gpu, gpu.first_ns, gpu.last_ns, span_ns, _steps(program, traced_ns, None), work, None)
    run = replay(program)
    steps = _steps(program, traced_ns, run.step_ns)
    in_steps = work["launch_start_ns"].count() / launched
    # Steps that were only inferred may leave out the very stall that matters, so then all of the trace is judged.
    if steps and steps.basis == "profiler_step" and in_steps >= th.STEPS_HOLD_TRACE_SHARE:
        first_ns, last_ns = round(run.done_ns[0]), round(run.done_ns[-1])
        return Untraced(_as_replayed(gpu, run), first_ns, last_ns, int(traced_ns.sum()), steps, work, run)
    run = replay(program, steady=False) if steps else run
    moved = _as_replayed(gpu, run)
    return Untraced(moved, moved.first_ns, moved.last_ns, span_ns, steps, work, run)


def _as_replayed(gpu: TracedGpu, run: Replay) -> TracedGpu:
    is_long = _END - _START >= th.EXPLAINS_GAP_SHARE * th.LONG_GAP_NS
    host = run.program.host
    waited_for_nothing = _END.is_in(
        pl.Series(host.traced_end_ns[(host.awaits == NOTHING) & (host.launches == 0)]).implode()
    )
    host_events = gpu.host_events.filter(is_long | pl.col("blocks_host"))
    host_events = run.moved(host_events.filter(~(pl.col("blocks_host") & waited_for_nothing)))
    return replace(gpu, events=run.events(), host_events=host_events, start_unix_ns=None)


def _in_steps(program: Program) -> pl.DataFrame:
    if not program.steps:
        return program.work
    first, end = np.searchsorted(program.work["handed_ns"].to_numpy(), program.steps.edges_ns[[0, -1]], side="right")
    return program.work[int(first) : int(end)]


def _traced_step_ns(program: Program) -> Floats:
    """A step is over when the host has left it and the GPU has finished its work."""
    if not program.steps:
        return np.zeros(0)
    edges_ns, work = program.steps.edges_ns, program.work
    done_ns = np.r_[edges_ns[0], np.maximum.accumulate(work["end_ns"].to_numpy())]
    launched = np.searchsorted(work["handed_ns"].to_numpy(), edges_ns, side="right")
    return np.asarray(np.diff(np.maximum(edges_ns, done_ns[launched])), dtype=np.float64)


def _steps(program: Program, traced_ns: Floats, untraced_ns: Floats | None) -> Steps | None:
    if not (found := program.steps):
        return None
    each_ms = (traced_ns if untraced_ns is None else untraced_ns) / 1e6
    untraced_ms = None if untraced_ns is None else float(each_ms.mean())
    return Steps(found.count, float(traced_ns.mean()) / 1e6, untraced_ms, found.basis, tuple(each_ms.tolist()))

"""The Python stacks behind a trace's gaps, with the profiler's cost taken out."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Floats, Ints
from gpuwhy.analysis.diagnosis import LineCause
from gpuwhy.analysis.lines.charging import Feeder, IdleStack
from gpuwhy.analysis.replay.engine import Replay
from gpuwhy.analysis.traces.python_calls import PythonCalls
from gpuwhy.model.intervals import Intervals, Nested

_BUSY_HOST: dict[str, LineCause] = {"launch_bound": "launches", "host_waiting": "host_work"}


def idle_stacks(calls: PythonCalls, run: Replay, gaps: pl.DataFrame, feeder: Feeder) -> Iterator[IdleStack]:
    """A gap goes to what the host was in meanwhile, but one that follows a synchronization goes to that."""
    idle_ns: dict[LineCause, tuple[Ints, Floats]] = {
        cause: (np.arange(len(calls)), _own_idle_ns(calls.nested, run, Intervals.covering(gaps.filter(cause=kind))))
        for kind, cause in _BUSY_HOST.items()
    }
    idle_ns["synchronization"] = _by_wait(calls.nested, run, gaps.filter(cause="synchronization"))
    for cause, weighted in idle_ns.items():
        for stack, total_ns in calls.by_stack(*weighted).items():
            yield IdleStack(stack, total_ns / 1e9, feeder, traced_cause=cause)


def _own_idle_ns(calls: Nested, run: Replay, gaps: Intervals) -> Floats:
    """The idle time in each call, less that in the calls that it made."""
    within_ns = gaps.covered_within(run.host_time(calls.starts), run.host_time(calls.ends)).astype(np.float64)
    return np.asarray(np.maximum(within_ns - np.bincount(calls.outer + 1, within_ns, len(within_ns) + 1)[1:], 0))


def _by_wait(calls: Nested, run: Replay, gaps: pl.DataFrame) -> tuple[Ints, Floats]:
    """For each gap, the call that made the last wait before its end, and its length."""
    host = run.program.host
    waits = np.flatnonzero(host.waits[run.stretches])
    if not len(waits):
        return waits, np.zeros(0)
    last = waits[np.maximum(np.searchsorted(run.host_ns[waits + 1], gaps["end_ns"].to_numpy(), side="right") - 1, 0)]
    lengths_ns = (gaps["end_ns"] - gaps["start_ns"]).to_numpy().astype(np.float64)
    return calls.innermost(host.traced_end_ns[run.stretches][last] - 1), lengths_ns

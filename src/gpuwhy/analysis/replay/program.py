"""What the host and a GPU have to do, apart from when they did it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Bools, Floats, Ints
from gpuwhy.analysis.replay.steps import StepEdges
from gpuwhy.model.intervals import Intervals

# In place of a row of `work`:
NOTHING = -1
ALL_WORK = -2  # that has been launched so far


@dataclass(frozen=True, eq=False)
class Queues:
    """When each row of `work` may start: at the latest of three times, each with its own delay."""

    stream: Ints  # numbered from 0
    after_launch_ns: Floats
    after_stream_ns: Floats  # after the work before it on its stream; below zero where the two overlap
    awaits: Ints  # a row on another stream, or NOTHING
    after_awaited_ns: Floats
    depth: int  # how many launches may be unfinished before the next one blocks the host


@dataclass(frozen=True, eq=False)
class Stretches:
    """The host's time in order. In each stretch it works, and then launches, waits, or reaches the edge of a step."""

    traced_end_ns: Ints  # the first stretch has no length
    own_ns: Floats  # the host's work, without waits
    launches: Ints  # how many of the next rows of `work`; more than one for a CUDA graph
    awaits: Ints  # a row of `work`, ALL_WORK or NOTHING
    after_awaited_ns: Floats
    after_batch_ns: Floats  # above zero where it waits for a loader's batch: so long after the batch before
    waiting: Intervals  # in the trace's time: all that `own_ns` leaves out

    @property
    def waits(self) -> Bools:
        """Which stretches end in a wait for the GPU."""
        return np.not_equal(self.awaits, NOTHING)

    def own_until(self, traced_ns: Ints) -> Floats:
        """For times of the trace, how much of `own_ns` lies before each, as a running total."""
        ends, times = (at - self.waiting.covered_until(at) for at in (self.traced_end_ns, traced_ns))
        return np.asarray(np.interp(times, ends, self.own_ns.cumsum()))

    def own_within(self, ranges: Intervals) -> Floats:
        """For each stretch, the part of `own_ns` that lies in these ranges of the trace's time."""
        edges = np.unique(np.r_[self.traced_end_ns, ranges.starts, ranges.ends])
        inside_ns = np.r_[0.0, (np.diff(self.own_until(edges)) * ranges.holds(edges[:-1])).cumsum()]
        return np.asarray(np.diff(inside_ns[np.searchsorted(edges, self.traced_end_ns)], prepend=0.0))


@dataclass(frozen=True, eq=False)
class Program:
    work: pl.DataFrame  # the trace's events in the order of their launches, with their traced times
    duration_ns: Floats  # of each row of `work`
    queues: Queues
    host: Stretches
    steps: StepEdges | None

    @property
    def launched_in(self) -> Ints:
        """For each row of `work`, the stretch that ends in its launch."""
        return np.repeat(np.arange(len(self.host.launches)), self.host.launches)

    @property
    def step_stretches(self) -> Ints:
        """The last stretch before each edge of a step."""
        edges_ns = self.steps.edges_ns if self.steps else np.zeros(0, np.int64)
        return np.searchsorted(self.host.traced_end_ns, edges_ns, side="right") - 1

    def between(self, first: int, last: int) -> "Program":
        """What follows one stretch, up to and with a later one. A wait for earlier work becomes one for all work."""
        start, stop = (int(self.host.launches[: at + 1].sum()) for at in (first, last))

        def cut(part: Any, rows: slice) -> dict[str, Any]:
            return {name: column[rows].copy() for name, column in vars(part).items() if isinstance(column, np.ndarray)}

        host = replace(self.host, **cut(self.host, slice(first, last + 1)))
        host.own_ns[0], host.launches[0], host.awaits[0], host.after_batch_ns[0] = 0, 0, NOTHING, 0
        queues, steps = replace(self.queues, **cut(self.queues, slice(start, stop))), self.steps
        if steps:
            edges_ns = steps.edges_ns[(self.step_stretches >= first) & (self.step_stretches <= last)]
            steps = replace(steps, count=len(edges_ns) - 1, edges_ns=edges_ns)
        return Program(
            self.work[start:stop],
            self.duration_ns[start:stop],
            replace(queues, awaits=renumbered(queues.awaits, start, NOTHING)),
            replace(host, awaits=renumbered(host.awaits, start, ALL_WORK)),
            steps,
        )

    def with_durations(self, duration_ns: Floats) -> "Program":
        """Faster or slower work, such as at another precision or batch size. One value for each row of `work`."""
        return replace(self, duration_ns=np.asarray(duration_ns, dtype=np.float64))

    def without_work(self, is_gone: Bools) -> "Program":
        """Takes out rows of `work`, as fusing does. The host time that led to their launches stays: scale that too."""
        delays = {name: np.where(is_gone, 0.0, getattr(self.queues, name)) for name in _DELAYS}
        queues = replace(self.queues, **delays)  # type: ignore[arg-type]
        return replace(self.with_durations(np.where(is_gone, 0.0, self.duration_ns)), queues=queues)

    def with_host_scaled(self, factor: float | Floats) -> "Program":
        """Multiplies the host's own work, by one factor or one for each stretch."""
        return replace(self, host=replace(self.host, own_ns=factor * self.host.own_ns))

    def without_waits(self, is_gone: Bools | bool = True) -> "Program":
        """The host no longer waits for the GPU or a loader at the end of these stretches, or of any."""
        host = self.host
        awaits, after_batch_ns = np.where(is_gone, NOTHING, host.awaits), np.where(is_gone, 0.0, host.after_batch_ns)
        return replace(self, host=replace(host, awaits=awaits, after_batch_ns=after_batch_ns))

    def with_loader_scaled(self, factor: float) -> "Program":
        """Multiplies the time between the batches of a DataLoader whose workers set the pace."""
        return replace(self, host=replace(self.host, after_batch_ns=self.host.after_batch_ns * factor))


_DELAYS = ("after_launch_ns", "after_stream_ns", "after_awaited_ns")


def renumbered(awaits: Ints, first_row: int, if_earlier: int) -> Ints:
    """The awaited rows, counted from `first_row`."""
    return np.where(awaits < 0, awaits, np.where(awaits < first_row, if_earlier, awaits - first_row))

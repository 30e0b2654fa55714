"""Steps through a program: the host's clock, and the end of each stream's queue."""

from dataclasses import dataclass
from math import inf

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Floats, Ints
from gpuwhy.analysis.replay.program import ALL_WORK, NOTHING, Program, renumbered

_STEADY_PASSES = 2  # the first fills the queues, and from then on each ends as far after the one before


@dataclass(frozen=True, eq=False)
class Replay:
    """Times are on the replay's own clock."""

    program: Program
    stretches: slice  # those that were run
    rows: slice  # of `program.work`
    start_ns: Floats  # of each of those rows
    end_ns: Floats
    host_ns: Floats  # when the first of those stretches began, and when each ended
    done_ns: Floats  # at the same places: when the host was there and the GPU had finished all that it had been given

    @property
    def length_ns(self) -> float:
        return float(self.done_ns[-1] - self.done_ns[0])

    @property
    def step_ns(self) -> Floats:
        """The length of each step. Empty if the program has none."""
        edges = self.program.step_stretches
        return np.asarray(np.diff(self.done_ns[edges - self.stretches.start + 1]))

    @property
    def step_count(self) -> int:
        """A program without steps counts as one."""
        return max(len(self.step_ns), 1)

    def host_time(self, traced_ns: Ints) -> Ints:
        """Where moments of the traced host fall in the replay. Those before or after it go to its ends."""
        host = self.program.host
        ends = host.traced_end_ns[self.stretches.start - 1 : self.stretches.stop]
        traced_ns = traced_ns.clip(ends[0], ends[-1])
        before = np.searchsorted(ends, traced_ns, side="right") - 1
        moved_ns = self.host_ns[before] + host.own_until(traced_ns) - host.own_until(ends)[before]
        return np.asarray(moved_ns.round(), dtype=np.int64)

    def moved(self, host_events: pl.DataFrame) -> pl.DataFrame:
        """Host events at their replayed times."""
        times = {name: self.host_time(host_events[name].to_numpy()) for name in ("start_ns", "end_ns")}
        return host_events.with_columns(**times).filter(pl.col("end_ns") > pl.col("start_ns"))

    def events(self) -> pl.DataFrame:
        """The work that was run, as a trace would have shown it, sorted by start."""
        work = self.program.work[self.rows]
        launches = (
            pl.when(pl.col(name).is_not_null()).then(pl.Series(self.host_time(work[name].fill_null(0).to_numpy())))
            for name in ("launch_start_ns", "launch_end_ns")
        )
        start_ns, end_ns = (times.round().astype(np.int64) for times in (self.start_ns, self.end_ns))
        moved = dict(zip(("launch_start_ns", "launch_end_ns"), launches, strict=True))
        return work.with_columns(start_ns=start_ns, end_ns=end_ns, **moved).sort("start_ns", maintain_order=True)


def replay(program: Program, *, steady: bool = True) -> Replay:
    """Runs the program's steps as they run in a long job. Without steps, or if not `steady`, runs it all once.

    A trace begins with an empty queue and ends by draining it, whereas in a long job the host launches a step while the
    GPU still works on the one before. So the steps are run twice in a row, and the second time is returned.
    """
    edges = program.step_stretches
    if steady and len(edges):
        return _run(program, slice(int(edges[0]) + 1, int(edges[-1]) + 1), _STEADY_PASSES)
    return _run(program, slice(1, len(program.host.own_ns)), 1)


def _run(program: Program, stretches: slice, passes: int) -> Replay:
    host, queues = program.host, program.queues
    rows = slice(int(host.launches[: stretches.start].sum()), int(host.launches[: stretches.stop].sum()))

    awaits = renumbered(host.awaits, rows.start, ALL_WORK)
    of_host = (host.own_ns, host.launches, awaits, host.after_awaited_ns, host.after_batch_ns)
    awaits = renumbered(queues.awaits, rows.start, NOTHING)
    of_work = (queues.stream, queues.after_launch_ns, queues.after_stream_ns, awaits, queues.after_awaited_ns)
    host_columns = [column[stretches].tolist() for column in of_host]
    work_columns = [column[rows].tolist() for column in (*of_work, program.duration_ns)]

    now = done = 0.0
    batch_at, depth = -inf, queues.depth
    stream_ends = [-inf] * (int(queues.stream.max(initial=0)) + 1)
    launch_ends = [-inf] * depth
    for _ in range(passes):
        work, ends, host_ns = zip(*work_columns, strict=True), [done], [now]
        for own_ns, launches, awaited, after_awaited_ns, after_batch_ns in zip(*host_columns, strict=True):
            now += own_ns
            if launches:
                if launch_ends[-depth] > now:
                    now = launch_ends[-depth]
                for stream, after_launch_ns, after_stream_ns, other, after_other_ns, duration_ns in work:
                    start, queue_end = now + after_launch_ns, stream_ends[stream]
                    if queue_end + after_stream_ns > start:
                        start = queue_end + after_stream_ns
                    if other != NOTHING and ends[other + 1] + after_other_ns > start:
                        start = ends[other + 1] + after_other_ns
                    ends.append(end := start + duration_ns)
                    if end > queue_end:
                        stream_ends[stream] = end
                    if not (launches := launches - 1):
                        break
                launch_ends.append(end)
            elif awaited != NOTHING:
                now = max(now, (max(stream_ends) if awaited == ALL_WORK else ends[awaited + 1]) + after_awaited_ns)
            elif after_batch_ns:
                now = batch_at = max(now, batch_at + after_batch_ns)
            host_ns.append(now)
        done = max(done, now, *stream_ends)
    end_ns, host_times = np.array(ends), np.array(host_ns)  # the first end is that of the pass before
    done_ns = np.maximum.accumulate(end_ns)[np.r_[0, host.launches[stretches].cumsum()]]
    start_ns = end_ns[1:] - program.duration_ns[rows]
    return Replay(program, stretches, rows, start_ns, end_ns[1:], host_times, np.maximum(done_ns, host_times))

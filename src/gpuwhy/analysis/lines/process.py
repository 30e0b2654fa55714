"""One process's stack samples, as arrays."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats, Ints
from gpuwhy.analysis.lines.activity import activity_during
from gpuwhy.analysis.samples.series import Series


@dataclass
class Process:
    """A row is a stretch of time. An entry is a stack's part of a row."""

    rows: pl.DataFrame
    series: Series  # of its GPU

    def __post_init__(self) -> None:
        self.gpu, self.pid, self.rank = (self.rows[name][0] for name in ("gpu", "pid", "rank"))
        self.end_s, self.span_s, self.busy_s = (self.rows[name].to_numpy() for name in ("time_s", "span_s", "busy_s"))
        self.start_s = self.end_s - self.span_s
        self.activity = activity_during(self.series, self.start_s, self.end_s)
        entries = self.rows.select("stacks", "empty_s", "unsure_s").with_row_index("row")
        entries = entries.explode("stacks", "empty_s", "unsure_s").drop_nulls()
        self.row: Ints = entries["row"].to_numpy().astype(np.int64)
        ids, self.stack = np.unique(entries["stacks"].to_numpy(), return_inverse=True)  # `stack` is a place in `ids`
        self.ids: list[int] = ids.tolist()
        self.empty_s, self.unsure_s = (entries[name].to_numpy().astype(np.float64) for name in ("empty_s", "unsure_s"))
        self.seconds: Floats = self.empty_s + self.unsure_s

    def by_stack(self, seconds: Floats) -> Floats:
        return np.bincount(self.stack, seconds, minlength=len(self.ids)).astype(np.float64)

    def uses_default_stream(self, rows: Bools | slice = slice(None)) -> bool:
        return bool(self.busy_s[rows].sum() > th.STREAM_UNUSED_SHARE * self.span_s[rows].sum())

    def overlaps(self, other: "Process") -> bool:
        shared_s = min(self.end_s[-1], other.end_s[-1]) - max(self.start_s[0], other.start_s[0])
        return bool(other is not self and other.gpu == self.gpu and shared_s > 0)

    @cached_property
    def stands_still(self) -> bool:
        return bool(self.by_stack(self.seconds).max(initial=0) >= th.STANDS_STILL_SHARE * self.span_s.sum())

    def start_up_rows(self, place_of: Callable[[int], Hashable]) -> int:
        """Start-up lasts to the last early stall at a place that the job then all but leaves."""
        work_s = np.cumsum(np.fmax(self.busy_s, self.activity.mean * self.span_s))
        if not work_s[-1] > 0:
            return 0
        is_early = self.row < np.searchsorted(work_s, min(th.EARLY_WORK_SHARE * work_s[-1], th.EARLY_WORK_S)) + 1
        numbers: dict[Hashable, int] = {}
        places = [numbers.setdefault(place_of(stack_id), len(numbers)) for stack_id in self.ids]
        place = np.array(places, dtype=np.int64)[self.stack]
        early_s, later_s = (np.bincount(place, self.seconds * part)[place] for part in (is_early, ~is_early))
        is_stall = (early_s >= th.START_UP_STALL_S) | (work_s[self.row] == 0)
        is_once = is_early & is_stall & (later_s < th.ONCE_RATIO * early_s)
        once_s = np.bincount(self.row, self.seconds * is_once, minlength=len(self.span_s))
        stalled = np.flatnonzero(once_s >= self.span_s / 2)
        if not len(stalled):
            return 0
        last = int(stalled[-1])
        return last + 1 + int(once_s[last + 1 : last + 2].sum() > 0)

"""Sets of time intervals."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

Times = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Intervals:
    """Sorted intervals that do not touch, in nanoseconds."""

    starts: Times
    ends: Times

    @classmethod
    def covering(cls, events: pl.DataFrame) -> "Intervals":
        """The union of the rows' `start_ns` to `end_ns`."""
        starts, ends = events["start_ns"].to_numpy(), events["end_ns"].to_numpy()
        if not len(starts):
            return cls(starts, ends)
        order = np.argsort(starts, kind="stable")
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        apart = starts[1:] > reach[:-1]
        return cls(starts[np.r_[True, apart]], reach[np.r_[apart, True]])

    @property
    def total_ns(self) -> int:
        return int((self.ends - self.starts).sum())

    def covered_until(self, times: Times) -> Times:
        """How much of the time before each of `times` is covered."""
        if not len(self.starts):
            return np.zeros_like(times)
        lengths = self.ends - self.starts
        latest = np.maximum(np.searchsorted(self.starts, times, side="right") - 1, 0)
        covered: Times = (lengths.cumsum() - lengths)[latest] + (times - self.starts[latest]).clip(0, lengths[latest])
        return covered

    def holds(self, times: Times) -> NDArray[np.bool_]:
        return np.searchsorted(self.starts, times, side="right") > np.searchsorted(self.ends, times, side="right")

    def covered_within(self, starts: Times, ends: Times) -> Times:
        return self.covered_until(ends) - self.covered_until(starts)


class Nested:
    """Calls within calls, sorted by start and then the longest first. They are known by position, and -1 is none."""

    def __init__(self, starts: Times, ends: Times) -> None:
        self.starts, self.ends = starts, ends
        self.outer = np.arange(len(starts)) - 1
        self._climb(self.outer, ends)

    def innermost(self, times: Times) -> Times:
        latest = np.searchsorted(self.starts, times, side="right") - 1
        self._climb(latest, times)
        return latest

    def _climb(self, at: Times, until: Times) -> None:
        """Moves each of `at` outwards to the first call that lasts `until` its time."""
        moving = np.flatnonzero(at >= 0)
        while len(moving := moving[(at[moving] >= 0) & (self.ends[at[moving]] < until[moving])]):
            at[moving] = self.outer[at[moving]]


class Slices:
    """Time cut at every start and end of some events, so that the same ones run throughout each slice."""

    def __init__(self, events: pl.DataFrame) -> None:
        times = np.r_[events["start_ns"].to_numpy(), events["end_ns"].to_numpy()]
        self.edges, at = np.unique(times, return_inverse=True)
        self.first, self.last = at[: len(events)], at[len(events) :]  # each event's own edges

    def sum_of_running(self, amounts: NDArray[np.float64]) -> NDArray[np.float64]:
        size = len(self.edges)
        steps = np.bincount(self.first, amounts, size) - np.bincount(self.last, amounts, size)
        return steps.cumsum(dtype=np.float64)[:-1]

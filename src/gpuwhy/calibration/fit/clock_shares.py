"""Which kernels a clock reading depends on, and how much on each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.profiles.profile import Profile


@dataclass(frozen=True)
class Timeline:
    """What ran. `kernel` numbers the kernels from 0."""

    start_ms: Floats
    end_ms: Floats
    kernel: NDArray[np.int64]


@dataclass(frozen=True)
class Rule:
    """The governor, as far as a reading depends on it. An immediate one has no tick."""

    tick_ms: float | None
    window_ms: float
    lowest_mhz: float
    top_mhz: float

    @classmethod
    def of(cls, profile: Profile) -> "Rule":
        tick_ms = profile.tick_ms if profile.windowed else None
        return cls(tick_ms, profile.window_ms, profile.lowest_clock_mhz, profile.top_clock_mhz)


class Shares:
    """Each kernel's share of any stretch of time. Kernels that overlap split it evenly."""

    def __init__(self, timeline: Timeline) -> None:
        edges, places = np.unique(np.concatenate((timeline.start_ms, timeline.end_ms)), return_inverse=True)
        first, last = np.split(places, 2)
        running = np.cumsum(np.bincount(first, minlength=len(edges)) - np.bincount(last, minlength=len(edges)))
        self._edges = edges
        self._earned = np.concatenate(([0.0], np.cumsum(np.diff(edges) / np.maximum(running[:-1], 1))))
        self._marks = []
        for kernel in range(int(timeline.kernel.max()) + 1):
            marks = [np.sort(self._earned[ends[timeline.kernel == kernel]]) for ends in (first, last)]
            self._marks.append([(mark, np.concatenate(([0.0], np.cumsum(mark)))) for mark in marks])

    def total_ms(self) -> Floats:
        return np.asarray(self._until(self._edges[-1:])[0])

    def behind(self, read_ms: Floats, tick_ms: float, window_ms: float) -> Floats:
        """The shares of each reading's window, averaged over how long ago the last tick may have been."""
        ages_ms = (np.arange(5) + 0.5) / 5 * tick_ms
        return np.asarray(np.mean([self.before(read_ms - age_ms, window_ms) for age_ms in ages_ms], axis=0))

    def around(self, read_ms: Floats, blur_ms: float) -> Floats:
        """The shares at each reading, whose time is known only to within `blur_ms`."""
        return self.before(read_ms + blur_ms / 2, blur_ms)

    def before(self, ends_ms: Floats, length_ms: float) -> Floats:
        """A row for each stretch and a column for each kernel, then one for idle time."""
        shares = np.maximum(self._until(ends_ms) - self._until(ends_ms - length_ms), 0) / length_ms
        return np.column_stack((shares, np.maximum(1 - shares.sum(axis=1), 0)))

    def _until(self, times_ms: Floats) -> Floats:
        earned = np.interp(times_ms, self._edges, self._earned)

        def since(mark: Floats, sums: Floats) -> Any:
            passed = np.searchsorted(mark, earned)
            return passed * earned - sums[passed]

        return np.column_stack([since(*starts) - since(*ends) for starts, ends in self._marks])

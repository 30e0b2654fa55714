"""Which kernels a clock reading depends on, how much on each, and the clocks that then fit the readings."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuwhy.calibration.fit.settled_points import CLOCK_STEP_MHZ
from gpuwhy.calibration.solvers import linear_fit
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.profiles.profile import Profile

ROUNDING_MHZ = CLOCK_STEP_MHZ / math.sqrt(12)
STAMP_DOUBT_MS = 1.0  # a reading's time, against the GPU's
SHIFT_MS = 5.0  # a log's clock and a trace's can differ by this, and a driver's answer be this old
CLEARLY_BETTER = 0.75  # a fit that leaves less than this of another's misfit
SPARE_READINGS = 10  # with fewer beyond the unknowns, the misfit says little of the noise


@dataclass(frozen=True)
class Timeline:
    """What ran. `kernel` numbers the kernels from 0."""

    start_ms: Floats
    end_ms: Floats
    kernel: NDArray[np.int64]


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


@dataclass(frozen=True)
class Fit:
    design: Floats  # a row for each reading, and a column for each kernel and for idle time
    clocks_mhz: Floats
    residuals_mhz: Floats

    @property
    def misfit_mhz(self) -> float:
        return float(np.sqrt(np.mean(self.residuals_mhz**2)))

    @property
    def spare_readings(self) -> int:
        return int(len(self.design) - np.linalg.matrix_rank(self.design))


@dataclass(frozen=True)
class Readings:
    """Clock readings, beside what ran on a GPU with this profile."""

    shares: Shares
    at_ms: Floats
    clock_mhz: Floats
    profile: Profile

    def fit(self, design: Floats) -> Fit:
        """A faint pull to the mean clock settles what the readings leave open."""
        bounds_mhz = self.profile.lowest_clock_mhz, self.profile.top_clock_mhz
        pull = ROUNDING_MHZ / self.profile.top_clock_mhz * np.eye(design.shape[1])
        wanted = np.concatenate((self.clock_mhz, pull.diagonal() * self.clock_mhz.mean()))
        r = np.asarray(np.linalg.qr(np.column_stack((np.vstack((design, pull)), wanted)), mode="r"))[: len(pull)]
        clocks_mhz = linear_fit(r[:, :-1], r[:, -1], *bounds_mhz)
        return Fit(design, clocks_mhz, self.clock_mhz - design @ clocks_mhz)

    def fit_at_once(self, shift_ms: float, blur_ms: float) -> Fit:
        """As if each reading showed the kernel that ran at its time, which is known only to within `blur_ms`."""
        return self.fit(self.shares.before(self.at_ms + shift_ms + blur_ms / 2, blur_ms))

    def fit_behind(self, shift_ms: float, window_ms: float) -> Fit:
        """As if each showed a window, averaged over how long ago the last tick may have been."""
        ages_ms = (np.arange(5) + 0.5) / 5 * self.profile.tick_ms
        designs = [self.shares.before(self.at_ms + shift_ms - age_ms, window_ms) for age_ms in ages_ms]
        return self.fit(np.mean(designs, axis=0))

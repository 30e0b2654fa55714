"""The paper's open problem: each kernel's characteristic clock, from a run in which none is ever alone.

By Lemma 4 a clock reading is the mean of the kernels' clocks, weighted by their shares of the window before it. That
is one linear equation for each reading, solved here by bounded least squares.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import lsq_linear
from scipy.sparse.csgraph import connected_components

from gpuwhy.governor.calibration.points import CLOCK_STEP_MHZ
from gpuwhy.governor.demand import Flags, Floats
from gpuwhy.governor.profile import Profile

SEPARATED_WITHIN = 0.05  # of the top clock: a wider 95% range is not given as a kernel's clock
POOR_FIT = 0.04  # of the top clock. An unknown phase of the tick leaves up to about 0.03
_SIGMAS = 2.0
_ROUNDING_MHZ = CLOCK_STEP_MHZ / math.sqrt(12)
_STAMP_DOUBT_MS = 1.0  # a reading's time, against the GPU's
_SHIFT_MS = 5.0  # a log's clock and a trace's can differ by this, and a driver's answer be this old
_PHASES = 20
_PHASE_GAIN = 0.7  # a phase is taken as found if it leaves less than this of the misfit without one
_MOSTLY_IDLE = 0.9  # a GPU that rests drops its clock, for reasons other than the governor's
_SPARE_READINGS = 10  # with fewer beyond the unknowns, the misfit says little of the noise
_MOST_READINGS = 5000
_ALIKE = 0.9  # the cosine between two kernels' shares from which they go together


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


@dataclass(frozen=True)
class Estimate:
    """The time-weighted clock of one kernel or of several, with its 95% range."""

    kernels: tuple[int, ...]
    time_share: float  # of the busy time
    clock_mhz: float | None  # None where the range is too wide
    low_mhz: float
    high_mhz: float
    too_brief: bool = False


@dataclass(frozen=True)
class Separation:
    kernels: tuple[Estimate, ...]  # one for each
    groups: tuple[Estimate, ...]  # those without a clock, with the ones that they cannot be told from
    readings: int
    misfit_mhz: float


class _Shares:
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


def separate(timeline: Timeline, read_ms: Floats, clock_mhz: Floats, rule: Rule) -> Separation | None:
    """None if no reading has its whole window inside the timeline."""
    shares = _Shares(timeline)
    reach_ms = rule.window_ms + rule.tick_ms if rule.tick_ms else 0.0
    inside = (read_ms - reach_ms >= timeline.start_ms.min()) & (read_ms <= timeline.end_ms.max())
    # Readings within one tick repeat one another.
    spacing_ms = max(rule.tick_ms or _STAMP_DOUBT_MS, np.ptp(timeline.end_ms) / _MOST_READINGS)
    rows = np.flatnonzero(inside)[np.unique(read_ms[inside] // spacing_ms, return_index=True)[1]]
    rows = rows[_design(shares, read_ms[rows], rule)[:, -1] < _MOSTLY_IDLE]
    if not len(rows):
        return None
    read_ms, clock_mhz = read_ms[rows], clock_mhz[rows]
    designs = [_design(shares, read_ms + shift_ms, rule) for shift_ms in (0, -_SHIFT_MS, _SHIFT_MS)]
    if not rule.tick_ms:
        # Without a window to blur it, a small shift gives the reading to another kernel. Only one shift fits.
        shifted = (_design(shares, read_ms + shift, rule) for shift in np.linspace(-_SHIFT_MS, _SHIFT_MS, 21))
        designs = [min(shifted, key=lambda design: _misfit_mhz(design, clock_mhz, rule))]
    elif phased := _with_phase(shares, read_ms, clock_mhz, rule, _misfit_mhz(designs[0], clock_mhz, rule)):
        designs = phased
    return _Solution(designs, clock_mhz, rule, shares.total_ms()).separation()


def _design(shares: _Shares, read_ms: Floats, rule: Rule) -> Floats:
    """The shares behind each reading, averaged over how long ago the last tick may have been."""
    if not rule.tick_ms:
        return shares.before(read_ms + _STAMP_DOUBT_MS / 2, _STAMP_DOUBT_MS)
    ages_ms = (np.arange(5) + 0.5) / 5 * rule.tick_ms
    return np.asarray(np.mean([shares.before(read_ms - age_ms, rule.window_ms) for age_ms in ages_ms], axis=0))


def _with_phase(shares: _Shares, read_ms: Floats, clock_mhz: Floats, rule: Rule, misfit_mhz: float) -> list[Floats]:
    """The shares at the ticks themselves, and a little to each side, if the readings show when the ticks fall."""
    tick_ms = rule.tick_ms or 0.0

    def design(phase_ms: float, shift_ms: float = 0.0) -> Floats:
        return shares.before(read_ms - (read_ms - phase_ms) % tick_ms + shift_ms, rule.window_ms)

    phases_ms = np.arange(_PHASES) / _PHASES * tick_ms
    least_mhz, phase_ms = min((_misfit_mhz(design(phase_ms), clock_mhz, rule), phase_ms) for phase_ms in phases_ms)
    enough = len(read_ms) >= design(0).shape[1] + 2 * _SPARE_READINGS  # or else some phase fits by chance
    found = enough and least_mhz < _PHASE_GAIN * misfit_mhz
    return [design(phase_ms, shift_ms) for shift_ms in (0, -_STAMP_DOUBT_MS, _STAMP_DOUBT_MS)] if found else []


def _solve(design: Floats, clock_mhz: Floats, rule: Rule) -> Floats:
    """A faint pull to the mean clock settles what the readings leave open."""
    pull = _ROUNDING_MHZ / rule.top_mhz * np.eye(design.shape[1])
    wanted = np.concatenate((clock_mhz, pull.diagonal() * clock_mhz.mean()))
    q, r = np.linalg.qr(np.vstack((design, pull)))
    return np.asarray(lsq_linear(r, q.T @ wanted, bounds=(rule.lowest_mhz, rule.top_mhz), method="bvls").x)


def _misfit_mhz(design: Floats, clock_mhz: Floats, rule: Rule) -> float:
    return float(np.sqrt(np.mean((design @ _solve(design, clock_mhz, rule) - clock_mhz) ** 2)))


class _Solution:
    """The first design gives the clocks. The others show how much they depend on the exact alignment."""

    def __init__(self, designs: list[Floats], clock_mhz: Floats, rule: Rule, total_ms: Floats) -> None:
        self._design, self._rule, self._total_ms = designs[0], rule, total_ms
        self._clocks_mhz, *others = (_solve(design, clock_mhz, rule) for design in designs)
        self._moves_mhz = [other - self._clocks_mhz for other in others]
        residuals = clock_mhz - self._design @ self._clocks_mhz
        self._misfit_mhz = float(np.sqrt(np.mean(residuals**2)))
        spare = len(clock_mhz) - np.linalg.matrix_rank(self._design)
        least_mhz = _ROUNDING_MHZ if spare >= _SPARE_READINGS else POOR_FIT * rule.top_mhz
        self._noise_mhz = max(math.sqrt(residuals @ residuals / max(spare, 1)), least_mhz)
        self._variance = self._noise_mhz**2 * _readings_per_independent_one(residuals)
        # Before any reading, a clock can be anywhere in its range.
        prior = np.eye(self._design.shape[1]) / rule.top_mhz**2
        self._covariance = np.linalg.inv(self._design.T @ self._design / self._variance + prior)

    def separation(self) -> Separation:
        kernels = tuple(self._estimate((kernel,)) for kernel in range(len(self._total_ms)))
        unknown = np.array([estimate.clock_mhz is None for estimate in kernels])
        brief = np.array([estimate.too_brief for estimate in kernels])
        groups = [*self._going_together(unknown & ~brief), tuple(np.flatnonzero(brief).tolist())]
        estimates = tuple(self._estimate(group) for group in groups if group)
        return Separation(kernels, estimates, len(self._design), self._misfit_mhz)

    def _going_together(self, among: Flags) -> list[tuple[int, ...]]:
        """Kernels whose shares rise and fall together. Those with no such partner make one last group."""
        members = np.flatnonzero(among)
        columns = self._design[:, members] / np.linalg.norm(self._design[:, members], axis=0)
        _, labels = connected_components(columns.T @ columns >= _ALIKE)
        labels = np.where(np.bincount(labels)[labels] > 1, labels, len(members))
        return [tuple(members[labels == label].tolist()) for label in np.unique(labels)]

    def _estimate(self, kernels: tuple[int, ...]) -> Estimate:
        rule, chosen = self._rule, list(kernels)
        weights = np.zeros(self._design.shape[1])
        weights[chosen] = self._total_ms[chosen] / self._total_ms[chosen].sum()
        clock_mhz = float(weights @ self._clocks_mhz)
        # More readings shrink none of these: the alignment, the clock's rounding, and a model that does not fit.
        moved_mhz = max((abs(float(weights @ move)) for move in self._moves_mhz), default=0.0)
        unexplained_mhz = self._misfit_mhz if self._misfit_mhz > POOR_FIT * rule.top_mhz else 0.0
        scatter_mhz = _SIGMAS * math.sqrt(weights @ self._covariance @ weights + _ROUNDING_MHZ**2)
        doubt_mhz = math.hypot(scatter_mhz, moved_mhz, _SIGMAS * unexplained_mhz)
        low_mhz = min(max(clock_mhz - doubt_mhz, float(weights @ self._floors_mhz())), clock_mhz)
        high_mhz = min(clock_mhz + doubt_mhz, rule.top_mhz)
        separated = max(clock_mhz - low_mhz, high_mhz - clock_mhz) <= SEPARATED_WITHIN * rule.top_mhz
        # Its share is too small for its clock to show, even if every other clock were known.
        sizes = np.linalg.norm(self._design[:, chosen], axis=0)
        brief = bool((sizes * SEPARATED_WITHIN * rule.top_mhz < _SIGMAS * math.sqrt(self._variance)).all())
        share = float(self._total_ms[chosen].sum() / self._total_ms.sum())
        return Estimate(kernels, share, clock_mhz if separated else None, low_mhz, high_mhz, brief and not separated)

    def _floors_mhz(self) -> Floats:
        """No clock is above the top, so a window near the top bounds every kernel in it, separated or not."""
        top_mhz = self._rule.top_mhz
        shortfall_mhz = top_mhz - self._design @ self._clocks_mhz + _SIGMAS * self._noise_mhz
        floors_mhz = top_mhz - (shortfall_mhz[:, None] / np.maximum(self._design, 1e-9)).min(axis=0)
        return np.asarray(np.maximum(floors_mhz, self._rule.lowest_mhz))


def _readings_per_independent_one(residuals: Floats) -> float:
    """Neighbouring readings share most of a window, and a warming card moves them all."""
    power, count = float(residuals @ residuals), 1.0
    for lag in range(1, len(residuals) // 4):
        if (together := float(residuals[lag:] @ residuals[:-lag])) <= 0:
            break
        count += 2 * together / power
    return count

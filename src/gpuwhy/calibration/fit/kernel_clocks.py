"""The paper's open problem: each kernel's characteristic clock, from a run in which none is ever alone.

By Lemma 4 a clock reading is the mean of the kernels' clocks, weighted by their shares of the window before it. That
is one linear equation for each reading, solved here by bounded least squares.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpuwhy.calibration.fit.clock_shares import (
    CLEARLY_BETTER,
    ROUNDING_MHZ,
    SPARE_READINGS,
    STAMP_DOUBT_MS,
    Fit,
    Readings,
    Shares,
    Timeline,
)
from gpuwhy.calibration.fit.settled_points import CLOCK_STEP_MHZ
from gpuwhy.calibration.governors import recogniser_of
from gpuwhy.simulator.cost.demand import Flags, Floats
from gpuwhy.simulator.profiles.profile import Profile

SEPARATED_WITHIN = 0.05  # of the top clock: a wider 95% range is not given as a kernel's clock
_POOR_FIT = 0.04  # of the top clock. An unknown phase of the tick leaves up to about 0.03
_SIGMAS = 2.0
_RIVAL_WINDOWS = (0.25, 0.5, 0.75, 1.0, 1.3, 1.7, 2.5)  # of the assumed one
_RIVAL_SHIFTS_MS = (-100, -60, -40, -20, 20, 40)
_BEYOND_RIVAL = 1.5  # a rival is itself a guess, so the truth can lie past it
_MOSTLY_IDLE = 0.9  # a GPU that rests drops its clock, for reasons other than the governor's
_LEAST_SIGHTINGS = 3
_MOST_READINGS = 2000
_ALIKE = 0.9  # the cosine between two kernels' shares from which they go together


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
    too_few_readings: bool  # for so many kernels
    poor_fit: bool  # the readings do not follow the rule, or follow another better
    shown: bool = True  # under this kind of governor, the readings say something of a kernel's own clock


def separate(timeline: Timeline, read_ms: Floats, clock_mhz: Floats, profile: Profile) -> Separation | None:
    """None if no reading has its whole window inside the timeline's work."""
    shares, kind = Shares(timeline), recogniser_of(profile.governor)
    tick_ms, window_ms = kind.averaging_ms(profile)
    inside = (read_ms - (window_ms + tick_ms) >= timeline.start_ms.min()) & (read_ms <= timeline.end_ms.max())
    # Readings within one tick repeat one another.
    spacing_ms = max(tick_ms, STAMP_DOUBT_MS, np.ptp(timeline.end_ms) / _MOST_READINGS)
    rows = np.flatnonzero(inside)[np.unique(read_ms[inside] // spacing_ms, return_index=True)[1]]
    rows = rows[shares.before(read_ms[rows], profile.window_ms)[:, -1] < _MOSTLY_IDLE]
    if not len(rows):
        return None
    readings = Readings(shares, read_ms[rows], clock_mhz[rows], profile)
    if not (fits := kind.fits(readings)):
        return _not_shown(readings)
    best, *nearby = fits
    # If the governor is not the one assumed, or the readings are older or newer than their stamps.
    rivals = [
        readings.fit_at_once(0, STAMP_DOUBT_MS),
        *(readings.fit_behind(0, scale * profile.window_ms) for scale in _RIVAL_WINDOWS),
        *(readings.fit_behind(shift_ms, profile.window_ms) for shift_ms in _RIVAL_SHIFTS_MS),
    ]
    rivals = [rival for rival in rivals if rival.misfit_mhz < best.misfit_mhz]
    return _Solution(best, nearby, rivals, profile, shares.total_ms()).separation()


def _not_shown(readings: Readings) -> Separation:
    total_ms, span_mhz = readings.shares.total_ms(), (readings.profile.lowest_clock_mhz, readings.profile.top_clock_mhz)
    kernels = tuple(Estimate((k,), float(ms / total_ms.sum()), None, *span_mhz) for k, ms in enumerate(total_ms))
    together = Estimate(tuple(range(len(kernels))), 1.0, None, *span_mhz)
    spread_mhz = float(readings.clock_mhz.std())
    return Separation(kernels, (together,), len(readings.at_ms), spread_mhz, False, False, shown=False)


class _Solution:
    """The best fit gives the clocks. The others show how much those depend on what is assumed."""

    def __init__(self, best: Fit, nearby: list[Fit], rivals: list[Fit], profile: Profile, total_ms: Floats) -> None:
        self._design, self._clocks_mhz, self._misfit_mhz = best.design, best.clocks_mhz, best.misfit_mhz
        self._lowest_mhz, self._top_mhz = profile.lowest_clock_mhz, profile.top_clock_mhz
        self._total_ms, self._spare_readings = total_ms, best.spare_readings
        self._moves_mhz = [other.clocks_mhz - best.clocks_mhz for other in nearby]
        self._moves_mhz += [_BEYOND_RIVAL * (rival.clocks_mhz - best.clocks_mhz) for rival in rivals]
        residuals, spare = best.residuals_mhz, best.spare_readings
        outdone = any(rival.misfit_mhz < CLEARLY_BETTER * best.misfit_mhz for rival in rivals)
        self._poor_fit = best.misfit_mhz > _POOR_FIT * self._top_mhz or (
            outdone and spare >= SPARE_READINGS and best.misfit_mhz > CLOCK_STEP_MHZ
        )
        least_mhz = ROUNDING_MHZ if spare >= SPARE_READINGS else _POOR_FIT * self._top_mhz
        self._noise_mhz = max(math.sqrt(residuals @ residuals / max(spare, 1)), least_mhz)
        self._variance = self._noise_mhz**2 * _readings_per_independent_one(residuals)
        # Before any reading, a clock can be anywhere in its range.
        prior = np.eye(self._design.shape[1]) / self._top_mhz**2
        self._covariance = np.linalg.inv(self._design.T @ self._design / self._variance + prior)
        # How far the clocks move without each reading, since a short kernel's can rest on one.
        gains = self._design @ self._covariance / self._variance
        leverage = (gains * self._design).sum(axis=1)
        self._pulls_mhz = gains * (residuals / np.maximum(1 - leverage, 1e-9))[:, None]

    def separation(self) -> Separation:
        kernels = tuple(self._estimate((kernel,)) for kernel in range(len(self._total_ms)))
        unknown = np.array([estimate.clock_mhz is None for estimate in kernels])
        brief = np.array([estimate.too_brief for estimate in kernels])
        groups = [*self._going_together(unknown & ~brief), tuple(np.flatnonzero(brief).tolist())]
        too_few = self._spare_readings < SPARE_READINGS
        if too_few:
            groups = [tuple(np.flatnonzero(unknown).tolist())]
        estimates = tuple(self._estimate(group) for group in groups if group)
        return Separation(kernels, estimates, len(self._design), self._misfit_mhz, too_few, self._poor_fit)

    def _going_together(self, among: Flags) -> list[tuple[int, ...]]:
        """Kernels whose shares rise and fall together. Those with no such partner make one last group."""
        members = np.flatnonzero(among)
        columns = self._design[:, members] / np.linalg.norm(self._design[:, members], axis=0)
        is_linked = np.linalg.matrix_power(columns.T @ columns >= _ALIKE, len(members))  # through others too
        labels = np.array([row.argmax() for row in is_linked], dtype=int)
        labels = np.where(np.bincount(labels)[labels] > 1, labels, len(members))
        return [tuple(members[labels == label].tolist()) for label in np.unique(labels)]

    def _estimate(self, kernels: tuple[int, ...]) -> Estimate:
        chosen = list(kernels)
        weights = np.zeros(self._design.shape[1])
        weights[chosen] = self._total_ms[chosen] / self._total_ms[chosen].sum()
        clock_mhz = float(weights @ self._clocks_mhz)
        # More readings shrink none of these: the alignment, the clock's rounding, and a model that does not fit.
        moved_mhz = max((abs(float(weights @ move)) for move in self._moves_mhz), default=0.0)
        unexplained_mhz = self._misfit_mhz * self._poor_fit
        variance = max(weights @ self._covariance @ weights, np.sum((self._pulls_mhz @ weights) ** 2))
        scatter_mhz = _SIGMAS * math.sqrt(variance + ROUNDING_MHZ**2)
        doubt_mhz = math.hypot(scatter_mhz, moved_mhz, _SIGMAS * unexplained_mhz)
        together = self._design[:, chosen].sum(axis=1) ** 2
        # A few readings can all be a neighbour's, and nothing would show it.
        if unseen := bool(together.sum() <= _LEAST_SIGHTINGS * together.max()):
            doubt_mhz = self._top_mhz
        low_mhz = min(max(clock_mhz - doubt_mhz, float(weights @ self._floors_mhz())), clock_mhz)
        high_mhz = min(clock_mhz + doubt_mhz, self._top_mhz)
        separated = max(clock_mhz - low_mhz, high_mhz - clock_mhz) <= SEPARATED_WITHIN * self._top_mhz
        # Its share is too small for its clock to show, even if every other clock were known.
        sizes = np.linalg.norm(self._design[:, chosen], axis=0)
        brief = unseen or bool((sizes * SEPARATED_WITHIN * self._top_mhz < _SIGMAS * math.sqrt(self._variance)).all())
        share = float(self._total_ms[chosen].sum() / self._total_ms.sum())
        return Estimate(kernels, share, clock_mhz if separated else None, low_mhz, high_mhz, brief and not separated)

    def _floors_mhz(self) -> Floats:
        """No clock is above the top, so a window near the top bounds every kernel in it, separated or not."""
        shortfall_mhz = self._top_mhz - self._design @ self._clocks_mhz + _SIGMAS * self._noise_mhz
        floors_mhz = self._top_mhz - (shortfall_mhz[:, None] / np.maximum(self._design, 1e-9)).min(axis=0)
        return np.asarray(np.maximum(floors_mhz, self._lowest_mhz))


def _readings_per_independent_one(residuals: Floats) -> float:
    """Neighbouring readings share most of a window, and a warming card moves them all."""
    power, count = float(residuals @ residuals), 1.0
    for lag in range(1, len(residuals) // 4):
        if (together := float(residuals[lag:] @ residuals[:-lag])) <= 0:
            break
        count += 2 * together / power
    return count

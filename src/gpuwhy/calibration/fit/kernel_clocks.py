"""The paper's open problem: each kernel's characteristic clock, from a run in which none is ever alone.

By Lemma 4 a clock reading is the mean of the kernels' clocks, weighted by their shares of the window before it. That
is one linear equation for each reading, solved here by bounded least squares.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import lsq_linear
from scipy.sparse.csgraph import connected_components

from gpuwhy.calibration.fit.clock_shares import Rule, Shares, Timeline
from gpuwhy.calibration.fit.settled_points import CLOCK_STEP_MHZ
from gpuwhy.simulator.cost.demand import Flags, Floats

SEPARATED_WITHIN = 0.05  # of the top clock: a wider 95% range is not given as a kernel's clock
_POOR_FIT = 0.04  # of the top clock. An unknown phase of the tick leaves up to about 0.03
_SIGMAS = 2.0
_ROUNDING_MHZ = CLOCK_STEP_MHZ / math.sqrt(12)
_STAMP_DOUBT_MS = 1.0  # a reading's time, against the GPU's
_SHIFT_MS = 5.0  # a log's clock and a trace's can differ by this, and a driver's answer be this old
_PHASES = 20
_CLEARLY_BETTER = 0.75  # a fit that leaves less than this of another's misfit
_SEARCH_STEP_MS = 0.25
_BLURS_MS = (0.1, _SEARCH_STEP_MS, 1.0, 3.0)  # how exact a reading's time is, which the best fit shows
_RIVAL_WINDOWS = (0.25, 0.5, 0.75, 1.0, 1.3, 1.7, 2.5)  # of the assumed one
_RIVAL_SHIFTS_MS = (-100, -60, -40, -20, 20, 40)
_BEYOND_RIVAL = 1.5  # a rival is itself a guess, so the truth can lie past it
_MOSTLY_IDLE = 0.9  # a GPU that rests drops its clock, for reasons other than the governor's
_SPARE_READINGS = 10  # with fewer beyond the unknowns, the misfit says little of the noise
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


def separate(timeline: Timeline, read_ms: Floats, clock_mhz: Floats, rule: Rule) -> Separation | None:
    """None if no reading has its whole window inside the timeline's work."""
    shares = Shares(timeline)
    reach_ms = rule.window_ms + rule.tick_ms if rule.tick_ms else 0.0
    inside = (read_ms - reach_ms >= timeline.start_ms.min()) & (read_ms <= timeline.end_ms.max())
    # Readings within one tick repeat one another.
    spacing_ms = max(rule.tick_ms or _STAMP_DOUBT_MS, np.ptp(timeline.end_ms) / _MOST_READINGS)
    rows = np.flatnonzero(inside)[np.unique(read_ms[inside] // spacing_ms, return_index=True)[1]]
    rows = rows[shares.before(read_ms[rows], rule.window_ms)[:, -1] < _MOSTLY_IDLE]
    if not len(rows):
        return None
    read_ms, clock_mhz = read_ms[rows], clock_mhz[rows]

    def fit(design: Floats) -> _Fit:
        return _fit(design, clock_mhz, rule)

    if rule.tick_ms:
        best, *nearby = _windowed_fits(shares, read_ms, fit, rule.tick_ms, rule.window_ms)
    else:
        best, *nearby = _immediate_fits(shares, read_ms, fit)
    rivals = [rival for rival in map(fit, _rivals(shares, read_ms, rule)) if rival.misfit_mhz < best.misfit_mhz]
    return _Solution(best, nearby, rivals, rule, shares.total_ms()).separation()


@dataclass(frozen=True)
class _Fit:
    design: Floats  # a row for each reading, and a column for each kernel and for idle time
    clocks_mhz: Floats
    residuals_mhz: Floats

    @property
    def misfit_mhz(self) -> float:
        return float(np.sqrt(np.mean(self.residuals_mhz**2)))

    @property
    def spare_readings(self) -> int:
        return int(len(self.design) - np.linalg.matrix_rank(self.design))


def _fit(design: Floats, clock_mhz: Floats, rule: Rule) -> _Fit:
    """A faint pull to the mean clock settles what the readings leave open."""
    pull = _ROUNDING_MHZ / rule.top_mhz * np.eye(design.shape[1])
    wanted = np.concatenate((clock_mhz, pull.diagonal() * clock_mhz.mean()))
    r = np.asarray(np.linalg.qr(np.column_stack((np.vstack((design, pull)), wanted)), mode="r"))[: len(pull)]
    clocks_mhz = lsq_linear(r[:, :-1], r[:, -1], bounds=(rule.lowest_mhz, rule.top_mhz), method="bvls").x
    return _Fit(design, clocks_mhz, clock_mhz - design @ clocks_mhz)


def _windowed_fits(
    shares: Shares, read_ms: Floats, fit: Callable[[Floats], _Fit], tick_ms: float, window_ms: float
) -> list[_Fit]:
    """The fit, then those a little to each side in time. At the ticks themselves, if the readings show them."""

    def at_ticks(phase_ms: float, shift_ms: float = 0.0) -> _Fit:
        return fit(shares.before(read_ms - (read_ms - phase_ms) % tick_ms + shift_ms, window_ms))

    fits = [fit(shares.behind(read_ms + shift_ms, tick_ms, window_ms)) for shift_ms in (0, -_SHIFT_MS, _SHIFT_MS)]
    if fits[0].spare_readings < 2 * _SPARE_READINGS:  # some phase would fit by chance
        return fits
    phase_ms = min(np.arange(_PHASES) / _PHASES * tick_ms, key=lambda phase_ms: at_ticks(phase_ms).misfit_mhz)
    phased = [at_ticks(phase_ms, shift_ms) for shift_ms in (0, -_STAMP_DOUBT_MS, _STAMP_DOUBT_MS)]
    return phased if phased[0].misfit_mhz < _CLEARLY_BETTER * fits[0].misfit_mhz else fits


def _immediate_fits(shares: Shares, read_ms: Floats, fit: Callable[[Floats], _Fit]) -> list[_Fit]:
    """With no window to blur it, a small shift gives a reading to another kernel, so the shift is searched for."""
    shifts_ms = np.arange(-3 * _SHIFT_MS, 3 * _SHIFT_MS, _SEARCH_STEP_MS)
    shifted = [fit(shares.around(read_ms + shift_ms, _SEARCH_STEP_MS)) for shift_ms in shifts_ms]
    least_mhz, shift_ms = min(zip((one.misfit_mhz for one in shifted), shifts_ms, strict=True))
    # In a program that repeats, a shift by one kernel can fit as well, with the clocks exchanged.
    as_good = [one for one in shifted if _CLEARLY_BETTER * one.misfit_mhz <= least_mhz]
    blurred = [fit(shares.around(read_ms + shift_ms, blur_ms)) for blur_ms in _BLURS_MS]
    return [min(blurred, key=lambda one: one.misfit_mhz), *as_good]


def _rivals(shares: Shares, read_ms: Floats, rule: Rule) -> Iterator[Floats]:
    """The shares if the governor is not the one assumed, or the readings are older or newer than their stamps."""
    tick_ms = rule.tick_ms or rule.window_ms / 4
    yield shares.around(read_ms, _STAMP_DOUBT_MS)
    for scale in _RIVAL_WINDOWS:
        yield shares.behind(read_ms, tick_ms, scale * rule.window_ms)
    for shift_ms in _RIVAL_SHIFTS_MS:
        yield shares.behind(read_ms + shift_ms, tick_ms, rule.window_ms)


class _Solution:
    """The best fit gives the clocks. The others show how much those depend on what is assumed."""

    def __init__(self, best: _Fit, nearby: list[_Fit], rivals: list[_Fit], rule: Rule, total_ms: Floats) -> None:
        self._design, self._clocks_mhz, self._misfit_mhz = best.design, best.clocks_mhz, best.misfit_mhz
        self._rule, self._total_ms, self._spare_readings = rule, total_ms, best.spare_readings
        self._moves_mhz = [other.clocks_mhz - best.clocks_mhz for other in nearby]
        self._moves_mhz += [_BEYOND_RIVAL * (rival.clocks_mhz - best.clocks_mhz) for rival in rivals]
        residuals, spare = best.residuals_mhz, best.spare_readings
        outdone = any(rival.misfit_mhz < _CLEARLY_BETTER * best.misfit_mhz for rival in rivals)
        self._poor_fit = best.misfit_mhz > _POOR_FIT * rule.top_mhz or (
            outdone and spare >= _SPARE_READINGS and best.misfit_mhz > CLOCK_STEP_MHZ
        )
        least_mhz = _ROUNDING_MHZ if spare >= _SPARE_READINGS else _POOR_FIT * rule.top_mhz
        self._noise_mhz = max(math.sqrt(residuals @ residuals / max(spare, 1)), least_mhz)
        self._variance = self._noise_mhz**2 * _readings_per_independent_one(residuals)
        # Before any reading, a clock can be anywhere in its range.
        prior = np.eye(self._design.shape[1]) / rule.top_mhz**2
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
        too_few = self._spare_readings < _SPARE_READINGS
        if too_few:
            groups = [tuple(np.flatnonzero(unknown).tolist())]
        estimates = tuple(self._estimate(group) for group in groups if group)
        return Separation(kernels, estimates, len(self._design), self._misfit_mhz, too_few, self._poor_fit)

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
        unexplained_mhz = self._misfit_mhz * self._poor_fit
        variance = max(weights @ self._covariance @ weights, np.sum((self._pulls_mhz @ weights) ** 2))
        scatter_mhz = _SIGMAS * math.sqrt(variance + _ROUNDING_MHZ**2)
        doubt_mhz = math.hypot(scatter_mhz, moved_mhz, _SIGMAS * unexplained_mhz)
        together = self._design[:, chosen].sum(axis=1) ** 2
        # A few readings can all be a neighbour's, and nothing would show it.
        if unseen := bool(together.sum() <= _LEAST_SIGHTINGS * together.max()):
            doubt_mhz = rule.top_mhz
        low_mhz = min(max(clock_mhz - doubt_mhz, float(weights @ self._floors_mhz())), clock_mhz)
        high_mhz = min(clock_mhz + doubt_mhz, rule.top_mhz)
        separated = max(clock_mhz - low_mhz, high_mhz - clock_mhz) <= SEPARATED_WITHIN * rule.top_mhz
        # Its share is too small for its clock to show, even if every other clock were known.
        sizes = np.linalg.norm(self._design[:, chosen], axis=0)
        brief = unseen or bool((sizes * SEPARATED_WITHIN * rule.top_mhz < _SIGMAS * math.sqrt(self._variance)).all())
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

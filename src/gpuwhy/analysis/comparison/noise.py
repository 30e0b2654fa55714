"""How far a mean could be off because the GPU was sampled rather than watched."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis.arrays import Floats, run_starts, span_means

_SIGMAS = 2.2  # 95%, with the spread itself known only from the batches
_BATCHES = 20  # long enough to span a sensor's window, and enough for their spread to be known
_MEAN_STEP_OF_SIGMA = 2 / math.sqrt(math.pi)  # between independent normal values
_FEWEST_READINGS = 8  # fewer changes are the steps of a few phases
_PHASE_STEP_MEDIANS = 5.0  # a larger step between batches is a change of phase, not noise
_WANDER_SIGMAS = 2.0  # independent batches reach such a correlation by chance about once in 50 times
_FEWEST_INDEPENDENT = 2.0  # however slow the wander, the log shows where it began and where it went


@dataclass(frozen=True)
class Estimate:
    value: float
    noise: float

    @property
    def relative_noise(self) -> float:
        return self.noise / abs(self.value) if self.value else 0.0


def mean_estimate(values: Floats, weights: Floats) -> Estimate | None:
    """Noise is read from the means of batches: from the steps between nearby ones, and from their wander."""
    usable = ~np.isnan(values) & (weights > 0)
    if not usable.all():
        values, weights = values[usable], weights[usable]
    if not len(values):
        return None
    mean = float(values[0] + np.average(values - values[0], weights=weights))
    if len(values) == 1:
        return Estimate(mean, abs(mean))
    # Polled faster than it refreshes, a sensor repeats itself, and only its changes are new readings.
    readings = len(run_starts(values))
    batches = min(_BATCHES, readings if readings >= _FEWEST_READINGS else len(values))
    means = span_means(values, weights, np.arange(batches) * len(values) // batches)
    apart = min(2, batches - 1)  # neighbours can share a sensor's reading
    one_sample = float(np.ptp(values)) / len(values)  # more or less, at either end of the log
    steps = np.abs(means[apart:] - means[:-apart])
    scatter = float(np.minimum(steps, _phase_step(steps, one_sample)).mean()) / _MEAN_STEP_OF_SIGMA / math.sqrt(batches)
    # A change of phase looks like wander, and so does a series with a chance step cut out. Real wander shows in both.
    wander = min(_wander(means), _wander(_without_phases(means, one_sample)))
    return Estimate(mean, math.hypot(_SIGMAS * max(scatter, wander), one_sample))


def _phase_step(steps: Floats, one_sample: float) -> float:
    return _PHASE_STEP_MEDIANS * max(float(np.median(np.abs(steps))), one_sample)


def _without_phases(means: Floats, one_sample: float) -> Floats:
    steps = np.diff(means, prepend=means[0])
    return np.cumsum(np.where(np.abs(steps) > _phase_step(steps[1:], one_sample), 0.0, steps))


def _wander(means: Floats) -> float:
    """The standard error of the mean of batches that follow each other, taken as AR(1); 0 if they do not."""
    count, variance = len(means), float(means.var())
    correlation = 1 - float(np.square(np.diff(means)).sum()) / (2 * count * variance) if variance else 0.0
    if correlation < _WANDER_SIGMAS / math.sqrt(count):
        return 0.0
    correlation += (1 + 3 * correlation) / count  # a short series understates it
    independent = max(count * (1 - correlation) / (1 + correlation), _FEWEST_INDEPENDENT)
    return math.sqrt(variance / (independent - 1))


def summed(estimates: Iterable[Estimate | None], *, averaged: bool = False) -> Estimate | None:
    """GPUs of one job move together, so their noise adds up rather than cancels."""
    known = [estimate for estimate in estimates if estimate]
    count = len(known) if averaged else 1
    return Estimate(sum(e.value for e in known) / count, sum(e.noise for e in known) / count) if known else None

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


@dataclass(frozen=True)
class Estimate:
    value: float
    noise: float

    @property
    def relative_noise(self) -> float:
        return self.noise / abs(self.value) if self.value else 0.0


def mean_estimate(values: Floats, weights: Floats) -> Estimate | None:
    """Noise is read from the steps between the means of nearby batches, so phases and drift add little."""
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
    steps = np.abs(means[apart:] - means[:-apart])
    one_sample = float(np.ptp(values)) / len(values)  # more or less, at either end of the log
    steps = np.minimum(steps, _PHASE_STEP_MEDIANS * max(float(np.median(steps)), one_sample))
    scatter = _SIGMAS * float(steps.mean()) / _MEAN_STEP_OF_SIGMA / math.sqrt(batches)
    return Estimate(mean, math.hypot(scatter, one_sample))


def summed(estimates: Iterable[Estimate | None], *, averaged: bool = False) -> Estimate | None:
    """GPUs of one job move together, so their noise adds up rather than cancels."""
    known = [estimate for estimate in estimates if estimate]
    count = len(known) if averaged else 1
    return Estimate(sum(e.value for e in known) / count, sum(e.noise for e in known) / count) if known else None

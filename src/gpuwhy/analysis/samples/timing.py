"""How much time each sample stands for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis.arrays import Floats
from gpuwhy.analysis.thresholds import GAP_MEDIANS

DEFAULT_INTERVAL_S = 1.0


@dataclass(frozen=True)
class Timing:
    weight_s: Floats
    interval_s: float  # the median
    gaps: int
    missing_s: float  # in those gaps


def timing_of(time_s: Floats, lone_interval_s: float | None = None, resumes_s: Sequence[float] = ()) -> Timing:
    """A sample weighs the interval that ends at it. The first, and one after a gap, weigh the median interval.

    At `resumes_s` the samples go on after time that was left out on purpose, which is no gap.
    """
    steps_s = np.diff(time_s)
    interval_s = float(np.median(steps_s)) if len(steps_s) else lone_interval_s or DEFAULT_INTERVAL_S
    weight_s = np.concatenate(([interval_s], steps_s))[: len(time_s)]
    resumed = np.searchsorted(time_s, resumes_s)
    weight_s[resumed[resumed < len(time_s)]] = interval_s
    after_gap = weight_s > GAP_MEDIANS * interval_s
    missing_s = float((weight_s[after_gap] - interval_s).sum())
    weight_s[after_gap] = interval_s
    return Timing(weight_s, interval_s, int(after_gap.sum()), missing_s)

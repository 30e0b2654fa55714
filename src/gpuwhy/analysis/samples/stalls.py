"""Stalls: drops to near zero between bursts of work."""

from typing import NamedTuple

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Floats, Ints, filled, run_starts


class Stalls(NamedTuple):
    """The first sample of each stall, and the sample after its last."""

    starts: Ints
    ends: Ints

    def sums(self, values: Floats) -> Floats:
        """Over each stall. A burst follows each, so no end is past the last value."""
        return np.add.reduceat(values, np.column_stack((self.starts, self.ends)).ravel())[::2]

    def within(self, span_starts: Ints, weight_s: Floats) -> tuple[Ints, Floats]:
        """The number and the seconds of the stalls that lie whole inside each span."""
        span = np.searchsorted(span_starts, self.starts, side="right") - 1
        inside = span == np.searchsorted(span_starts, self.ends - 1, side="right") - 1
        lengths_s = self.sums(weight_s)[inside]
        count = len(span_starts)
        seconds = np.bincount(span[inside], lengths_s, minlength=count).astype(np.float64)
        return np.bincount(span[inside], minlength=count), seconds


def find_stalls(activity_pct: Floats) -> Stalls:
    """Readings between the two lines are passed over, so that noise at one line makes no stalls."""
    low = activity_pct < th.STALL_PCT
    decided = np.flatnonzero(low | (activity_pct >= th.BURST_PCT))
    if not len(decided):
        return Stalls(decided, decided)
    changes = run_starts(low[decided])
    inner_low = np.flatnonzero(low[decided[changes]][1:-1]) + 1
    starts, ends = decided[changes[inner_low]], decided[changes[inner_low + 1] - 1] + 1
    # A low level of steady work that touches the line now and then is no stall.
    is_near_zero = Stalls(starts, ends).sums(filled(activity_pct, 0.0)) < th.STALL_PCT * (ends - starts)
    return Stalls(starts[is_near_zero], ends[is_near_zero])

"""Weighted means and runs over arrays in which NaN is missing."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Ints = NDArray[np.int64]


def weighted_mean(values: Floats, weights: Floats) -> float | None:
    total = float(np.einsum("i,i", values, weights))
    if np.isnan(total):
        valid = ~np.isnan(values)
        values, weights = values[valid], weights[valid]
        total = float(np.einsum("i,i", values, weights))
    weight = float(weights.sum())
    return total / weight if weight > 0 else None


def span_means(values: Floats, weights: Floats, starts: Ints) -> Floats:
    """The weighted mean from each start to the next; NaN for a span with no reading."""
    return WeightedSpans(weights, starts).means(values)


class WeightedSpans:
    """Takes many means with the same weights over the same spans, and each only once."""

    def __init__(self, weights: Floats, starts: Ints, end: int | None = None) -> None:
        self._each, self._starts, self._end = weights[:end], starts, end
        self.weights = np.add.reduceat(self._each, starts)
        self._known: dict[int, tuple[Floats, tuple[Floats, Floats]]] = {}  # the values stay, so their ids do

    def __len__(self) -> int:
        return len(self._starts)

    def means(self, values: Floats) -> Floats:
        return ratio(*self.totals(values), otherwise=np.nan)

    def totals(self, values: Floats) -> tuple[Floats, Floats]:
        """The two sums that make each mean."""
        if id(values) not in self._known:
            self._known[id(values)] = values, self._totals(values[: self._end])
        return self._known[id(values)][1]

    def _totals(self, values: Floats) -> tuple[Floats, Floats]:
        if values.strides == (0,) and values[0] == 0:
            return np.zeros(len(self._starts)), self.weights
        totals = np.add.reduceat(values * self._each, self._starts)
        if not np.isnan(totals).any():
            return totals, self.weights
        missing = np.isnan(values)
        weights = np.where(missing, 0.0, self._each)
        totals = np.add.reduceat(np.where(missing, 0.0, values) * weights, self._starts)
        return totals, np.add.reduceat(weights, self._starts)


def ratio(top: Floats, bottom: Floats, otherwise: float = 0.0) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        quotient: Floats = top / bottom
    if not (is_defined := bottom > 0).all():
        np.putmask(quotient, ~is_defined, otherwise)
    return quotient


def filled(values: Floats, filler: float | Floats) -> Floats:
    """`values` itself, not a copy, if none is missing."""
    missing = np.isnan(values)
    return np.where(missing, filler, values) if missing.any() else values


def run_starts(labels: NDArray[np.generic]) -> Ints:
    """Where each run of equal labels begins."""
    return np.concatenate(([0], np.flatnonzero(labels[1:] != labels[:-1]) + 1))


def run_lengths(starts: Ints, count: int) -> Ints:
    return np.diff(starts, append=count)


def long_runs(mask: Bools, least: int) -> Bools:
    """`mask` with only its runs of at least this length left set."""
    if not mask.any():
        return mask
    starts = run_starts(mask)
    lengths = run_lengths(starts, len(mask))
    return np.repeat(mask[starts] & (lengths >= least), lengths)


def known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)

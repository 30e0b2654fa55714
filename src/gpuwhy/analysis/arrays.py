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
    return ratio(*span_totals(values, weights, starts), otherwise=np.nan)


def span_totals(values: Floats, weights: Floats, starts: Ints) -> tuple[Floats, Floats]:
    """The two sums that make each of those means."""
    totals = np.add.reduceat(values * weights, starts)
    if np.isnan(totals).any():
        missing = np.isnan(values)
        weights = np.where(missing, 0.0, weights)
        totals = np.add.reduceat(np.where(missing, 0.0, values) * weights, starts)
    return totals, np.add.reduceat(weights, starts)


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

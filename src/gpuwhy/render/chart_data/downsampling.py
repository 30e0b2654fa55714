"""A long series in as many steps as a chart can draw, with every spike and dip kept."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuwhy.analysis.arrays import Floats, Ints, ratio, run_lengths, run_starts, span_means
from gpuwhy.analysis.samples.series import Series, timing_of

_STEPS_PER_GAP = 8  # a gap costs up to three steps, so only so many can be drawn


class Outline(NamedTuple):
    """Each value holds from the time before its own. NaN stands in a gap."""

    time_s: Floats
    means: Floats
    lows: Floats
    highs: Floats
    readings_per_step: float

    @property
    def is_reduced(self) -> bool:
        return self.readings_per_step > 1


def outline_of(series: Series, values: Floats, most_steps: int) -> Outline | None:
    """`values` has one for each sample. A field read less often than the others keeps its own rate."""
    is_read = ~np.isnan(values)
    if not is_read.any():
        return None
    time_s, weight_s = series.time_s, series.weight_s
    if not is_read.all():
        time_s, values = time_s[is_read], values[is_read]
        weight_s = timing_of(time_s, series.interval_s).weight_s
    ends_s = time_s + series.interval_s
    return outline(np.maximum(ends_s - weight_s, series.time_s[0]), ends_s, values, most_steps)


def outline(starts_s: Floats, ends_s: Floats, values: Floats, most_steps: int) -> Outline:
    count, lengths_s = len(values), ends_s - starts_s
    gaps_s = starts_s[1:] - ends_s[:-1]
    after_gaps = np.flatnonzero(gaps_s > 0.5 * lengths_s[1:]) + 1
    after_gaps = after_gaps[np.argsort(-gaps_s[after_gaps - 1], kind="stable")[: most_steps // _STEPS_PER_GAP]]
    firsts = np.union1d(np.arange(0, count, -(-count // most_steps)), after_gaps).astype(np.int64)
    lasts = np.append(firsts[1:], count) - 1
    # Each unbroken stretch opens with a point at its start, after a NaN that parts it from the one before.
    openings = np.searchsorted(firsts, np.union1d([0], after_gaps))
    places = np.repeat(openings, 2)

    def opened(steps: Floats) -> Floats:
        openers = np.column_stack([np.full(len(openings), np.nan), steps[openings]]).ravel()
        return np.insert(steps, places, openers)[1:]

    return Outline(
        time_s=np.insert(ends_s[lasts], places, starts_s[firsts[places]])[1:],
        means=opened(values if len(firsts) == count else span_means(values, lengths_s, firsts)),
        lows=opened(np.minimum.reduceat(values, firsts)),
        highs=opened(np.maximum.reduceat(values, firsts)),
        readings_per_step=count / len(firsts),
    )


def joined(starts_s: Floats, ends_s: Floats, most: int) -> tuple[Floats, Floats]:
    """Ordered stretches with the shortest pauses closed until at most `most` are left, so that none is dropped."""
    pauses_s = starts_s[1:] - ends_s[:-1]
    # Equal pauses go together, or those that happen to come first would stand out.
    longest_closed_s = np.sort(pauses_s)[-most] if len(pauses_s) >= most else 0.0
    kept = np.flatnonzero(pauses_s > longest_closed_s + 1e-9 * ends_s[-1])
    return starts_s[np.append(0, kept + 1)], ends_s[np.append(kept, len(ends_s) - 1)]


def commonest(edges_s: Floats, kinds: Sequence[int] | Ints, most: int) -> tuple[Floats, Ints]:
    """Consecutive stretches of several kinds as at most `most`, each of the kind that holds most of it."""
    kind_of = np.asarray(kinds, dtype=np.int64)
    grid_s, present = np.linspace(edges_s[0], edges_s[-1], most + 1), np.unique(kind_of)
    elapsed_s = (np.append(0, np.cumsum(np.diff(edges_s) * (kind_of == kind))) for kind in present)
    winners = present[np.argmax([np.diff(np.interp(grid_s, edges_s, each)) for each in elapsed_s], axis=0)]
    firsts = run_starts(winners)
    return grid_s[np.append(0, np.cumsum(run_lengths(firsts, most)))], winners[firsts]


def binned_means(series: Series, field: str, bins: int, start_s: float, end_s: float) -> Floats:
    """The mean over each of `bins` equal stretches of the phases' time axis; NaN where nothing was read."""
    sample_starts_s, sample_ends_s = series.spans_s(np.arange(len(series)))
    weight_s = series.weight_s * ~np.isnan(series[field])
    edges_s = np.linspace(start_s, end_s, bins + 1)
    holder = np.minimum(np.searchsorted(sample_ends_s, edges_s), len(series) - 1)
    part = np.clip((edges_s - sample_starts_s[holder]) / series.weight_s[holder], 0, 1)

    def per_bin(amounts: Floats) -> Floats:
        return np.diff(np.cumsum(amounts)[holder] - (1 - part) * amounts[holder])

    covered_s = per_bin(weight_s)
    covered_s[covered_s < 1e-6 * series.interval_s] = 0  # rounding at the edge of a gap
    return ratio(per_bin(np.nan_to_num(series[field]) * weight_s), covered_s, otherwise=np.nan)

"""What NVML's activity says of each stretch of stack samples."""

from typing import NamedTuple

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Floats
from gpuwhy.analysis.samples.series import Series


class Activity(NamedTuple):
    """Shares of 1, and NaN where nothing was read."""

    mean: Floats
    least: Floats  # of all the readings that may cover a part of the stretch
    most: Floats


def activity_during(series: Series, start_s: Floats, end_s: Floats) -> Activity:
    is_read = ~np.isnan(series.activity_pct)
    time_s, share = series.time_s[is_read], series.activity_pct[is_read] / 100
    if len(time_s) < 2:
        return Activity(*np.full((3, len(start_s)), np.nan))
    window_s = _window_s(time_s, share)
    # The last reading stands for the moments that no later one covers.
    edges_s = np.concatenate(([time_s[0] - series.interval_s], time_s, [time_s[-1] + series.interval_s + window_s]))
    busy_s = np.concatenate(([0.0], np.cumsum(np.diff(edges_s) * np.append(share, share[-1]))))
    from_s, to_s = (np.clip(moment_s + window_s, edges_s[0], edges_s[-1]) for moment_s in (start_s, end_s))
    covered_s = np.where(to_s > from_s, to_s - from_s, np.nan)
    mean = (np.interp(to_s, edges_s, busy_s) - np.interp(from_s, edges_s, busy_s)) / covered_s

    first = np.clip(np.searchsorted(time_s, start_s, side="right") - 1, 0, len(time_s) - 1)
    last = np.clip(np.searchsorted(time_s, end_s + window_s), first, len(time_s) - 1)
    bounds, padded = np.column_stack((first, last + 1)).ravel(), np.append(share, 0.0)
    least, most = (
        np.where(np.isnan(mean), np.nan, extreme.reduceat(padded, bounds)[::2]) for extreme in (np.minimum, np.maximum)
    )
    return Activity(mean, least, most)


def _window_s(time_s: Floats, share: Floats) -> float:
    """Over how long the driver averages, and so how late a reading is: the time that one on a slope is held."""
    starts = np.flatnonzero(np.diff(share, prepend=np.nan) != 0)
    steps = np.diff(share[starts])
    held_s = np.diff(time_s[starts])[1:][steps[:-1] * steps[1:] > 0]
    return min(float(np.median(held_s)), th.LONGEST_ACTIVITY_WINDOW_S) if len(held_s) else 0.0

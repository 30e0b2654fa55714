"""A series reduced to as many values as a chart has room for."""

import numpy as np

from gpuwhy.analysis.arrays import Floats, ratio
from gpuwhy.analysis.samples.series import Series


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

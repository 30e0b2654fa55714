"""Utilization statistics, all time-weighted."""

import numpy as np
from numpy.typing import ArrayLike

from gpuwhy.analysis.arrays import Floats
from gpuwhy.analysis.diagnosis import Scores
from gpuwhy.analysis.options import Scoring
from gpuwhy.analysis.samples.series import timing_of
from gpuwhy.model.errors import GpuwhyError


def score(values_pct: Floats, weight_s: Floats, scoring: Scoring, basis: str | None = None) -> Scores | None:
    """None where there is no reading."""
    missing = np.isnan(values_pct)
    if missing.all():
        return None
    if missing.any():
        values_pct, weight_s = values_pct[~missing], weight_s[~missing]
    total_s = float(weight_s.sum())
    # Taken about the first reading, so that a steady series has its exact mean and a sigma of exactly 0.
    mean_pct = float(values_pct[0] + ((values_pct - values_pct[0]) * weight_s).sum() / total_s)
    std_pct = float(np.sqrt((np.square(values_pct - mean_pct) * weight_s).sum() / total_s))
    frac_above = float((weight_s * (values_pct > scoring.theta)).sum() / total_s)
    return Scores(
        basis=basis,
        mean_pct=mean_pct,
        std_pct=std_pct,
        effective_pct=mean_pct - scoring.lambda_ * std_pct,
        frac_above=frac_above,
        auc=mean_pct / 100,
        efficiency=(mean_pct - std_pct) / 100,
        score=scoring.alpha * mean_pct / 100 + (1 - scoring.alpha) * frac_above,
        theta_pct=scoring.theta,
    )


def score_array(values: ArrayLike, times: ArrayLike | None, scoring: Scoring) -> Scores:
    """Scores of a caller's own numbers, which no reader has checked."""
    values_pct = _numbers(values, "values")
    if ((values_pct < 0) | (values_pct > 100)).any():
        raise GpuwhyError("values must be percentages from 0 to 100. Use None or NaN for a missing reading.")
    weight_s = np.ones(len(values_pct))
    if times is not None:
        time_s = _seconds(times)
        if len(time_s) != len(values_pct):
            raise GpuwhyError(f"There are {len(values_pct)} values and {len(time_s)} times; give one time a value.")
        if not np.isfinite(time_s).all() or (np.diff(time_s) <= 0).any():
            raise GpuwhyError("times must rise from each value to the next. Sort them and drop repeats.")
        weight_s = timing_of(time_s).weight_s
    scores = score(values_pct, weight_s, scoring)
    if scores is None:
        raise GpuwhyError("values holds no reading; give at least one percentage.")
    return scores


def _seconds(times: ArrayLike) -> Floats:
    array = np.asarray(times)
    if array.size and (array.dtype.kind in "Mm" or hasattr(array.flat[0], "year")):
        array = ((array - array.flat[0]).astype("timedelta64[ns]") / np.timedelta64(1, "s")).astype(np.float64)
    return _numbers(array, "times")


def _numbers(sequence: ArrayLike, name: str) -> Floats:
    try:
        array = np.asarray(sequence, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise GpuwhyError(f"{name} must be a sequence of numbers: {error}.") from None
    if array.ndim != 1:
        raise GpuwhyError(f"{name} must be a flat sequence, for one GPU, but has the shape {array.shape}.")
    return array

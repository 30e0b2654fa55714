"""Merges what several logs say about one GPU, so that no moment counts twice."""

import numpy as np
import polars as pl

from gpuwhy.model.fields import ACTIVITY_FIELDS

_GAP_INTERVALS = 5  # as in the scores: a longer step is not covered
_SAME_MOMENT_S = 0.002


def merged(pieces: list[pl.DataFrame]) -> pl.DataFrame:
    """One table from pieces that are each in order of time."""
    groups: list[list[pl.DataFrame]] = []
    end_s = -np.inf
    for piece in sorted(pieces, key=lambda piece: piece["time_s"][0]):
        # Logs of different fields belong together even if one starts just after the other's only poll.
        is_apart = piece["time_s"][0] > end_s + (
            _SAME_MOMENT_S if groups and piece.columns == groups[-1][-1].columns else 1
        )
        if is_apart:
            groups.append([])
        groups[-1].append(piece)
        end_s = max(end_s, piece["time_s"][-1])
    return pl.concat([_overlaid(group) for group in groups], how="diagonal_relaxed")


def interval_s(rows: pl.DataFrame) -> float:
    steps_s = np.diff(rows["time_s"].head(10_000).to_numpy())
    return float(np.median(steps_s[steps_s > 0])) if (steps_s > 0).any() else 0.0


def _overlaid(pieces: list[pl.DataFrame]) -> pl.DataFrame:
    """The log with activity and the most polls sets the times. Others add their fields, and the time it lacks."""
    base, *others = sorted(pieces, key=lambda piece: (not set(ACTIVITY_FIELDS) & set(piece.columns), -piece.height))
    for other in others:
        fields = [name for name in other.columns if name not in ("gpu", "time_s", "instance")]
        is_covered = _is_covered(other, base, is_alike=set(fields) <= set(base.columns))
        shared = other.filter(is_covered)
        near = base.select("time_s").join_asof(
            shared.select("time_s", *fields), on="time_s", strategy="nearest", tolerance=0.75 * interval_s(other) or 1.0
        )
        base = base.with_columns(
            base[name].fill_null(near[name]) if name in base.columns else near[name] for name in fields
        )
        if not is_covered.all():
            base = pl.concat([base, other.filter(~is_covered)], how="diagonal_relaxed").sort("time_s")
    return base


def _is_covered(other: pl.DataFrame, base: pl.DataFrame, *, is_alike: bool) -> pl.Series:
    times_s, base_s = (
        other["time_s"].to_numpy(),
        np.pad(base["time_s"].to_numpy(), 1, constant_values=(-np.inf, np.inf)),
    )
    after = np.searchsorted(base_s, times_s)
    since_s, until_s = times_s - base_s[after - 1], base_s[after] - times_s
    step_s = interval_s(base)
    near_s = step_s / 2 or (_SAME_MOMENT_S if is_alike else 1.0)
    return pl.Series((np.minimum(since_s, until_s) <= near_s) | (since_s + until_s <= _GAP_INTERVALS * step_s))

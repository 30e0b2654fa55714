"""One GPU's samples as arrays, with the time that each stands for."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Bools, Floats, Ints, filled, ratio, span_means, weighted_mean
from gpuwhy.analysis.samples.stalls import find_stalls
from gpuwhy.analysis.thresholds import BASIS_MIN_COVERAGE, GAP_MEDIANS
from gpuwhy.model.fields import ACTIVITY_FIELDS, FIELDS, ClockEvent
from gpuwhy.model.result import Named

DEFAULT_INTERVAL_S = 1.0


class Series:
    """`series[field]` is a read-only array of floats: NaN where a reading is missing, all NaN if it is not logged."""

    def __init__(
        self, samples: pl.DataFrame, lone_interval_s: float | None = None, resumes_s: Sequence[float] = ()
    ) -> None:
        self._columns = {column.name: column for column in samples.get_columns()}
        self._arrays: dict[str, Floats] = {}
        self.time_s: Floats = self._columns["time_s"].to_numpy()
        self.timing = timing_of(self.time_s, lone_interval_s, resumes_s)
        self.weight_s = self.timing.weight_s
        self.interval_s = self.timing.interval_s
        self.duration_s = float(self.weight_s.sum())
        self.run_s = self.duration_s  # of the run that this may be a part of
        self.polls: Ints = np.broadcast_to(1, len(self))  # that each row stands for: more where a run is thinned
        self._counts = {name: len(c) - c.null_count() for name, c in self._columns.items() if name in FIELDS}
        self.fields = tuple(name for name in FIELDS if self._counts.get(name))

    def __len__(self) -> int:
        return len(self.time_s)

    def __contains__(self, field: str) -> bool:
        return field in self.fields

    def __getitem__(self, field: str) -> Floats:
        if field not in self.fields:
            return self.constant(np.nan)
        if field not in self._arrays:
            self._arrays[field] = self._columns[field].to_numpy().astype(np.float64, copy=False)
        return self._arrays[field]

    def constant(self, value: float) -> Floats:
        return np.ndarray(len(self), np.float64, np.float64(value).tobytes(), strides=(0,))

    @cached_property
    def basis(self) -> str | None:
        """The first activity field that has a fair share of the readings."""
        counts = {field: self._counts[field] for field in ACTIVITY_FIELDS if field in self}
        return next((f for f, count in counts.items() if count >= BASIS_MIN_COVERAGE * max(counts.values())), None)

    @property
    def activity_pct(self) -> Floats:
        return self[self.basis or ""]

    def mean(self, field: str, weight_s: Floats | None = None) -> float | None:
        return weighted_mean(self[field], self.weight_s if weight_s is None else weight_s) if field in self else None

    def span_means(self, field: str, starts: Ints) -> Floats:
        return span_means(self[field], self.weight_s, starts)

    def activity_levels(self) -> tuple[Floats, Floats]:
        """The activity's values and the time at each, in any order."""
        return self.activity_pct, self.weight_s

    def stall_periods_s(self, rows: slice) -> Floats:
        return np.diff(self.time_s[rows][find_stalls(self.activity_pct[rows]).starts])

    def highest(self, field: str) -> float | None:
        return float(np.fmax.reduce(self[field])) if field in self else None

    def means(self) -> Named[float]:
        means = {field: self.mean(field) for field in self.fields if FIELDS[field].kind == "gauge"}
        return Named({field: mean for field, mean in means.items() if mean is not None})

    def has_event(self, events: ClockEvent) -> Bools:
        """The samples in which the driver gave any of these reasons for the clock."""
        if "clock_events" not in self:
            return np.zeros(len(self), dtype=bool)
        return (filled(self["clock_events"], 0).astype(np.int64) & int(events)).astype(bool)

    def polls_with(self, events: ClockEvent) -> int:
        return int(self.has_event(events).sum())

    def rate_per_s(self, counter: str) -> Floats:
        """How fast a counter rose up to each sample; NaN at its first reading and across a reset."""
        read_at = np.flatnonzero(~np.isnan(self[counter]))
        rates = np.full(len(self), np.nan)
        if len(read_at) > 1:
            between = ratio(np.diff(self[counter][read_at]), np.diff(self.time_s[read_at]))
            between[between < 0] = np.nan
            rates[read_at[0] + 1 : read_at[-1] + 1] = np.repeat(between, np.diff(read_at))
        return rates

    def spans_s(self, starts: Ints) -> tuple[Floats, Floats]:
        """When the spans that begin at these samples start and end, with the first sample's interval starting at 0."""
        lasts = np.append(starts[1:], len(self)) - 1
        start_s = self.time_s[starts] + (self.interval_s - self.weight_s[starts])
        return start_s, self.time_s[lasts] + self.interval_s


class Timing(NamedTuple):
    weight_s: Floats
    interval_s: float  # the median
    gaps: int
    missing_s: float  # in those gaps
    after_gaps: Ints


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
    return Timing(weight_s, interval_s, int(after_gap.sum()), missing_s, np.flatnonzero(after_gap))

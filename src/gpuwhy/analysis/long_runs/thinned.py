"""What is kept of a long series for the rules and the charts: some of its samples, and its exact totals."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Floats, Ints, filled, known, run_lengths, run_starts
from gpuwhy.analysis.long_runs.sums import Sums
from gpuwhy.analysis.samples.series import Series, Timing
from gpuwhy.analysis.samples.stalls import Stalls
from gpuwhy.model.fields import ACTIVITY_FIELDS, FIELDS, ClockEvent

KEPT_ROWS = 8_000  # of a GPU, about; every phase adds two
WHOLE = np.zeros(1, np.int64)  # the start of the one span that covers everything
_LEVELS_PER_PCT = 100
_LEVELS_PCT = np.arange(100 * _LEVELS_PER_PCT + 1) / _LEVELS_PER_PCT
_FAULTS = ClockEvent.HW_POWER_BRAKE_SLOWDOWN | ClockEvent.HW_THERMAL_SLOWDOWN
_OWN_COLUMNS = ("weight_s", "polls", "stall_period_s")


class Thinner:
    """A row stands for a bin of samples. It has the bin's last time and counters, and the gauges of one sample in it.

    That sample is drawn at random, so that no rhythm of the job is mistaken and the gauges still belong together.
    """

    def __init__(self) -> None:
        self.rows = pl.DataFrame()
        self.piece_rows: list[Ints] = []
        self.highs: dict[str, float] = {}
        self.counts: Counter[str] = Counter()  # of each activity field's readings
        self.events: Counter[int] = Counter()  # of each value of `clock_events`
        # For each activity field and level: the seconds at or just under it, and the sum of how far under.
        self.levels: dict[str, Floats] = {}
        self.timings: list[tuple[float, int, float]] = []  # of each window: its interval, gaps and missing time
        self._random = np.random.default_rng(0)

    def highs_with(self, window: Series) -> dict[str, float]:
        for field in window.fields:
            self.highs[field] = float(np.fmax.reduce(window[field], initial=self.highs.get(field, -math.inf)))
        return self.highs

    def add(self, window: Series, stalls: Stalls, middle: slice, starts: Ints, expected_samples: float) -> Ints:
        """Takes the window's middle, and gives the rows at which its pieces start."""
        self._count(window, middle)
        stride, after_gaps = math.ceil(expected_samples / KEPT_ROWS), window.timing.after_gaps
        after_gaps = after_gaps[(after_gaps >= middle.start) & (after_gaps < middle.stop)]
        missing_s = window.time_s[after_gaps] - window.time_s[after_gaps - 1] - window.interval_s
        self.timings.append((window.interval_s, len(after_gaps), float(missing_s.sum())))

        # A piece's first sample has a bin of its own, which keeps the piece's start exact.
        edges = [np.arange(middle.start, middle.stop, stride), starts, starts + 1]
        edges.append(after_gaps[missing_s > stride * window.interval_s])
        if "xid" in window:
            edges.append(middle.start + run_starts(filled(window["xid"][middle], 0.0)))
        firsts = np.unique(np.concatenate(edges))
        firsts = firsts[firsts < middle.stop]
        self.piece_rows.append(len(self.rows) + np.searchsorted(firsts, starts))
        columns = self._columns(window, stalls, firsts, middle.stop)
        rows = pl.DataFrame([pl.Series(*column, nan_to_null=True) for column in columns])  # a dict would start threads
        self.rows = pl.concat([self.rows, rows], how="diagonal", rechunk=True)
        return self.piece_rows[-1]

    def series(self, sums: Sums) -> "ThinnedSeries":
        return ThinnedSeries(self, sums)

    def _count(self, window: Series, middle: slice) -> None:
        for field in filter(window.__contains__, ACTIVITY_FIELDS):
            is_read = ~np.isnan(window[field][middle])
            values, weight_s = window[field][middle][is_read], window.weight_s[middle][is_read]
            level = np.ceil(values * _LEVELS_PER_PCT - 1e-9).astype(np.int64).clip(0, len(_LEVELS_PCT) - 1)
            amounts = (weight_s, weight_s * (values - _LEVELS_PCT[level]))
            found = np.array([np.bincount(level, amount, len(_LEVELS_PCT)) for amount in amounts], dtype=np.float64)
            self.levels[field] = self.levels.get(field, 0.0) + found
            self.counts[field] += len(values)
        if "clock_events" in window:
            counts = np.bincount(filled(window["clock_events"][middle], 0.0).astype(np.int64))
            self.events.update({int(value): int(counts[value]) for value in np.flatnonzero(counts)})

    def _columns(self, window: Series, stalls: Stalls, firsts: Ints, end: int) -> Iterator[tuple[str, np.ndarray]]:
        polls = run_lengths(firsts, end)
        lasts, drawn = firsts + polls - 1, firsts + self._random.integers(polls)
        yield "time_s", window.time_s[lasts]
        yield "weight_s", np.add.reduceat(window.weight_s[:end], firsts)
        yield "polls", polls
        stall = np.searchsorted(stalls.starts, firsts)  # the first in each bin, if it has any
        periods_s = np.append(np.diff(window.time_s[stalls.starts]), [np.nan, np.nan])
        yield "stall_period_s", np.where(np.append(stalls.starts, end)[stall] <= lasts, periods_s[stall], np.nan)
        for field in window.fields:
            values = window[field][lasts if FIELDS[field].kind == "counter" else drawn]
            if np.isnan(values).any():  # a field that is read less often than the others
                is_read = ~np.isnan(window[field][:end])
                latest = np.maximum.reduceat(np.where(is_read, np.arange(end), 0), firsts)
                values = filled(values, np.where(latest >= firsts, window[field][latest], np.nan))
            if field == "clock_events":
                faults = np.bitwise_or.reduceat(filled(window[field][:end], 0.0).astype(np.int64), firsts) & _FAULTS
                values = np.where(faults, filled(values, 0.0).astype(np.int64) | faults, values)
            yield field, values


class ThinnedSeries(Series):
    """Its arrays are thinned. What it says of the whole run, or of whole phases, comes from every sample."""

    def __init__(self, thinner: Thinner, sums: Sums) -> None:
        rows, self.sums, self._thinner = thinner.rows, sums, thinner
        states = (pl.col(name).cast(pl.Int64) for name in rows.columns if name in ("clock_events", "xid"))
        self.samples = rows.drop(_OWN_COLUMNS).with_columns(states)
        super().__init__(self.samples)
        self.weight_s, self.polls, self._stall_period_s = (rows[name].to_numpy() for name in _OWN_COLUMNS)
        intervals_s, gaps, missing_s = zip(*thinner.timings, strict=True)
        self.interval_s, self.duration_s = float(np.median(intervals_s)), float(self.weight_s.sum())
        self.timing = Timing(self.weight_s, self.interval_s, sum(gaps), sum(missing_s), WHOLE[:0])
        self._counts |= thinner.counts
        self._piece_rows = np.concatenate(thinner.piece_rows)

    def pieces_at(self, starts: Ints) -> Ints:
        return np.searchsorted(self._piece_rows, starts)

    def mean(self, field: str, weight_s: Floats | None = None) -> float | None:
        return known(self.sums.means(field, WHOLE)[0]) if weight_s is None else super().mean(field, weight_s)

    def span_means(self, field: str, starts: Ints) -> Floats:
        return self.sums.means(field, self.pieces_at(starts))

    def activity_levels(self) -> tuple[Floats, Floats]:
        if self.basis is None:
            return super().activity_levels()
        seconds, under = self._thinner.levels[self.basis]
        return _LEVELS_PCT[seconds > 0] + under[seconds > 0] / seconds[seconds > 0], seconds[seconds > 0]

    def stall_periods_s(self, rows: slice) -> Floats:
        periods_s: Floats = self._stall_period_s[rows]
        return periods_s[~np.isnan(periods_s)]

    def highest(self, field: str) -> float | None:
        return self._thinner.highs.get(field)

    def polls_with(self, events: ClockEvent) -> int:
        return sum(count for value, count in self._thinner.events.items() if value & events)

"""Finds a GPU's phases and reads the bottleneck of each."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats, Ints, WeightedSpans, ratio, run_starts
from gpuwhy.analysis.samples.bottlenecks import Spans, Verdict, judge_spans
from gpuwhy.analysis.samples.change_points import ChangeFinder
from gpuwhy.analysis.samples.hardware import Hardware
from gpuwhy.analysis.samples.indicators import Indicators, is_logged
from gpuwhy.analysis.samples.limiters import Holds, held_share
from gpuwhy.analysis.samples.series import Series
from gpuwhy.analysis.samples.stalls import Stalls, find_stalls
from gpuwhy.analysis.samples.work_and_idle import State, States, stretch_states


class JudgedSpans(NamedTuple):
    """Spans of samples, each from its start to the next, with what was read from them."""

    starts: Ints
    indicators: Indicators
    table: list[Verdict]
    choices: Ints  # places in `table`
    stalls: Ints
    stall_share: Floats  # 0 unless the span is bursty

    @property
    def verdicts(self) -> list[Verdict]:
        return [self.table[choice] for choice in self.choices]

    def has(self, *bottlenecks: str) -> Bools:
        return np.array([verdict.bottleneck in bottlenecks for verdict in self.table])[self.choices]

    def bottleneck_numbers(self) -> Ints:
        """Equal for spans with the same bottleneck."""
        names = [verdict.bottleneck for verdict in self.table]
        return np.array([names.index(name) for name in names])[self.choices]


def bursty_share(stalls: Ints, stall_share: Floats, has_work: Bools) -> Floats:
    """0 for a span with too few stalls."""
    return stall_share * (has_work & (stalls >= th.BURSTY_MIN_STALLS) & (stall_share >= th.BURSTY_MIN_STALL_SHARE))


def slowed_pct(holds: Holds, series: Series) -> Floats:
    """The onset of a limiter starts a phase. The power cap does not: it comes and goes with each kernel."""
    others: Holds = {kind: hold for kind, hold in holds.items() if kind != "power"}
    return 100 * held_share(others, series) if others else series.constant(0.0)


@dataclass(eq=False, repr=False)
class PhaseFinder:
    series: Series
    indicators: Indicators
    hardware: Hardware
    holds: Holds
    _last: tuple[JudgedSpans, WeightedSpans] | None = None

    def find(self, mark_times_s: Floats) -> JudgedSpans:
        starts = run_starts(self._states)
        changes = ChangeFinder(self.series, self._stalls, self.indicators.active(), self._tracks, self._label)
        starts = np.union1d(starts, changes.cuts(starts, self._states == State.WORK))
        while len(merged := self._without_false_cuts(starts)) < len(starts):
            starts = merged
        marked = np.searchsorted(self.series.time_s, mark_times_s)
        return self._judge(np.union1d(starts, marked[marked < len(self.series)]))[0]

    def _without_false_cuts(self, starts: Ints) -> Ints:
        """Neighbours are one phase if they read the same, or differ only by which side of a threshold they are on."""
        labels, states, (_, weighted) = self._label(starts), self._states[starts], self._judge(starts)
        means = np.array([weighted.means(track) for track in self._tracks])
        steps = (np.abs(np.diff(means)) >= th.PHASE_MIN_STEP_PCT).any(axis=0)
        differs = (labels[1:] != labels[:-1]) & (steps | (states[1:] != states[:-1]))
        kept: Ints = starts[np.append(True, differs)]
        return kept

    def _judge(self, starts: Ints) -> tuple[JudgedSpans, WeightedSpans]:
        """The spans that were judged last are mostly those that stand."""
        if not (self._last and np.array_equal(self._last[0].starts, starts)):
            weighted = WeightedSpans(self.series.weight_s, starts)
            self._last = self._judge_anew(starts, weighted), weighted
        return self._last

    def _judge_anew(self, starts: Ints, weighted: WeightedSpans) -> JudgedSpans:
        weight_s = self.series.weight_s
        indicators = self.indicators.over(weighted)
        indicators.activity[self._states[starts] == State.UNKNOWN] = np.nan
        has_work = self._states[starts] == State.WORK
        stalls, stalled_s = self._stalls.within(starts, weight_s)
        stall_share = bursty_share(stalls, ratio(stalled_s, weighted.weights), has_work)
        spans = Spans(has_work, stall_share, self.series.basis == "sm_active_pct", self.hardware.pcie_is_known)
        return JudgedSpans(starts, indicators, *judge_spans(indicators, spans), stalls, stall_share)

    def _label(self, starts: Ints) -> Ints:
        judged, weighted = self._judge(starts)
        slowed = (weighted.means(self._slowed_pct) > 100 * th.MOSTLY) & ~judged.has("idle")
        labels: Ints = judged.bottleneck_numbers() * 4 + slowed * 2 + (judged.stall_share > 0)
        return labels

    @cached_property
    def _states(self) -> States:
        return stretch_states(self.series, self.indicators)

    @cached_property
    def _tracks(self) -> list[Floats]:
        return [*filter(is_logged, self.indicators.tracks()), self._slowed_pct]

    @cached_property
    def _stalls(self) -> Stalls:
        return find_stalls(self.indicators.activity)

    @cached_property
    def _slowed_pct(self) -> Floats:
        return slowed_pct(self.holds, self.series)

"""Takes one GPU's samples through the usual analysis a window at a time, and sums up each window's middle."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Floats, Ints, WeightedSpans, span_means
from gpuwhy.analysis.long_runs.energy import EnergySplit
from gpuwhy.analysis.long_runs.joined import IS_UNKNOWN, IS_WORK, JoinedAnalysis
from gpuwhy.analysis.long_runs.sums import Sums
from gpuwhy.analysis.long_runs.thinned import Thinner
from gpuwhy.analysis.options import Options
from gpuwhy.analysis.samples.budget import read_power_w
from gpuwhy.analysis.samples.gpu import GpuAnalysis
from gpuwhy.analysis.samples.indicators import is_logged
from gpuwhy.analysis.samples.phases import slowed_pct
from gpuwhy.analysis.samples.series import Series
from gpuwhy.analysis.samples.stalls import Stalls, find_stalls
from gpuwhy.model.fields import FIELDS
from gpuwhy.model.telemetry import Gpu

WINDOW_SAMPLES = 30_000
_FEW_COLUMNS = 10  # with so few, a window twice as long takes no more memory, and less time
MARGIN_SAMPLES = 3_000  # on each side of the middle, so that a pause or a change at its edge is seen whole
_BLOCKS_IN_MARGIN = 3  # a change of phase must last for two


@dataclass
class Run:
    """What all GPUs share, as far as it has been read."""

    options: Options
    marks: pl.DataFrame
    is_only_gpu: bool = False
    interval_s: float | None = None
    resumes_s: Sequence[float] = ()
    share_read: float = 1.0


class _Reading(NamedTuple):
    """How a window reads the phase at its edge."""

    state: str
    label: tuple[object, ...]
    means: Floats

    def goes_on_as(self, other: "_Reading") -> bool:
        """As `PhaseFinder` joins neighbours."""
        has_step = (np.abs(self.means - other.means) >= th.PHASE_MIN_STEP_PCT).any()
        return self.state == other.state and (self.label == other.label or not has_step)


class _Window(Series):
    """Knows the highest readings of the windows before it, from which the GPU's limits are told."""

    highs: dict[str, float]

    def highest(self, field: str) -> float | None:
        return self.highs.get(field)


class LongGpu:
    def __init__(self, gpu: Gpu, run: Run) -> None:
        self._gpu, self._run = gpu, run
        self.count = 0
        self._waiting: list[pl.DataFrame] = []
        self._done = 0  # of the waiting samples: the margin before the next middle
        self._sums, self._energy, self._thinner = Sums(), EnergySplit(), Thinner()
        self._phase_rows: list[Ints] = []  # the thinned rows at which phases start
        self._last: _Reading | None = None

    def add(self, samples: pl.DataFrame) -> None:
        if len(samples):
            self._waiting.append(samples)
            self.count += len(samples)
            if sum(map(len, self._waiting)) >= WINDOW_SAMPLES * (2 if samples.width <= _FEW_COLUMNS else 1):
                self._sum_up(MARGIN_SAMPLES)

    def finish(self) -> tuple[GpuAnalysis, pl.DataFrame]:
        """The analysis of the whole run, and the samples that are kept."""
        if self._last is None:
            samples = self._taken()
            return self._analysis(Series(samples, self._run.interval_s, self._run.resumes_s)), samples
        self._sum_up(0)
        run, series = self._run, self._thinner.series(self._sums)
        analysis = JoinedAnalysis(self._gpu, series, run.options, run.marks, is_only_gpu=run.is_only_gpu)
        analysis.join(series, np.concatenate(self._phase_rows), self._energy)
        return analysis, series.samples

    def _taken(self) -> pl.DataFrame:
        samples, self._waiting = pl.concat(self._waiting, how="diagonal_relaxed", rechunk=True), []
        return samples

    def _analysis(self, series: Series) -> GpuAnalysis:
        marks = self._run.marks
        marks = marks.filter(pl.col("time_s") >= series.time_s[0]) if self._last and len(marks) else marks
        return GpuAnalysis(self._gpu, series, self._run.options, marks, is_only_gpu=self._run.is_only_gpu)

    def _sum_up(self, margin: int) -> None:
        samples, expected = self._taken(), self.count / self._run.share_read
        window = _Window(samples, self._run.interval_s, self._run.resumes_s)
        window.highs = self._thinner.highs_with(window)
        window.run_s = window.interval_s * min(expected, th.MAX_BLOCKS * MARGIN_SAMPLES / _BLOCKS_IN_MARGIN)
        analysis, middle = self._analysis(window), slice(self._done, len(window) - margin)
        phase_starts, stalls = analysis.spans.starts, find_stalls(window.activity_pct)
        starts = np.union1d(middle.start, phase_starts[(phase_starts > middle.start) & (phase_starts < middle.stop)])
        self._sums.extend(_sums_of(analysis, stalls, middle, starts))
        self._energy.add(analysis, read_power_w(window), middle)
        rows = self._thinner.add(window, stalls, middle, starts, expected)

        first, last = _readings(analysis, [middle.start, middle.stop - 1])
        goes_on = self._last is not None and middle.start not in phase_starts and self._last.goes_on_as(first)
        self._phase_rows.append(rows[int(goes_on) :])
        self._last, self._done = last, margin
        self._waiting = [samples[np.arange(len(samples) - 2 * margin, len(samples))]]  # a slice would keep them all


def _readings(analysis: GpuAnalysis, samples: list[int]) -> list[_Reading]:
    spans, series = analysis.spans, analysis.series
    slowed = span_means(slowed_pct(analysis.holds, series), series.weight_s, spans.starts)
    means = np.array([*spans.indicators.tracks(), slowed])
    readings = []
    for at in np.searchsorted(spans.starts, samples, side="right") - 1:
        bottleneck = spans.table[spans.choices[at]].bottleneck
        is_slowed = bottleneck != "idle" and slowed[at] > 100 * th.MOSTLY
        state = bottleneck if bottleneck in ("idle", "unknown") else "work"
        readings.append(_Reading(state, (bottleneck, is_slowed, spans.stall_share[at] > 0), means[:, at]))
    return readings


def _sums_of(analysis: GpuAnalysis, stalls: Stalls, middle: slice, starts: Ints) -> dict[Hashable, Floats]:
    """Over the pieces of phases that lie in the middle."""
    series, spans, tally = analysis.series, analysis.spans, analysis.tally
    weight_s, by_time = series.weight_s, WeightedSpans(series.weight_s, starts, middle.stop)
    sums: dict[Hashable, Floats] = {}

    def add(name: Hashable, amounts: Floats) -> None:
        sums[name] = np.add.reduceat(amounts[: middle.stop], starts)

    def add_mean(name: Hashable, values: Floats, weighted: WeightedSpans = by_time) -> None:
        if is_logged(values):
            sums[name, "sum"], sums[name, "weight"] = weighted.totals(values)

    sums["seconds"] = by_time.weights
    add("loaded_s", weight_s * analysis.loaded)
    add_mean("read_power_w", read_power_w(series))
    for field in series.fields:
        if FIELDS[field].kind == "gauge":
            add_mean(field, series[field])
    for name, values in analysis.indicators.items():
        add_mean(("indicator", name), values)
    for part, seconds in analysis.seconds.items():
        add(("seconds", part), seconds)
    for kind, hold in analysis.holds.items():
        while_held = WeightedSpans(weight_s * tally.counted(kind) * hold.share, starts, middle.stop)
        sums[kind, hold.basis, "held_s"] = while_held.weights
        add((kind, hold.basis, "unread_s"), weight_s * (~hold.readable & (analysis.loaded | (kind == "hw_slowdown"))))
        add((kind, hold.basis, "lost_s"), tally.lost_s(kind))
        add_mean((kind, hold.basis, "clock"), series["sm_clock_mhz"], while_held)
        add_mean((kind, hold.basis, "limit"), analysis.hardware.power_limit_w, while_held)

    span = np.searchsorted(spans.starts, starts, side="right") - 1
    sums[IS_WORK] = (~spans.has("idle", "unknown"))[span].astype(np.float64)
    sums[IS_UNKNOWN] = spans.has("unknown")[span].astype(np.float64)
    own_span, last_span = (np.searchsorted(spans.starts, at, side="right") for at in (stalls.starts, stalls.ends - 1))
    counted = (own_span == last_span) & (stalls.starts >= middle.start) & (stalls.starts < middle.stop)
    piece = np.searchsorted(starts, stalls.starts[counted], side="right") - 1
    sums["stalls"] = np.bincount(piece, minlength=len(starts)).astype(np.float64)
    sums["stalled_s"] = np.bincount(piece, stalls.sums(weight_s)[counted], len(starts)).astype(np.float64)
    return sums

"""Finds where, inside a stretch of work, the kind of work changes."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats, Ints, filled, long_runs, run_lengths, run_starts
from gpuwhy.analysis.samples.series import Series
from gpuwhy.analysis.samples.stalls import Stalls

_STALLING = -1


class ChangeFinder(NamedTuple):
    """Labels blocks of samples, keeps the labels that last, and cuts where the readings really step."""

    series: Series
    stalls: Stalls
    active: Bools
    tracks: list[Floats]  # percentages in which a change of work would show
    label_spans: Callable[[Ints], Ints]

    def cuts(self, stretch_starts: Ints, is_work: Bools) -> Ints:
        series = self.series
        block_s = max(th.BLOCK_MIN_S, series.run_s / th.MAX_BLOCKS)
        block = max(th.PAUSE_MIN_SAMPLES, round(block_s / series.interval_s))
        starts = np.union1d(np.arange(0, len(series), block), stretch_starts)
        lengths = run_lengths(starts, len(series))
        stalling = np.add.reduceat(self._stalling(is_work), starts, dtype=np.int64) * 2 > lengths
        labels = np.where(stalling, _STALLING, self.label_spans(starts))
        stretch = np.searchsorted(stretch_starts, starts, side="right")
        runs = np.union1d(run_starts(labels), run_starts(stretch))
        run_samples = np.add.reduceat(lengths, runs)
        # A pause that the phase around it took in must not come back as a phase of its own.
        run_active = np.add.reduceat(self.active, starts[runs], dtype=np.int64)
        lasting = (np.where(stalling[runs], run_samples, run_active) >= 2 * block) & is_work[starts[runs]]
        runs, run_samples = runs[lasting], run_samples[lasting]

        cuts: list[int] = []
        for left, right in pairwise(zip(runs, run_samples, strict=True)):
            if stretch[left[0]] != stretch[right[0]] or labels[left[0]] == labels[right[0]]:
                continue
            before, after = (slice(starts[run], starts[run] + count) for run, count in (left, right))
            if _STALLING in (labels[left[0]], labels[right[0]]):
                cut = self._edge_of_stalls(before, after, block, stalls_first=labels[left[0]] == _STALLING)
            else:
                cut = self._step(before, after, block)
            if cut is not None:
                cuts.append(cut)
        return np.array(cuts, dtype=np.int64)

    def _stalling(self, is_work: Bools) -> Bools:
        """The samples from the first to the last of each series of closely spaced stalls."""
        marks, idle = np.zeros(len(is_work) + 1, dtype=np.int8), np.flatnonzero(~is_work)
        starts, ends = self.stalls.starts, self.stalls.ends
        spacing_s = max(th.STALL_SPACING_MAX_S, 2 * th.PAUSE_MIN_SAMPLES * self.series.interval_s)
        close = self.series.time_s[starts[1:]] - self.series.time_s[ends[:-1]] <= spacing_s
        close &= idle.searchsorted(ends[1:]) == idle.searchsorted(starts[:-1])
        linked = long_runs(close, th.BURSTY_MIN_STALLS - 1)
        marks[starts[:-1][linked]] += 1
        marks[ends[1:][linked]] -= 1
        return np.cumsum(marks[:-1], dtype=np.int8) > 0

    def _edge_of_stalls(self, before: slice, after: slice, block: int, *, stalls_first: bool) -> int | None:
        """Where the stalls begin or end; None if the steady side is just their first or last burst."""
        stalled, steady = (before, after) if stalls_first else (after, before)
        stalls = np.diff(np.searchsorted(self.stalls.starts, [stalled.start, stalled.stop]))[0]
        if (steady.stop - steady.start) * stalls <= 2 * (stalled.stop - stalled.start):
            return None
        if stalls_first:
            return int(self.stalls.ends[max(0, np.searchsorted(self.stalls.starts, before.stop + block // 2) - 1)])
        first = np.searchsorted(self.stalls.ends, after.start - block // 2, side="right")
        return int(self.stalls.starts[min(first, len(self.stalls.starts) - 1)])

    def _step(self, before: slice, after: slice, block: int) -> int | None:
        """The sample at which the readings move from one level to the other, if they do by more than their noise."""
        between = slice(before.stop - block, after.start + block)
        nearer_before = np.zeros(between.stop - between.start)
        is_step = False
        for track in self.tracks:
            # Blocks at the edge of a run hold some of the other level.
            sides = [side[~np.isnan(side)] for side in (track[before][:-block], track[after][block:])]
            if not all(map(len, sides)):
                continue
            old, new = sides[0].mean(), sides[1].mean()
            is_step |= bool(abs(new - old) >= max(th.PHASE_MIN_STEP_PCT, 2 * max(side.std() for side in sides)))
            nearer_before += filled(np.square(track[between] - new) - np.square(track[between] - old), 0.0)
        return between.start + int(np.argmax(np.cumsum(np.append(0.0, nearer_before)))) if is_step else None

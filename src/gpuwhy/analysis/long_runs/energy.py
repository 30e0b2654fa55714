"""Splits a long run's joules as `samples/budget.py` does, though its mean draw and its draw at rest are known last."""

from collections import defaultdict

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Floats, filled, ratio
from gpuwhy.analysis.samples.budget import read_power_w
from gpuwhy.analysis.samples.gpu import GpuAnalysis

_UNREAD = 2_000  # the last level; each before it is a watt wide


class Draws:
    """Seconds, by the power that was drawn in them."""

    def __init__(self) -> None:
        self._seconds, self._joules = np.zeros((2, _UNREAD + 1))

    def add(self, power_w: Floats, seconds: Floats) -> None:
        kept = np.flatnonzero(seconds)
        power_w, seconds = power_w[kept], seconds[kept]
        levels = filled(power_w.clip(0, _UNREAD - 1), _UNREAD).astype(np.int64)
        self._seconds += np.bincount(levels, seconds, _UNREAD + 1)
        self._joules += np.bincount(levels, seconds * power_w, _UNREAD + 1)

    @property
    def seconds(self) -> float:
        return float(self._seconds.sum())

    def joules(self, unread_w: float, above_w: float = 0.0) -> float:
        joules = np.append(self._joules[:_UNREAD], unread_w * self._seconds[_UNREAD])
        return float(np.maximum(joules - above_w * self._seconds, 0.0).sum())


class EnergySplit:
    def __init__(self) -> None:
        self._own: dict[str, Draws] = defaultdict(Draws)
        self._of_gaps: dict[str, Draws] = defaultdict(Draws)  # each part's share of the gaps in its samples
        self._at_rest, self._least_w = Draws(), np.inf

    def add(self, window: GpuAnalysis, middle: slice) -> None:
        power_w = read_power_w(window.series)[middle]
        self._least_w = float(np.fmin.reduce(power_w, initial=self._least_w))
        seconds = {part: part_s[middle] for part, part_s in window.ledger.seconds.items()}
        for part, part_s in seconds.items():
            self._own[part].add(power_w, part_s)
        if (gap_s := seconds.pop("starved", None)) is not None:
            self._at_rest.add(power_w, gap_s * (window.indicators.activity[middle] < th.IDLE_PCT))
            gap_share = ratio(gap_s, window.series.weight_s[middle] - gap_s)
            for part, part_s in seconds.items():
                self._of_gaps[part].add(power_w, part_s * gap_share)

    def joules(self, mean_w: float) -> dict[str, float]:
        joules = {part: draws.joules(mean_w) for part, draws in self._own.items()}
        rest_w = self._at_rest.joules(mean_w) / self._at_rest.seconds if self._at_rest.seconds else self._least_w
        for part, draws in self._of_gaps.items():
            moved_j = draws.joules(mean_w, above_w=rest_w)
            joules[part] += moved_j
            joules["starved"] -= moved_j
        return joules

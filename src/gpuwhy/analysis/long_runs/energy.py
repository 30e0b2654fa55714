"""Splits a long run's joules as `samples/budget.py` does, though its mean draw and its draw at rest are known last."""

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Floats, filled, ratio
from gpuwhy.analysis.samples.gpu import GpuAnalysis

_UNREAD = 2_000  # the last level of power; each before it is a watt wide
_AT_REST = "at rest"


class EnergySplit:
    def __init__(self) -> None:
        self._own: dict[str, Floats] = {}  # each part's joules as read, and its seconds without a reading
        self._of_gaps: dict[str, Floats] = {}  # each part's share of its samples' gaps: seconds and joules by level
        self._rest_s, self._least_w = 0.0, np.inf

    def add(self, window: GpuAnalysis, power_w: Floats, middle: slice) -> None:
        power_w, seconds = power_w[middle], {part: part_s[middle] for part, part_s in window.seconds.items()}
        self._least_w = float(np.fmin.reduce(power_w, initial=self._least_w))
        is_unread, read_w, own_s = np.isnan(power_w), filled(power_w, 0.0), dict(seconds)
        if (gap_s := seconds.pop("starved", None)) is not None:
            own_s[_AT_REST] = gap_s * (window.indicators.activity[middle] < th.IDLE_PCT)
            self._rest_s += float(own_s[_AT_REST].sum())
            levels = filled(power_w.clip(0, _UNREAD - 1), _UNREAD).astype(np.int64)
            gap_share = ratio(gap_s, window.series.weight_s[middle] - gap_s)
            for part, part_s in seconds.items():
                if not (shared_s := part_s * gap_share).any():
                    continue
                found = [np.bincount(levels, amounts, _UNREAD + 1) for amounts in (shared_s, shared_s * read_w)]
                self._of_gaps[part] = self._of_gaps.get(part, 0.0) + np.array(found, np.float64)
        for part, part_s in own_s.items():
            own = np.array([np.einsum("i,i", part_s, read_w), part_s[is_unread].sum()], np.float64)
            self._own[part] = self._own.get(part, 0.0) + own

    def joules(self, mean_w: float) -> dict[str, float]:
        """`mean_w` stands for every missing reading."""
        joules = {part: float(read_j + mean_w * unread_s) for part, (read_j, unread_s) in self._own.items()}
        rest_j = joules.pop(_AT_REST, 0.0)
        rest_w = rest_j / self._rest_s if rest_j else self._least_w
        for part, (seconds, read_j) in self._of_gaps.items():
            drawn_j = np.append(read_j[:_UNREAD], mean_w * seconds[_UNREAD])
            moved_j = float(np.maximum(drawn_j - rest_w * seconds, 0.0).sum())
            joules[part] += moved_j
            joules["starved"] -= moved_j
        return joules

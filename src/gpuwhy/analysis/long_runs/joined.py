"""One GPU's phases, limiters and budget, from the sums of its windows."""

from typing import Literal, get_args

import numpy as np

from gpuwhy.analysis.arrays import Ints, ratio
from gpuwhy.analysis.diagnosis import Budget, Limiter, LimiterKind
from gpuwhy.analysis.long_runs.energy import EnergySplit
from gpuwhy.analysis.long_runs.thinned import WHOLE, ThinnedSeries
from gpuwhy.analysis.samples.bottlenecks import Spans, judge_spans
from gpuwhy.analysis.samples.budget import Ledger
from gpuwhy.analysis.samples.gpu import GpuAnalysis
from gpuwhy.analysis.samples.indicators import Indicators
from gpuwhy.analysis.samples.limiters import HoldMeans, limiters_of
from gpuwhy.analysis.samples.phases import JudgedSpans, bursty_share
from gpuwhy.model.result import Named

IS_WORK, IS_UNKNOWN = "is_work", "is_unknown"


class JoinedAnalysis(GpuAnalysis):
    def join(self, series: ThinnedSeries, starts: Ints, energy: EnergySplit) -> None:
        """`starts` are the rows at which phases start."""
        self._sums, self._pieces_at = series.sums, series.pieces_at
        self.spans, self.ledger = self._judged(starts), self._drawn_up(energy)

    def limiters_over(self, starts: Ints) -> list[Named[Limiter]]:
        sums, firsts, means = self._sums, self._pieces_at(starts), {}
        for kind in get_args(LimiterKind):
            is_reported = (kind, "reported", "held_s") in sums.places
            basis: Literal["reported", "inferred"] = "reported" if is_reported else "inferred"
            counted_s = sums.over("seconds" if kind == "hw_slowdown" else "loaded_s", firsts)
            counted_s -= sums.over((kind, basis, "unread_s"), firsts)
            means[kind] = HoldMeans(
                basis,
                ratio(sums.over((kind, basis, "held_s"), firsts), counted_s),
                sums.means((kind, basis, "clock"), firsts),
                sums.means((kind, basis, "limit"), firsts),
                sums.over((kind, basis, "lost_s"), firsts),
            )
        return limiters_of(means, len(starts), self.series, self.hardware)

    def _judged(self, starts: Ints) -> JudgedSpans:
        sums, firsts = self._sums, self._pieces_at(starts)
        means = {name: sums.means(("indicator", name), firsts) for name, _ in self.indicators.items()}
        indicators = Indicators(**means, is_only_gpu=self.hardware.is_only_gpu)
        indicators.activity[sums.over(IS_UNKNOWN, firsts) > 0] = np.nan
        has_work, stalls = sums.over(IS_WORK, firsts) > 0, sums.over("stalls", firsts).astype(np.int64)
        stall_share = bursty_share(stalls, sums.over("stalled_s", firsts) / sums.over("seconds", firsts), has_work)
        spans = Spans(has_work, stall_share, self.series.basis == "sm_active_pct", self.hardware.pcie_is_known)
        return JudgedSpans(starts, indicators, *judge_spans(indicators, spans), stalls, stall_share)

    def _drawn_up(self, energy: EnergySplit) -> Ledger:
        """With the whole run as its one sample."""
        seconds = {part: self._sums.over(("seconds", part), WHOLE) for part in Budget().parts()}
        if np.isnan(mean_w := self._sums.means("read_power_w", WHOLE)[0]):
            return Ledger(seconds, None)
        return Ledger(seconds, {part: np.array([part_j]) for part, part_j in energy.joules(mean_w).items()})

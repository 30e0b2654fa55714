"""Everything that is worked out for one GPU, from its series to its part of the diagnosis."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from math import isnan

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Floats, Ints, known, run_lengths, weighted_mean
from gpuwhy.analysis.diagnosis import Confidence, GpuDiagnosis, Limiter, Phase, Throughput
from gpuwhy.analysis.options import Options
from gpuwhy.analysis.samples.bottlenecks import Verdict
from gpuwhy.analysis.samples.budget import Ledger, draw_up, split_seconds
from gpuwhy.analysis.samples.hardware import hardware_of
from gpuwhy.analysis.samples.indicators import indicators_of
from gpuwhy.analysis.samples.limiters import LimiterTally, clock_shortfall, find_holds, held_share, loaded_samples
from gpuwhy.analysis.samples.phases import JudgedSpans, PhaseFinder
from gpuwhy.analysis.samples.scores import score
from gpuwhy.analysis.samples.series import Series
from gpuwhy.model.fields import FIELDS, PIPE_FIELDS
from gpuwhy.model.result import Named
from gpuwhy.model.telemetry import Gpu
from gpuwhy.model.words import percent

_PIPE_NAMES = dict(zip(PIPE_FIELDS, ("tensor cores", "FP64 units", "FP32 units", "FP16 units"), strict=True))


class GpuAnalysis:
    """Holds several arrays as long as the series, so keep `result()` and let this go."""

    def __init__(
        self,
        gpu: Gpu,
        series: Series,
        options: Options,
        marks: pl.DataFrame | None = None,
        *,
        is_only_gpu: bool = False,
    ) -> None:
        self.gpu, self.series, self.options = gpu, series, options
        self.hardware = hardware_of(series, gpu.name, options, is_only_gpu=is_only_gpu)
        self.indicators = indicators_of(series, self.hardware)
        self.loaded = loaded_samples(series, self.indicators)
        self.holds = find_holds(series, self.indicators, self.hardware, self.loaded)
        self._marks = (
            sorted(marks.select("time_s", "name").rows(), key=lambda mark: mark[0])
            if marks is not None and len(marks)
            else []
        )
        self._mark_times_s = np.array([time_s for time_s, _ in self._marks], dtype=np.float64)

    @cached_property
    def spans(self) -> JudgedSpans:
        return PhaseFinder(self.series, self.indicators, self.hardware, self.holds).find(self._mark_times_s)

    @cached_property
    def seconds(self) -> dict[str, Floats]:
        slowdown = held_share(self.holds, self.series) * clock_shortfall(self.series, self.hardware) * self.loaded
        return split_seconds(self.series, self.indicators, self.spans, slowdown)

    @cached_property
    def ledger(self) -> Ledger:
        return draw_up(self.seconds, self.series, self.indicators)

    @cached_property
    def tally(self) -> LimiterTally:
        throttled_s = self.seconds.get("throttled", self.series.constant(0.0))
        return LimiterTally(self.series, self.hardware, self.holds, self.loaded, throttled_s)

    def limiters_over(self, starts: Ints) -> list[Named[Limiter]]:
        return self.tally.over(starts)

    def result(self, label: str) -> GpuDiagnosis:
        series, device = self.series, self.hardware.device
        phases = self._phases()
        overall = overall_verdict(phases)
        budget_j = self.ledger.budget_j()
        return GpuDiagnosis(
            id=self.gpu.id,
            host=self.gpu.host,
            name=self.gpu.name or (device.name if device else None),
            uuid=self.gpu.uuid,
            label=label,
            samples=int(series.polls.sum()),
            duration_s=series.duration_s,
            interval_s=series.interval_s,
            means=series.means(),
            scores=score(*series.activity_levels(), self.options.scoring, series.basis),
            bottleneck=overall.bottleneck,
            confidence=overall.confidence,
            reason=overall.reason,
            limiters=self.limiters_over(np.array([0]))[0],
            phases=phases,
            budget_s=self.ledger.budget_s(),
            budget_j=budget_j,
            energy_j=budget_j.total() if budget_j else None,
            top_clock_mhz=self.hardware.top_clock_mhz,
            power_limit_w=weighted_mean(self.hardware.power_limit_w, series.weight_s),
            throughput=self._throughput() if overall.bottleneck != "idle" else None,
            series=series,
            hardware=self.hardware,
        )

    def _phases(self) -> tuple[Phase, ...]:
        series, spans = self.series, self.spans
        starts_s, ends_s = (edges.tolist() for edges in series.spans_s(spans.starts))
        gauges = [field for field in series.fields if FIELDS[field].kind == "gauge"]
        means = {field: series.span_means(field, spans.starts).tolist() for field in gauges}
        indicators = {name: values.tolist() for name, values in spans.indicators.items()}
        rows, samples = run_lengths(spans.starts, len(series)), np.add.reduceat(series.polls, spans.starts)
        names = [None, *(name for _, name in self._marks)]
        last_marks = np.searchsorted(self._mark_times_s, series.time_s[spans.starts], side="right")
        phases = []
        for at, (verdict, limiters) in enumerate(zip(spans.verdicts, self.limiters_over(spans.starts), strict=True)):
            phase_means = Named({field: values[at] for field, values in means.items() if not isnan(values[at])})
            words = {name: percent(values[at] / 100) for name, values in indicators.items() if name in verdict.reason}
            pipe_name = _PIPE_NAMES[max(PIPE_FIELDS, key=lambda field: phase_means.get(field, -1))]
            is_glimpse = samples[at] < th.CONFIDENT_MIN_SAMPLES and verdict.bottleneck != "idle"
            phases.append(
                Phase(
                    start_s=starts_s[at],
                    end_s=ends_s[at],
                    bottleneck=verdict.bottleneck,
                    limiters=limiters,
                    confidence="low" if is_glimpse else self.confidence_of(verdict),
                    reason=verdict.reason.format(pipe_name=pipe_name, **words),
                    activity_pct=known(indicators["activity"][at]),
                    bursty=bool(spans.stall_share[at] > 0),
                    name=names[last_marks[at]],
                    stalls=int(spans.stalls[at]),
                    stall_share=float(spans.stall_share[at]),
                    means=phase_means,
                    rows=slice(int(spans.starts[at]), int(spans.starts[at] + rows[at])),
                )
            )
        return tuple(phases)

    def confidence_of(self, verdict: Verdict) -> Confidence:
        """Utilization alone never makes a verdict on work certain."""
        is_profiled = "sm_active_pct" in self.series or "dram_active_pct" in self.series
        if verdict.confidence == "high" and not is_profiled and verdict.bottleneck != "idle":
            return "medium"
        return verdict.confidence

    def _throughput(self) -> Throughput | None:
        tflops, precision, device = self.options.tflops, self.options.precision, self.hardware.device
        peak_tflops = device.peak_tflops(precision) if device else None
        if tflops is None or device is None or peak_tflops is None:
            return None
        clock_mhz = self.series.mean("sm_clock_mhz", self.series.weight_s * self.loaded)
        peak_at_clock = device.peak_tflops(precision, clock_mhz) if clock_mhz else None
        of_peak_at_clock = tflops / peak_at_clock if peak_at_clock else None
        return Throughput(tflops, precision, peak_tflops, tflops / peak_tflops, clock_mhz, of_peak_at_clock)


def overall_verdict(phases: Sequence[Phase]) -> Verdict:
    """The bottleneck that holds most of the run, leaving out idle phases, as its longest phase shows it."""
    with_work = [phase for phase in phases if phase.bottleneck not in ("idle", "unknown")]
    candidates = with_work or [phase for phase in phases if phase.bottleneck == "idle"] or phases
    seconds: dict[str, float] = defaultdict(float)
    for phase in candidates:
        seconds[phase.bottleneck] += phase.duration_s
    bottleneck, held_s = max(seconds.items(), key=lambda item: item[1])
    longest = max((phase for phase in candidates if phase.bottleneck == bottleneck), key=lambda p: p.duration_s)
    verdict = Verdict(longest.bottleneck, longest.confidence, longest.reason)
    if verdict.confidence == "high" and held_s < th.DOMINANT_SHARE * sum(seconds.values()):
        return verdict._replace(confidence="medium")
    return verdict

"""A trace, and perhaps a recording of the same run, in; a Diagnosis out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Floats
from gpuwhy.analysis.diagnose import costliest_first, labels_of
from gpuwhy.analysis.diagnosis import Budget, Diagnosis, GpuDiagnosis, Limiter, Phase
from gpuwhy.analysis.gpu_groups import Group, RuleInput
from gpuwhy.analysis.options import Options
from gpuwhy.analysis.samples.budget import sample_power_w
from gpuwhy.analysis.samples.gpu import GpuAnalysis
from gpuwhy.analysis.samples.series import Series
from gpuwhy.analysis.traces import findings
from gpuwhy.analysis.traces.alignment import AlignedGpu, Alignment, align
from gpuwhy.analysis.traces.bottlenecks import verdict_of
from gpuwhy.analysis.traces.headline import headline
from gpuwhy.analysis.traces.ranks import with_slowest
from gpuwhy.analysis.traces.timeline import Timeline
from gpuwhy.analysis.traces.traced import activity_of
from gpuwhy.model.devices import device_in_log
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Named, Note
from gpuwhy.model.telemetry import Gpu, Telemetry
from gpuwhy.model.trace import PRODUCT_OPS, Trace, TracedGpu

# The trace's own busy time replaces the first, and the others would jump at each sample of the recording.
_NOT_CARRIED_OVER = ("gpu_util_pct", "energy_total_j", "power_violation_s", "thermal_violation_s", "power_brake_s")


def analyse_trace(trace: Trace, recording: Telemetry | None, options: Options) -> Diagnosis:
    alignment = align(trace, recording) if recording else Alignment((), ())
    recorded = {id(found.traced): found for found in alignment.gpus}
    parts = [_Part(gpu, recorded.get(id(gpu)), options) for gpu in trace.gpus]
    gpus = []
    for at, (part, label) in enumerate(zip(parts, _labels(trace.gpus), strict=True)):
        report_progress("Diagnosing", at, len(parts))
        gpus.append(part.diagnosis(label))
    if _is_one_job(trace.gpus):
        gpus = [
            replace(gpu, kernels=own) for gpu, own in zip(gpus, with_slowest(list(map(activity_of, gpus))), strict=True)
        ]
    telemetry = Telemetry(
        gpus=tuple(part.identity for part in parts),
        samples=pl.concat(
            [part.samples.insert_column(0, pl.lit(at, pl.UInt32).alias("gpu")) for at, part in enumerate(parts)],
            how="diagonal",
        ),
        source=f"{trace.source}, {recording.source}" if recording and recording.source else trace.source,
        format=trace.format,
        simulated=bool(recording and recording.simulated),
    )
    found, everything = costliest_first(findings.find(RuleInput(telemetry, tuple(gpus), options))), Group(tuple(gpus))
    return Diagnosis(
        verdict=headline(gpus, found),
        source=telemetry.source,
        format=telemetry.format,
        simulated=telemetry.simulated,
        gpus=tuple(gpus),
        budget_s=everything.budget_s,
        budget_j=everything.budget_j,
        findings=found,
        notes=(*trace.notes, *(recording.notes if recording else ()), *alignment.notes, *_notes(trace, gpus)),
        telemetry=telemetry,
    )


class _Part:
    """One GPU. Its windows stand for samples, so that scores and charts work as they do on a log."""

    def __init__(self, gpu: TracedGpu, recorded: AlignedGpu | None, options: Options) -> None:
        logged = recorded.logged if recorded else Gpu()
        self.identity = Gpu(gpu.id, gpu.host or logged.host, gpu.name or logged.name, gpu.uuid or logged.uuid)
        device = device_in_log(gpu.catalogue_name) or device_in_log(logged.name) or options.device
        self._options, self._recorded = replace(options, device=device), recorded
        gpu = replace(gpu, events=recorded.events()) if recorded else gpu
        self._timeline = Timeline(gpu, gpu.sms or (device.sms if device else None))
        edges = self._timeline.window_edges
        self.samples = pl.DataFrame(
            {"time_s": (edges[:-1] - edges[0]) / 1e9, "gpu_util_pct": self._timeline.busy_pct()}
        )
        if recorded:
            readings = recorded.readings_at((edges[:-1] + edges[1:]) // 2)
            self.samples = self.samples.with_columns(*readings.drop(_NOT_CARRIED_OVER, strict=False).get_columns())

    def diagnosis(self, label: str) -> GpuDiagnosis:
        timeline = self._timeline
        series = Series(self.samples, timeline.span_ns / 1e9)
        windowed = GpuAnalysis(self.identity, series, self._options).result(label)
        parts_s = {part: amounts / 1e9 for part, amounts in timeline.budget_ns().items()}
        limiters = self._limiters(parts_s)
        budget_s = Budget(**{part: float(amounts.sum()) for part, amounts in parts_s.items()})
        power_w = sample_power_w(series)
        budget_j = None if power_w is None else Budget(**{part: float(s @ power_w) for part, s in parts_s.items()})
        activity = timeline.activity()
        reading = verdict_of(timeline.gpu, budget_s, activity.gaps_ms, self._options.device)
        span_s = timeline.span_ns / 1e9
        verdict = (reading.bottleneck, limiters, reading.confidence, reading.reason)
        return replace(
            windowed,
            duration_s=span_s,
            bottleneck=reading.bottleneck,
            confidence=reading.confidence,
            reason=reading.reason,
            limiters=limiters,
            phases=(Phase(0.0, span_s, *verdict, activity.busy_pct, bursty=False, means=windowed.means),),
            budget_s=budget_s,
            budget_j=budget_j,
            energy_j=budget_j.total() if budget_j else None,
            kernels=activity,
        )

    def _limiters(self, parts_s: dict[str, Floats]) -> Named[Limiter]:
        """Found on the real samples, since repeated ones would look like a pinned clock. Moves time to `throttled`."""
        if self._recorded is None:
            return Named()
        series = Series(self._recorded.samples, self._recorded.interval_s)
        logged = GpuAnalysis(self.identity, series, self._options).result("")
        running_s = logged.budget_s.throttled + logged.budget_s.working + logged.budget_s.unknown
        scale = float(parts_s["working"].sum()) / running_s if running_s else 0.0
        parts_s["throttled"] = parts_s["working"] * (logged.budget_s.throttled / running_s if running_s else 0.0)
        parts_s["working"] = np.maximum(parts_s["working"] - parts_s["throttled"], 0)
        return Named(
            {kind: replace(held, lost_s=held.lost_s and held.lost_s * scale) for kind, held in logged.limiters.items()}
        )


def _labels(gpus: Sequence[TracedGpu]) -> list[str]:
    """Ranks that each see one GPU all call it 0, so they go by rank."""
    if len({gpu.id for gpu in gpus}) < len(gpus) == len({gpu.rank for gpu in gpus} - {None}):
        return [f"rank{gpu.rank}" for gpu in gpus]
    return labels_of([Gpu(gpu.id, gpu.host) for gpu in gpus])


def _is_one_job(gpus: Sequence[TracedGpu]) -> bool:
    """False for several traces of one rank, as from a repeating profiler schedule."""
    return len({(gpu.rank, gpu.host, gpu.id) for gpu in gpus}) == len(gpus)


def _notes(trace: Trace, gpus: Sequence[GpuDiagnosis]) -> list[Note]:
    notes = []
    if not _is_one_job(trace.gpus):
        message = "Several traces are of the same GPU, so each is diagnosed alone and no slowest rank is named."
        notes.append(Note("repeated_gpu", message))
    busy = [traced.events for traced, gpu in zip(trace.gpus, gpus, strict=True) if gpu.bottleneck == "busy"]
    if any(events["op"].is_in(PRODUCT_OPS).any() and not events["flops"].count() for events in busy):
        message = "The trace has no shapes. PyTorch's profiler with record_shapes=True shows what bounds the matmuls."
        notes.append(Note("no_shapes", message))
    return notes

"""Each GPU as its trace alone shows it, and the slowest of a job."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import GpuDiagnosis, Phase, SourceLine
from gpuwhy.analysis.lines.charging import Feeder, IdleStack
from gpuwhy.analysis.lines.ranking import rank_lines
from gpuwhy.analysis.options import Options
from gpuwhy.analysis.samples.bottlenecks import Verdict
from gpuwhy.analysis.samples.gpu import GpuAnalysis
from gpuwhy.analysis.samples.series import Series
from gpuwhy.analysis.traces.activity import KernelActivity
from gpuwhy.analysis.traces.bottlenecks import verdict_of
from gpuwhy.analysis.traces.idle_stacks import idle_stacks
from gpuwhy.analysis.traces.timeline import Timeline
from gpuwhy.model.devices import device_in_log
from gpuwhy.model.kernels import MULTIPLYING_OPS
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Named, Note
from gpuwhy.model.telemetry import Gpu
from gpuwhy.model.trace import TracedGpu
from gpuwhy.model.words import duration

_NO_GRAPH_KERNELS = (
    "The trace is incomplete: the profiler recorded the launches of CUDA graphs but not their kernels, so its gaps may "
    "be full of work. Profile with graphs off, or with `nsys profile --cuda-graph-trace=node` (on AMD, rocprofv3)."
)


def diagnose_traced(
    traced: Sequence[TracedGpu], labels: Sequence[str], options: Options
) -> tuple[list[GpuDiagnosis], list[Note]]:
    gpus, notes, lengths_ns = [], [], []
    for at, (gpu, label) in enumerate(zip(traced, labels, strict=True)):
        report_progress("Diagnosing", at, len(traced))
        device = device_in_log(gpu.catalogue_name) or options.device
        timeline = Timeline(gpu, gpu.sms or (device.sms if device else None))
        gpus.append(_diagnosis(gpu, timeline, label, replace(options, device=device)))
        lengths_ns.append((timeline.untraced.traced_ns, timeline.duration_ns))
    if len({(gpu.rank, gpu.host, gpu.id) for gpu in traced}) == len(traced):
        ranked = with_slowest([gpu.kernels for gpu in gpus if gpu.kernels])
        gpus = [replace(gpu, kernels=kernels) for gpu, kernels in zip(gpus, ranked, strict=True)]
    else:  # as from a repeating profiler schedule
        message = "Several traces are of the same GPU, so each is diagnosed alone and no slowest rank is named."
        notes.append(Note("repeated_gpu", message))
    if any(gpu.bottleneck == "unknown" for gpu in gpus):
        notes.append(Note("incomplete_trace", _NO_GRAPH_KERNELS))
    busy = [gpu.trace.events for gpu in gpus if gpu.trace and gpu.bottleneck == "busy"]
    if any(events["op"].is_in(MULTIPLYING_OPS).any() and not events["flops"].count() for events in busy):
        message = "The trace has no shapes. PyTorch's profiler with record_shapes=True shows what bounds the matmuls."
        notes.append(Note("no_shapes", message))
    return gpus, [*notes, *_on_profiler(*max(lengths_ns, key=lambda pair: pair[0] - pair[1], default=(0, 0)))]


def _on_profiler(traced_ns: int, untraced_ns: int) -> list[Note]:
    if traced_ns - untraced_ns <= th.PROFILER_WORTH_TELLING * traced_ns:
        return []
    message = (
        f"What took {duration(traced_ns / 1e9)} under the profiler would take about {duration(untraced_ns / 1e9)} "
        "without it. The trace's verdict, gaps and losses use that estimate."
    )
    return [Note("profiler_cost", message)]


def _diagnosis(gpu: TracedGpu, timeline: Timeline, label: str, options: Options) -> GpuDiagnosis:
    """Short windows stand for samples, so that scores and charts work as they do on a log."""
    edges, duration_s = timeline.window_edges, timeline.duration_ns / 1e9
    series = Series(
        pl.DataFrame({"time_s": (edges[:-1] - edges[0]) / 1e9, "gpu_util_pct": timeline.busy_pct()}), duration_s
    )
    identity = Gpu(gpu.id, gpu.host, gpu.name, gpu.uuid)
    windowed = GpuAnalysis(identity, series, options).result(label)
    budget_s, kernels = timeline.budget_s(), timeline.activity()
    verdict = verdict_of(gpu, budget_s, kernels.gaps_ms, options.device)
    if len(gpu.empty_graphs_ns) and (unseen_s := kernels.gaps_ms.unknown / 1e3) >= th.LOSS_WORTH_TELLING * duration_s:
        verdict = Verdict("unknown", "low", "the trace is incomplete: it lacks the kernels of its graph launches")
        budget_s = replace(budget_s, starved=max(budget_s.starved - unseen_s, 0), unknown=unseen_s)
        windowed = replace(windowed, scores=None)
    busy_pct = 100 * timeline.busy.total_ns / timeline.duration_ns
    phase = Phase(0.0, duration_s, verdict.bottleneck, Named(), verdict.confidence, verdict.reason, busy_pct, False)
    phases = (replace(phase, means=windowed.means),)
    return replace(
        windowed,
        **verdict._asdict(),
        duration_s=duration_s,
        phases=phases,
        budget_s=budget_s,
        kernels=kernels,
        trace=gpu,
        timeline=timeline,
    )


def traced_lines(gpus: Sequence[GpuDiagnosis]) -> tuple[SourceLine, ...]:
    """Their times and shares are of the trace, without the profiler's cost."""
    stacks, lengths_s = list[IdleStack](), []
    for number, gpu in enumerate(gpus):
        if (timeline := gpu.timeline) and (run := timeline.untraced.run) and len(calls := timeline.python_calls):
            stacks += idle_stacks(calls, run, timeline.gaps, Feeder(gpu.label, timeline.gpu.rank, number))
            lengths_s.append(gpu.duration_s)
    return rank_lines(stacks, sum(lengths_s) / len(lengths_s)) if stacks else ()


def with_slowest(activities: Sequence[KernelActivity]) -> list[KernelActivity]:
    """A collective ends together on every rank, so the rank that arrives last spends the least time in it.

    That needs no common clock, but the same collectives on each rank. Otherwise the one that computes longest is it.
    """
    if len(activities) < 2:
        return list(activities)
    collectives = [activity.communication for activity in activities if activity.communication]
    if len(collectives) < len(activities) or len({found.count for found in collectives}) > 1:
        slowest = max(activities, key=lambda activity: activity.compute_ms)
        return [replace(activity, slowest=activity is slowest) for activity in activities]
    last = min(collectives, key=lambda found: found.total_ms)
    return [
        replace(activity, slowest=own is last, communication=replace(own, peer_wait_ms=own.total_ms - last.total_ms))
        for activity, own in zip(activities, collectives, strict=True)
    ]

"""The most that fixes could gain, from samples and source lines alone. It loads nothing that a log does not need."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Diagnosis, Finding, GpuDiagnosis, LineCause, SourceLine
from gpuwhy.analysis.gpu_groups import Group, copying_bytes_s, steady_gap_share, working_phases
from gpuwhy.fixes.loader import Workers
from gpuwhy.model.fix import LEAST_GAIN, Fix

_KIND_OF_CAUSE: dict[LineCause, str] = {"loader": "loader_workers", "launches": "cuda_graph", "copy": "pin_memory"}
CHANGES = {
    "loader": "Stop waiting for the data loader: prepare the data ahead of time, or on the GPU",
    "synchronization": "Stop synchronizing: keep values on the GPU, and read them seldom and together",
    "launches": "Replay the step as a CUDA graph",
    "copy": "Copy from pinned memory",
    "checkpoint": "Save checkpoints less often, or in the background",
    "io": "Read and write less often, or in another thread",
    "garbage_collection": "Take garbage collection out of the step",
    "compilation": "Stop compiling again and again",
    "host_work": "Take the host's other work out of the step",
}
CODE = {
    "synchronization": "if step % 100 == 0: log(torch.stack(values).tolist())",
    "launches": 'step = torch.compile(step, mode="reduce-overhead")  # or torch.cuda.graph',
    "copy": "DataLoader(..., pin_memory=True)\nbatch = batch.to(device, non_blocking=True)",
}
_TINY_KERNELS = "With tiny kernels it can gain more, since their start counts as activity."
_MOST_GAP_SHARE = 0.95  # a GPU with less work than that is unused, and its readings bound nothing


def kind_of(cause: LineCause) -> str:
    return _KIND_OF_CAUSE.get(cause, "remove_stalls")


def speedup_without(gap_share: float) -> float:
    return 1 / (1 - min(gap_share, _MOST_GAP_SHARE))


def bounds_of(diagnosis: Diagnosis, workers: Workers) -> list[Fix]:
    sampled = [gpu for gpu in diagnosis.gpus if gpu.is_sampled and working_phases([gpu])]
    if not sampled or Group(tuple(sampled)).is_snapshot:
        return []
    found = _by_lines(diagnosis.lines, sampled, workers) if diagnosis.lines else _by_budget(diagnosis, sampled, workers)
    return [fix for fix in found if fix.speedup >= LEAST_GAIN]


def _by_lines(lines: Sequence[SourceLine], gpus: Sequence[GpuDiagnosis], workers: Workers) -> Iterator[Fix]:
    span_s = max(_span_s(gpu, lines) for gpu in gpus)
    for kind in dict.fromkeys(kind_of(line.cause) for line in lines):
        first = next(line for line in lines if kind_of(line.cause) == kind)
        # A host that no longer waits runs ahead, which may hide its launches too.
        hides = ("launches",) if first.cause == "synchronization" else ()
        idle_s: Counter[object] = Counter()
        for line in lines:
            if kind_of(line.cause) == kind or line.cause in hides:
                idle_s.update(dict.fromkeys(line.ranks or line.gpus or [None], line.idle_s))
        most = speedup_without(max(idle_s.values()) / span_s)
        yield replace(_bound(first.cause, most, workers), file=first.file, line=first.line)


def _span_s(gpu: GpuDiagnosis, lines: Sequence[SourceLine]) -> float:
    """From its first work to its last, or on to the end of a stall that follows, such as the final checkpoint."""
    phases = working_phases([gpu])
    start_s, end_s = phases[0].start_s, phases[-1].end_s
    active_s = sum(phase.duration_s * (phase.activity_pct or 0) / 100 for phase in phases)
    idle_s = sum(line.idle_s for line in lines if gpu.label in line.gpus)
    return min(max(end_s - start_s, active_s + idle_s), gpu.phases[-1].end_s - start_s)


def _by_budget(diagnosis: Diagnosis, gpus: Sequence[GpuDiagnosis], workers: Workers) -> Iterator[Fix]:
    """A finding that only informs is about start-up, or about gaps too short to matter."""
    starved = next((found for found in diagnosis.findings if found.code == "starved" and found.lost_s), None)
    gpus = [gpu for gpu in gpus if starved and gpu.label in starved.gpus and gpu.series.basis != "sm_active_pct"]
    if not (starved and gpus and starved.severity != "info"):
        return
    work_s = [Group((gpu,)).work_s for gpu in gpus]
    gap_share = sum(steady_gap_share(gpu) * own_s for gpu, own_s in zip(gpus, work_s, strict=True)) / sum(work_s)
    most = speedup_without(gap_share)
    if starved.evidence.get("host_cause") == "loader_workers":
        yield _bound("loader", most, workers)
    elif all(map(copying_bytes_s, gpus)):
        yield _bound("copy", most, workers)
    elif gap_share < _MOST_GAP_SHARE and _has_tiny_kernels(starved):
        yield _bound("launches", most, workers)
    elif gap_share < _MOST_GAP_SHARE:
        change = "Close the gaps between kernels, if the job has more work to give"
        yield Fix("remove_stalls", most, 1.0, most, change, is_bound=True)


def _has_tiny_kernels(starved: Finding) -> bool:
    sm_pct, activity_pct = (starved.evidence.get(name) for name in ("sm_active_pct", "activity_pct"))
    return bool(sm_pct is not None and activity_pct and sm_pct < th.UNDERFILLED_RATIO * activity_pct)


def _bound(cause: LineCause, most: float, workers: Workers) -> Fix:
    if cause != "loader":
        caution = _TINY_KERNELS if cause == "launches" else None
        return Fix(kind_of(cause), most, 1.0, most, CHANGES[cause], CODE.get(cause), caution, is_bound=True)
    if (factor := workers.factor_for(most)) == 1:  # no core is free
        return Fix("remove_stalls", most, 1.0, most, CHANGES[cause], is_bound=True)
    most = min(most, factor) if workers.count else most
    return Fix(kind_of(cause), most, 1.0, most, *workers.edit(factor), value=factor, is_bound=True)

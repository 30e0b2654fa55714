"""Adds fixes to a diagnosis: replayed where it has a trace, and bounds for what only the samples show."""

from dataclasses import replace

from gpuwhy.analysis.diagnosis import Diagnosis
from gpuwhy.analysis.gpu_groups import has_gaps, is_unlike_its_trace, working_phases
from gpuwhy.fixes.bounds import bounds_of
from gpuwhy.fixes.loader import Workers
from gpuwhy.model.fix import Fix

_CLOSING_GAPS = ("remove_stalls", "loader_workers")
_LOADER_FIRST = "It gains only once the loader keeps up."


def with_fixes(diagnosis: Diagnosis) -> Diagnosis:
    workers = workers_of(diagnosis)
    bounds = bounds_of(diagnosis, workers)
    traced = [gpu for gpu in diagnosis.gpus if gpu.kernels]
    # The others wait for the slowest, so only its gains are the job's.
    gpu = next((gpu for gpu in traced if gpu.kernels and gpu.kernels.slowest), traced[0] if traced else None)
    closer = gpu and (gpu.in_trace or gpu)
    with_bounds = replace(diagnosis, fixes=_largest_first(bounds))
    if not (gpu and closer and closer.trace and closer.timeline):
        return with_bounds
    if closer.bottleneck == "unknown" or is_unlike_its_trace(gpu):
        return with_bounds
    from gpuwhy.fixes.listing import fixes_of_trace

    # A few traced steps do not outweigh samples with no gaps.
    is_gapless = gpu.is_sampled and gpu.scores and not has_gaps(gpu) and not diagnosis.lines
    left_out = _CLOSING_GAPS if is_gapless else ()
    device = closer.hardware.device
    fixes, together = fixes_of_trace(closer.trace, closer.timeline, device, workers, diagnosis.lines, left_out)
    # Nor do they show a stall that comes only now and then, or a loader that has had time to fill its queue.
    bounds = [bound for bound in bounds if not any(_replaces(fix, bound) for fix in fixes)]
    if any(fix.kind == "loader_workers" for fix in bounds):
        fixes = [replace(fix, caution=f"{_LOADER_FIRST} {fix.caution or ''}".rstrip()) for fix in fixes]
        return replace(diagnosis, fixes=_largest_first([*fixes, *bounds]))
    return replace(diagnosis, fixes=_largest_first([*fixes, *bounds]), fixes_together=together)


def workers_of(diagnosis: Diagnosis) -> Workers:
    working = [gpu for gpu in diagnosis.gpus if working_phases([gpu])]
    return Workers.recorded(diagnosis.telemetry.host, max(len(working), 1))


def _replaces(replayed: Fix, bound: Fix) -> bool:
    if bound.file:
        return (replayed.kind, replayed.file, replayed.line) == (bound.kind, bound.file, bound.line)
    explains_gaps = replayed.kind in (*_CLOSING_GAPS, "cuda_graph", "pin_memory")
    return replayed.kind == bound.kind or (explains_gaps and not bound.value)


def _largest_first(fixes: list[Fix]) -> tuple[Fix, ...]:
    return tuple(sorted(fixes, key=lambda fix: -fix.speedup))

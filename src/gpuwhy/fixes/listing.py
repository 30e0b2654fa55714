"""The fixes that a traced job would gain from, the largest first."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from gpuwhy.analysis.diagnosis import SourceLine
from gpuwhy.analysis.traces.python_calls import PythonCalls
from gpuwhy.analysis.traces.timeline import Timeline
from gpuwhy.fixes.bounds import kind_of
from gpuwhy.fixes.gains import applied, gain_of, speedup, speedup_range
from gpuwhy.fixes.job import PART, Job
from gpuwhy.fixes.job_sources import typical_job
from gpuwhy.fixes.kinds import KINDS, Edit, edit_of, kind_named
from gpuwhy.fixes.loader import Workers
from gpuwhy.model.devices import Device
from gpuwhy.model.fix import LEAST_GAIN, Fix, Gain
from gpuwhy.model.progress import report_progress
from gpuwhy.model.stacks import Frame
from gpuwhy.model.trace import TracedGpu

_MOST_TOGETHER = 3
_IS_PYTORCHS = pl.col("name").str.contains("at::native", literal=True) | pl.col("owner_id").is_not_null()


def fixes_of_trace(
    traced: TracedGpu,
    timeline: Timeline,
    device: Device | None,
    workers: Workers,
    lines: Sequence[SourceLine],
    left_out: Collection[str],
) -> tuple[list[Fix], Gain]:
    """With the gain of the first few together. Of none, that still says what limits the job."""
    report_progress("Trying fixes")
    job, fixes = replace(typical_job(traced, timeline.untraced, device), workers=workers), []
    for kind in KINDS:
        edit = None if kind in left_out else edit_of(job, kind, None)
        if (
            isinstance(edit, Edit)
            and edit.is_advisable
            and (edit.energy_change or speedup(job, edit.job) >= LEAST_GAIN)
        ):
            place: SourceLine | Frame | None = _line(kind, edit, lines)
            if not place and kind_named(kind).is_local:
                place = _frame(job, edit.job, timeline.python_calls)
            fixes.append(_fix(kind, job, edit, place))
    if not job.where(_IS_PYTORCHS).any():
        fixes = [fix if fix.energy_change else replace(fix, code=None) for fix in fixes if fix.kind != "compile"]
    fixes.sort(key=lambda fix: -fix.speedup)
    return fixes, _together(job, fixes)


def _together(job: Job, fixes: Sequence[Fix]) -> Gain:
    chosen: dict[str, float | None] = {}
    best = job
    for fix in fixes:
        if len(chosen) == _MOST_TOGETHER or fix.energy_change:
            break
        after, edits = applied(job, chosen | {fix.kind: fix.value})
        # One that adds nothing to those before it, as TF32 after autocast, leaves its place to the next.
        all_apply = all(isinstance(edit, Edit) for edit in edits.values())
        if all_apply and speedup(job, after) >= LEAST_GAIN * speedup(job, best):
            chosen[fix.kind], best = fix.value, after
    return gain_of(job, best, tuple(chosen))


def _fix(kind: str, job: Job, edit: Edit, place: SourceLine | Frame | None) -> Fix:
    gains = speedup(job, edit.job), *speedup_range(job, edit.job)
    fix = Fix(kind, *gains, edit.change, edit.code, edit.caution, edit.value, energy_change=edit.energy_change)
    return replace(fix, file=place.file, line=place.line) if place else fix


def _line(kind: str, edit: Edit, lines: Sequence[SourceLine]) -> SourceLine | None:
    causes = edit.causes or [line.cause for line in lines if kind_of(line.cause) == kind]
    return next((line for line in lines if line.cause in causes), None)


def _frame(before: Job, after: Job, calls: PythonCalls) -> Frame | None:
    """The user's function that launches what gains most. A backward pass would only show `backward()`."""
    if not len(calls):
        return None
    saved_ns = np.maximum(before.duration_ns - after.duration_ns, 0) * before.where(PART != "backward")
    return calls.main_frame(before.work["launch_start_ns"].fill_null(-1).to_numpy(), saved_ns)

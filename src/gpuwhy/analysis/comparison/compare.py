"""Two diagnoses in, a Comparison out."""

import math
from dataclasses import replace

from gpuwhy.analysis.comparison.caveats import notes_on, side_without_work, warnings_on
from gpuwhy.analysis.comparison.measure import SCORES, Measures, measure
from gpuwhy.analysis.comparison.noise import Estimate
from gpuwhy.analysis.comparison.result import Basis, Change, Comparison, Split, known_parts
from gpuwhy.analysis.comparison.source_lines import line_changes
from gpuwhy.analysis.comparison.steps import steps_of, traced_steps
from gpuwhy.analysis.comparison.trace_caveats import warnings_on_traces
from gpuwhy.analysis.comparison.traced_work import TracedSteps, have_other_sizes, in_same_kernels_s, operator_changes
from gpuwhy.analysis.comparison.verdict import cause_of, verdict_on
from gpuwhy.analysis.diagnosis import Diagnosis
from gpuwhy.model.result import Named, Note

_ROUNDING = 1e-9  # of the run time


def compare_diagnoses(first: Diagnosis, second: Diagnosis, throughput: tuple[float, float] | None = None) -> Comparison:
    before, after = measure(first), measure(second)
    is_one_log = first.telemetry.samples.equals(second.telemetry.samples)
    comparison, more_warnings = _side_by_side(before, after, is_one_log), list[Note]()
    is_whole = before.side.is_whole_job and after.side.is_whole_job
    if not is_whole:  # nothing says that the two lengths hold the same work
        comparison = replace(comparison, split_s=Split(None, None, None, comparison.run_time_s.change or 0.0))
    both_worked = not side_without_work(comparison)
    traced = traced_steps(first, second) if both_worked else None
    if both_worked and (steps := steps_of(before, after, throughput, traced)):
        comparison = _by_steps(comparison, *steps, traced, is_one_log)
        more_warnings += warnings_on_traces(comparison, (before, after), traced) if traced else ()
    elif both_worked and is_whole:
        comparison = replace(comparison, basis="run_time")
    comparison = replace(
        comparison, warnings=(*warnings_on(comparison), *more_warnings), lines=line_changes(first, second)
    )
    comparison = replace(comparison, cause=cause_of(comparison))
    return replace(comparison, verdict=verdict_on(comparison), notes=tuple(notes_on(comparison)))


def _by_steps(
    runs: Comparison, basis: Basis, before: Measures, after: Measures, traced: TracedSteps | None, is_one_log: bool
) -> Comparison:
    is_same = is_one_log and before.run_time_s == after.run_time_s
    step = _side_by_side(replace(before, missing_s=0.0), replace(after, missing_s=0.0), is_same)
    time, parts = step.run_time_s, step.split_s
    if traced and parts.clock is None and parts.idle is not None:
        parts = _with_changed_kernels(parts, basis, before.run_time_s.value, traced)
    in_ms = {name: 1e3 * getattr(time, name) for name in ("before", "after", "change", "noise")}
    return replace(
        runs,
        basis=basis,
        step_ratio=after.run_time_s.value / before.run_time_s.value,
        step_ms=replace(time, **in_ms),
        step_split_ms=replace(parts, **{name: 1e3 * seconds for name, seconds in known_parts(parts).items()}),
        operators=operator_changes(*traced) if traced else (),
        of_a_step=replace(step, basis=basis, split_s=parts),
    )


def _with_changed_kernels(parts: Split, basis: Basis, step_s: float, traced: TracedSteps) -> Split:
    """With no clock logged: only kernels that stayed the same can owe their change to the clock alone."""
    old, new = traced
    changed_s = parts.unknown - in_same_kernels_s(old, new)
    if basis != "trace":  # what was timed is some multiple of the trace's step, unless the batch size has changed
        in_traces_s = new.busy_s - old.busy_s - in_same_kernels_s(old, new)
        changed_s = parts.unknown if have_other_sizes(old, new) else in_traces_s * step_s / old.step_s
    if abs(changed_s) <= _ROUNDING * step_s:
        return parts
    return replace(parts, work_per_cycle=changed_s, unknown=parts.unknown - changed_s)


def _side_by_side(before: Measures, after: Measures, is_one_log: bool) -> Comparison:
    def change(old: Estimate | None, new: Estimate | None, more_noise: float = 0.0) -> Change:
        if old is None or new is None:
            return Change(old.value if old else None, new.value if new else None, None, None, None, None)
        noise = 0.0 if is_one_log else math.hypot(old.noise, new.noise) + more_noise
        step = new.value - old.value
        step = step if abs(step) > _ROUNDING * abs(old.value) else 0.0
        step_pct = 100 * step / old.value if old.value > 0 else None
        return Change(old.value, new.value, step, step_pct, noise, abs(step) <= noise)

    # Nothing shows whether the job ran during a gap.
    gaps_s = abs(after.missing_s - before.missing_s)
    return Comparison(
        verdict="",
        cause="none",
        before=before.side,
        after=after.side,
        run_time_s=change(before.run_time_s, after.run_time_s, gaps_s),
        split_s=split(before, after),
        active_span_s=change(before.active_span_s, after.active_span_s, gaps_s),
        clock_mhz=change(before.clock_mhz, after.clock_mhz),
        gigacycles=change(before.gigacycles, after.gigacycles),
        scores=Named({name: change(before.scores[name], after.scores[name]) for name in SCORES}),
        energy_j=change(before.energy_j, after.energy_j),
        power_w=change(before.power_w, after.power_w),
        cost=change(_cost(before), _cost(after)) if _cost(before) or _cost(after) else None,
        warnings=(),
        notes=(),
    )


def split(before: Measures, after: Measures) -> Split:
    """Busy time is cycles over clock. Weighing each one's log ratio by the logarithmic mean leaves no remainder."""
    change_s = after.run_time_s.value - before.run_time_s.value

    def tidy(seconds: float) -> float:
        return seconds if abs(seconds) > _ROUNDING * before.run_time_s.value else 0.0

    if before.idle_s is None or after.idle_s is None:
        return Split(None, None, None, tidy(change_s))
    idle_s = tidy(after.idle_s - before.idle_s)
    old_s, new_s, old_mhz, new_mhz = (
        estimate.value if estimate else 0.0
        for estimate in (before.busy_s, after.busy_s, before.clock_mhz, after.clock_mhz)
    )
    if not (old_s and new_s and old_mhz and new_mhz):
        return Split(idle_s, None, None, tidy(change_s - idle_s))
    typical_s = old_s if math.isclose(old_s, new_s) else (new_s - old_s) / math.log(new_s / old_s)
    clock_s = typical_s * math.log(old_mhz / new_mhz)
    return Split(idle_s, tidy(clock_s), tidy(new_s - old_s - clock_s), tidy(change_s - idle_s - (new_s - old_s)))


def _cost(run: Measures) -> Estimate | None:
    cost = run.side.diagnosis.cost
    least_known = run.energy_j if cost and cost.price_per_kwh and run.energy_j else run.run_time_s
    return Estimate(cost.total, cost.total * least_known.relative_noise) if cost else None

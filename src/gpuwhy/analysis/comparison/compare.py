"""Two diagnoses in, a Comparison out."""

import math
from dataclasses import replace

from gpuwhy.analysis.comparison.caveats import notes_on, warnings_on
from gpuwhy.analysis.comparison.measure import SCORES, Measures, measure
from gpuwhy.analysis.comparison.noise import Estimate
from gpuwhy.analysis.comparison.result import Change, Comparison, Split
from gpuwhy.analysis.comparison.verdict import cause_of, verdict_on
from gpuwhy.analysis.diagnosis import Diagnosis
from gpuwhy.model.result import Named

_ROUNDING = 1e-9  # of the run time


def compare_diagnoses(first: Diagnosis, second: Diagnosis) -> Comparison:
    before, after = measure(first), measure(second)
    is_one_log = first.telemetry.samples.equals(second.telemetry.samples)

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
    comparison = Comparison(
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
        cost=change(_cost(before), _cost(after)) if first.cost or second.cost else None,
        warnings=(),
        notes=(),
    )
    comparison = replace(comparison, cause=cause_of(comparison), warnings=tuple(warnings_on(comparison)))
    return replace(comparison, verdict=verdict_on(comparison), notes=tuple(notes_on(comparison)))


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

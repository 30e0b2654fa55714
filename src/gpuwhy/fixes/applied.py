"""Which fixes the later of two runs has applied, with their predicted gain beside the measured one."""

from dataclasses import replace

from gpuwhy.analysis.comparison.result import AppliedFixes, Comparison
from gpuwhy.analysis.comparison.steps import traced_steps
from gpuwhy.analysis.comparison.traced_work import have_other_sizes
from gpuwhy.analysis.diagnosis import Diagnosis
from gpuwhy.fixes.bounds import bounds_of, kind_of, speedup_without
from gpuwhy.fixes.loader import Workers
from gpuwhy.fixes.of_diagnosis import workers_of

_SHOWN_BY_LINES = ("remove_stalls", "pin_memory")  # not launch gaps, which slower kernels close too
_LEFT_OF_A_STALL = 0.25


def with_applied_fixes(comparison: Comparison) -> Comparison:
    """The measured gain is that of all changes, so the prediction also takes in those that were not listed."""
    before, after = comparison.before.diagnosis, comparison.after.diagnosis
    if not before.fixes or any(note.code in ("no_work", "different_gpus") for note in comparison.warnings):
        return comparison
    settings, traced = _changed_settings(comparison), traced_steps(before, after)
    gain, values = None, dict[str, float | None]()
    if traced:
        from gpuwhy.fixes.signs import gain_of_applied

        gain, values = gain_of_applied(traced, settings, workers_of(before))
    bounds = {kind: most for kind, most in _bounds(comparison, settings).items() if kind not in values}
    kinds = (*values, *bounds)
    if not any(fix.kind in kinds for fix in before.fixes):
        return comparison

    speedup, low, high = (gain.speedup, gain.low, gain.high) if gain else (1.0, 1.0, 1.0)
    if bounds:  # the idle time that each one ends adds up
        speedup = high = high * speedup_without(sum(1 - 1 / most for most in bounds.values()))
    measured = _speedup(comparison)
    if measured and traced and comparison.basis != "throughput" and have_other_sizes(*traced):
        factor = values.get("larger_batch")
        measured = measured * factor if factor and comparison.of_a_step else None
    return replace(comparison, applied_fixes=AppliedFixes(kinds, speedup, low, high, bool(bounds), measured))


def _speedup(comparison: Comparison) -> float | None:
    time = (comparison.of_a_step or comparison).run_time_s
    return time.before / time.after if comparison.basis and time.before and time.after else None


def _changed_settings(comparison: Comparison) -> dict[str, float]:
    """The fixes that a recording shows, each with its value."""
    before, after, settings = comparison.before, comparison.after, {}
    old, new = workers_of(before.diagnosis).count, workers_of(after.diagnosis).count
    if old is not None and new is not None and new > old:
        settings["loader_workers"] = new / max(old, 1)
    is_other_limit = any(note.code == "different_power_limits" for note in comparison.warnings)
    if is_other_limit and (limit_w := after.power_limit_w or 0) < (before.power_limit_w or 0):
        settings["power_limit"] = limit_w
    return settings


def _bounds(comparison: Comparison, settings: dict[str, float]) -> dict[str, float]:
    """For stalls that only the samples showed."""
    before, after = comparison.before.diagnosis, comparison.after.diagnosis
    most = {fix.kind: fix.speedup for fix in bounds_of(before, Workers())}
    found = {
        kind: most[kind]
        for kind in _SHOWN_BY_LINES
        if kind in most and comparison.lines and _idle_share(after, kind) < _LEFT_OF_A_STALL * _idle_share(before, kind)
    }
    if (factor := settings.get("loader_workers")) and (fed := most.get("loader_workers")):
        found["loader_workers"] = min(fed, factor) if workers_of(before).count else fed
    return found


def _idle_share(diagnosis: Diagnosis, kind: str) -> float:
    return sum(line.share for line in diagnosis.lines if kind_of(line.cause) == kind)

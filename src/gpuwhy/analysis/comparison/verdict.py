"""The answer to "did my code change, or the clock?" in a sentence or two."""

from collections.abc import Callable
from dataclasses import replace

from gpuwhy.analysis.comparison.caveats import (
    are_of_commands,
    has_warning,
    is_memory_bound,
    side_without_work,
    why_no_speed,
)
from gpuwhy.analysis.comparison.result import Cause, Change, Comparison, Side, known_parts
from gpuwhy.analysis.vocabulary import limiter_called
from gpuwhy.model.words import duration, duration_ms, figure, listed, percent

_WORTH_NAMING = 0.25  # of the largest part
_LEAST_PART = 0.02  # of the run: less is not worth a clause where the total stands still
_EDGES_WORTH_PARTING = 0.5  # of the change in the work's own time
_FIGURE_WORTH_NAMING_PCT = 3.0
_RATIO_FROM, _FRACTION_FROM = 2, 10
_CAUSES: tuple[Cause, ...] = ("idle", "clock", "work_per_cycle", "unknown")
# When it adds time, and when it saves some.
_CALLED = {
    "idle": ("more idle time", "less idle time"),
    "clock": ("a lower clock", "a higher clock"),
    "work_per_cycle": ("less work per cycle", "more work per cycle"),
    "unknown": ("time without samples",) * 2,
}
_WITHOUT_CLOCK = {"unknown": ("longer kernels", "shorter kernels"), "work_per_cycle": ("changed kernels",) * 2}


def cause_of(comparison: Comparison) -> Cause:
    """The largest part that pulls the way the run time went, or a step's."""
    timed = comparison.of_a_step or comparison
    time, parts = timed.run_time_s, known_parts(timed.split_s)
    if not comparison.basis:
        return "unknown"
    if time.within_noise:
        return "none"
    return max(_CAUSES, key=lambda cause: parts.get(cause, 0.0) * (time.change or 0))


def verdict_on(comparison: Comparison) -> str:
    time = comparison.run_time_s
    if side_without_work(comparison):
        return f"The runs cannot be compared: {why_no_speed(comparison)}."
    if not comparison.basis:
        return f"Cannot tell which is faster: {why_no_speed(comparison)}.{_what_changed(comparison)}"
    if step := comparison.of_a_step:
        told = {"cause": comparison.cause, "warnings": comparison.warnings, "operators": comparison.operators}
        return _on_a_step(replace(step, **told))  # type: ignore[arg-type]
    if work := _without_edges(comparison):
        return _on_the_work(comparison, work)
    if comparison.cause == "none":
        return _on_no_change(comparison)
    return f"{'Slower' if _is_slower(comparison) else 'Faster'}: {_times(time, 'time', 'less')}. {_why(comparison)}"


def _what_changed(comparison: Comparison) -> str:
    figures: dict[str, tuple[Change, Callable[[float], str]]] = {
        "activity": (comparison.scores["mean_pct"], lambda pct: percent(pct / 100)),
        "the clock": (comparison.clock_mhz, lambda mhz: f"{figure(mhz)} MHz"),
        "power": (comparison.power_w, lambda power_w: f"{figure(power_w)} W"),
    }
    moves = [
        f"{name} went from {words(change.before or 0)} to {words(change.after or 0)}"
        for name, (change, words) in figures.items()
        if change.within_noise is False and abs(change.change_pct or 0) >= _FIGURE_WORTH_NAMING_PCT
    ]
    return f" But {listed(moves)}." if moves else ""


def _on_a_step(step: Comparison) -> str:
    time, unit = step.run_time_s, "a unit of work" if step.basis == "throughput" else "a step"
    old, new = duration(time.before or 0), duration(time.after or 0)
    if has_warning(step, "different_batch"):
        return f"The batch size seems to differ, so the steps are not alike: one took {old} and now takes {new}."
    if step.cause == "none":
        if not time.change:
            return f"No change: {unit} takes {new}."
        return f"No change beyond the noise of {duration(time.noise or 0)}: {unit} took {old} and now takes {new}."
    lead, way = ("Slower", "up") if _is_slower(step) else ("Faster", "down")
    verdict = f"{lead}: {unit} takes {new}, {way} from {old} ({_times(time, 'time', 'less')}). {_why(step)}"
    most = next((each for each in step.operators if (each.change_ms > 0) == _is_slower(step)), None)
    if not most or step.cause == "idle" or step.basis == "throughput":  # whose batch size may differ
        return verdict
    amount = f", {duration_ms(abs(most.change_ms))}" * (step.basis == "trace")  # it is of the trace's step
    return f"{verdict} {most.name} {'added' if most.change_ms > 0 else 'saved'} the most{amount}."


def _is_slower(comparison: Comparison) -> bool:
    return (comparison.run_time_s.change or 0) > 0


def _without_edges(comparison: Comparison) -> Comparison | None:
    """From the first work to the last, where idle time around it, which may be the logger's, would mislead."""
    time, span, split = comparison.run_time_s, comparison.active_span_s, comparison.split_s
    if are_of_commands(comparison) or span.change is None or split.idle is None:
        return None
    edges_s = (time.change or 0) - span.change
    if abs(edges_s) <= max(time.noise or 0, _EDGES_WORTH_PARTING * abs(span.change)):
        return None
    work = replace(comparison, run_time_s=span, split_s=replace(split, idle=split.idle - edges_s))
    return None if time.within_noise and span.within_noise else replace(work, cause=cause_of(work))


def _on_the_work(log: Comparison, work: Comparison) -> str:
    size = _times(log.run_time_s, "time", "less")
    if work.cause == "none":
        return f"The work took as long. The log covers {size}, all of it idle before or after the work."
    length = "The logs are equally long" if log.cause == "none" else f"The log covers {size}"
    took = _times(work.run_time_s, "time", "less")
    return f"The work took {took}. {_why(work)} {length}, counting idle time before and after the work."


def _on_no_change(comparison: Comparison) -> str:
    time = comparison.run_time_s
    verdict = "No change in run time beyond the noise of the samples." if time.noise else "No change in run time."
    clauses = _clauses(comparison, max(time.noise or 0, _LEAST_PART * (time.before or 0)))
    return f"{verdict} But {listed(clauses)}." if len(clauses) > 1 else verdict


def _why(comparison: Comparison) -> str:
    parts, cause, is_slower = known_parts(comparison.split_s), comparison.cause, _is_slower(comparison)
    least_s = max(comparison.run_time_s.noise or 0, _WORTH_NAMING * abs(parts[cause]))
    if len(clauses := _clauses(comparison, least_s)) > 1:
        sentence = listed(clauses)
        return f"{sentence[0].upper()}{sentence[1:]}."
    if cause == "idle":
        return f"The GPU spent {duration(abs(parts['idle']))} {'more' if is_slower else 'less'} idle or waiting."
    if cause == "unknown" and comparison.basis == "trace" and comparison.split_s.clock is None:
        took = f"The same kernels took {'longer' if is_slower else 'less time'}"
        return f"{took}, which comes from the clock, the GPU or the data, not from the code."
    if cause == "unknown":
        return "The logs cannot tell whether the code changed or the clock."
    if cause == "clock":
        clock = comparison.clock_mhz
        move = f"{'fell' if is_slower else 'rose'} from {figure(clock.before or 0)} to {figure(clock.after or 0)} MHz"
        move += _held_by(comparison.after) if is_slower else ""
        if is_memory_bound(comparison):
            return f"The clock {move}. But this work is memory-bound, so the code may be the cause."
        return f"It was the clock, which {move}."
    is_moved = has_warning(comparison, "different_gpus", "different_gpu_count")
    if comparison.split_s.clock is None:
        return (
            "Other kernels ran, on different GPUs." if is_moved else "It was the code or its input: other kernels ran."
        )
    took = (
        f"{'job' if comparison.basis == 'run_time' else 'work'} took {_times(comparison.gigacycles, 'cycles', 'fewer')}"
    )
    return (
        f"The {took}, on different GPUs." if is_moved else f"It was the code or its input, not the clock: the {took}."
    )


def _times(change: Change, noun: str, less: str) -> str:
    """As in "25% more time", or as a ratio where a percentage would be hard to take in."""
    ratio = 1 + (change.change_pct or 0) / 100
    if ratio >= _RATIO_FROM:
        return f"{figure(ratio)} times the {noun}"
    if 0 < ratio <= 1 / _FRACTION_FROM:
        return f"1/{1 / ratio:,.0f} of the {noun}"
    return f"{percent(abs(ratio - 1))} {'more' if ratio > 1 else less} {noun}"


def _clauses(comparison: Comparison, least_s: float) -> list[str]:
    """Each part that stands out of the noise, the largest first."""
    is_noise = {"clock": comparison.clock_mhz.within_noise, "work_per_cycle": comparison.gigacycles.within_noise}
    called = _CALLED | (_WITHOUT_CLOCK if _lacks_only_clock(comparison) else {})
    return [
        f"{called[part][seconds < 0]} {'added' if seconds > 0 else 'saved'} {duration(abs(seconds))}"
        for part, seconds in sorted(known_parts(comparison.split_s).items(), key=lambda item: -abs(item[1]))
        if abs(seconds) > least_s and not is_noise.get(part)
    ]


def _lacks_only_clock(comparison: Comparison) -> bool:
    return comparison.split_s.idle is not None and comparison.split_s.clock is None


def _held_by(side: Side) -> str:
    gpus = [gpu for gpu in side.diagnosis.gpus if side.paced_by in (None, gpu.label)]
    held = [(limiter.lost_s or 0, limiter_called(kind, limiter)) for g in gpus for kind, limiter in g.limiters.items()]
    where = f" on GPU {side.paced_by}" if side.paced_by else ""
    return f"{where}, held down by {max(held)[1]}" if held else where

"""--fail-if-slower: the time of a step, or of a whole job, may rise by only so much."""

from gpuwhy.analysis.comparison.caveats import are_of_commands, has_assumed_interval, how_to_tell_speed, why_no_speed
from gpuwhy.analysis.comparison.result import Change, Comparison
from gpuwhy.analysis.gates.outcome import Outcome
from gpuwhy.model.words import duration, figure

_DOUBTS = ("failed_run", "more_idle_outside_trace", "few_steps")  # warnings with which the gate cannot pass
_RECORD_THE_JOB = "Record just the job, with `gpuwhy run`."


def judge_slowdown(comparison: Comparison, most_pct: float) -> Outcome:
    gate, warnings = f"--fail-if-slower {most_pct:g}", {note.code: note.message for note in comparison.warnings}
    if not comparison.basis:
        reason = f"Cannot tell which is faster: {why_no_speed(comparison)}. {how_to_tell_speed(comparison)}"
        return Outcome(gate, "unjudged", reason)
    if "different_batch" in warnings:
        return Outcome(gate, "unjudged", warnings["different_batch"])
    outcome = (
        _by_the_step(gate, comparison, most_pct) if comparison.of_a_step else _by_the_times(gate, comparison, most_pct)
    )
    doubt = next((warnings[code] for code in _DOUBTS if code in warnings), None) or _on_timestamps(comparison)
    if doubt and outcome.status != "failed":
        return Outcome(gate, "unjudged", f"{outcome.reason} {doubt}")
    return outcome


def _on_timestamps(comparison: Comparison) -> str | None:
    is_uneven = has_assumed_interval(comparison.before) != has_assumed_interval(comparison.after)
    if is_uneven and comparison.basis == "run_time":
        return "But one log has no timestamps, so its length assumes a sample a second. Give --interval."
    return None


def _by_the_step(gate: str, comparison: Comparison, most_pct: float) -> Outcome:
    time = (comparison.of_a_step or comparison).run_time_s
    went = f"The time of {'a unit of work' if comparison.basis == 'throughput' else 'a step'} went {_moved(time)}"
    if _exceeds(time, most_pct):
        return Outcome(gate, "failed", f"{went}.")
    if _is_open(time, most_pct):
        advice = "Time more steps, with marks in a recording if the host holds the GPU back, or allow more."
        return Outcome(
            gate, "unjudged", f"{went}, but that is known only to within {figure(_noise_pct(time))}%. {advice}"
        )
    return Outcome(gate, "passed", f"{went}.")


def _by_the_times(gate: str, comparison: Comparison, most_pct: float) -> Outcome:
    time, work, is_exact = comparison.run_time_s, comparison.active_span_s, are_of_commands(comparison)
    if _exceeds(time, most_pct):
        if is_exact or work.change is None or _exceeds(work, most_pct):
            return Outcome(gate, "failed", f"The run time went {_moved(time)}.")
        edges = "the rest is idle time before or after it, which may be the job's or only the logger's"
        return Outcome(
            gate, "unjudged", f"The log went {_moved(time)}, the work {_moved(work)}; {edges}. {_RECORD_THE_JOB}"
        )
    if not is_exact and _exceeds(work, most_pct):  # a logger that runs for a fixed time hides this
        return Outcome(gate, "failed", f"The time from the first work to the last went {_moved(work)}.")
    for what, change in (("run time", time), *([] if is_exact else [("time from the first work to the last", work)])):
        if _is_open(change, most_pct):
            within = f"{figure(_noise_pct(change))}%"
            coarse = f"The {what} went {_moved(change)}, but the samples fix it only to within {within}."
            return Outcome(gate, "unjudged", f"{coarse} Sample faster, run longer, or allow more.")
    return Outcome(gate, "passed", f"The run time went {_moved(time)}.")


def _is_open(change: Change, most_pct: float) -> bool:
    return _noise_pct(change) > most_pct and (change.change_pct or 0) + _noise_pct(change) > most_pct


def _exceeds(change: Change, most_pct: float) -> bool:
    return round(change.change_pct or 0, 9) > most_pct and not change.within_noise


def _noise_pct(change: Change) -> float:
    return 100 * (change.noise or 0) / (change.before or 1)


def _moved(change: Change) -> str:
    return f"from {duration(change.before or 0)} to {duration(change.after or 0)} ({change.change_pct or 0:+.1f}%)"

"""--fail-if-slower: the run time may rise by only so much."""

from gpuwhy.analysis.comparison.caveats import (
    are_whole_jobs,
    are_windows,
    has_assumed_interval,
    has_snapshot,
    may_be_windows,
    side_without_work,
)
from gpuwhy.analysis.comparison.result import Change, Comparison
from gpuwhy.analysis.gates.outcome import Outcome
from gpuwhy.model.words import duration, figure

_RECORD_THE_JOB = "Record just the job, with `gpuwhy run`."


def judge_slowdown(comparison: Comparison, most_pct: float) -> Outcome:
    outcome = _by_the_times(comparison, most_pct)
    if doubt := _doubt_on_passing(comparison):
        status = outcome.status if outcome.status == "failed" else "unjudged"
        return Outcome(outcome.gate, status, f"{outcome.reason} {doubt}")
    if outcome.status == "passed" and may_be_windows(comparison):
        caution = "Both logs stop in mid-work, so this holds only if they end with the job."
        return Outcome(outcome.gate, "passed", f"{outcome.reason} {caution}")
    return outcome


def _doubt_on_passing(comparison: Comparison) -> str | None:
    if idle := side_without_work(comparison):
        return f"But the {idle.lower()} log shows no work on the GPU. Record a run that does the job."
    if has_assumed_interval(comparison.before) != has_assumed_interval(comparison.after):
        return "But one log has no timestamps, so its length assumes a sample a second. Give --interval."
    return None


def _by_the_times(comparison: Comparison, most_pct: float) -> Outcome:
    gate, time, work = f"--fail-if-slower {most_pct:g}", comparison.run_time_s, comparison.active_span_s
    is_whole = are_whole_jobs(comparison)
    if doubt := _doubt_on_timing(comparison, most_pct):
        return Outcome(gate, "unjudged", doubt)
    if _exceeds(time, most_pct):
        if is_whole or work.change is None or _exceeds(work, most_pct):
            return Outcome(gate, "failed", f"The run time went {_moved(time)}.")
        edges = "the rest is idle time before or after it, which may be the job's or only the logger's"
        return Outcome(
            gate, "unjudged", f"The log went {_moved(time)}, the work {_moved(work)}; {edges}. {_RECORD_THE_JOB}"
        )
    if not is_whole and _exceeds(work, most_pct):  # a logger that runs for a fixed time hides this
        return Outcome(gate, "failed", f"The time from the first work to the last went {_moved(work)}.")
    noise_pct, change_pct = _noise_pct(time), time.change_pct or 0
    if noise_pct > most_pct and change_pct + noise_pct > most_pct:
        coarse = f"The run time went {_moved(time)}, but the samples fix it only to within {figure(noise_pct)}%."
        return Outcome(gate, "unjudged", f"{coarse} Sample faster, run longer, or allow more.")
    return Outcome(gate, "passed", f"The run time went {_moved(time)}.")


def _doubt_on_timing(comparison: Comparison, most_pct: float) -> str | None:
    if has_snapshot(comparison):
        return f"A single sample has no run time. {_RECORD_THE_JOB}"
    if are_windows(comparison) and abs(comparison.gigacycles.change_pct or 0) > most_pct:
        return f"Both logs are equally long and stop in mid-work, yet they hold different work. {_RECORD_THE_JOB}"
    return None


def _exceeds(change: Change, most_pct: float) -> bool:
    return round(change.change_pct or 0, 9) > most_pct and not change.within_noise


def _noise_pct(change: Change) -> float:
    return 100 * (change.noise or 0) / (change.before or 1)


def _moved(change: Change) -> str:
    return f"from {duration(change.before or 0)} to {duration(change.after or 0)} ({change.change_pct or 0:+.1f}%)"

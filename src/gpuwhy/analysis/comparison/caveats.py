"""Why two runs may not be comparable, and what else bears on reading their split."""

from collections.abc import Iterator

from gpuwhy.analysis.comparison.result import Comparison, Side, sides_of
from gpuwhy.analysis.comparison.whole_jobs import has_failed, is_of_a_command, why_partial
from gpuwhy.analysis.notes import HIDDEN_CLOCK, hides_clock
from gpuwhy.model.result import Note
from gpuwhy.model.words import figure, listed

_SAME_LIMIT_RATIO = 0.99  # formats round a limit differently
_SAID_OTHERWISE = ("assumed_interval", "profiler_cost")
_CALLED = {"before": "earlier", "after": "later"}
_CLOCK_WORTH_A_NOTE_PCT = 3.0  # heat and voltage always move it by a step or two


def warnings_on(comparison: Comparison) -> Iterator[Note]:
    before, after = comparison.before, comparison.after
    if before.names and after.names and before.names != after.names:
        yield Note(
            "different_gpus",
            f"The GPUs differ: {listed(before.names)} before, {listed(after.names)} after. A cycle does different "
            "work on each, so work per cycle shows the hardware as well as the code.",
        )
    if before.gpu_count != after.gpu_count:
        yield Note(
            "different_gpu_count",
            f"The number of GPUs differs: {before.gpu_count} before, {after.gpu_count} after. Times and cycles are "
            "those of one GPU; energy is that of all.",
        )
    old_w, new_w = before.power_limit_w, after.power_limit_w
    if old_w and new_w and min(old_w, new_w) < _SAME_LIMIT_RATIO * max(old_w, new_w):
        yield Note(
            "different_power_limits",
            f"The power limits differ: {figure(old_w)} W before, {figure(new_w)} W after. That alone moves the clock "
            "under heavy load.",
        )
    if untimed := [name.lower() for name, side in sides_of(comparison).items() if has_assumed_interval(side)]:
        whose = "Neither log has" if len(untimed) > 1 else f"The {untimed[0]} log has no"
        yield Note("assumed_interval", f"{whose} timestamps, so a sample a second is assumed. Give --interval.")
    if idle := side_without_work(comparison):
        yield Note(
            "no_work", f"The {_CALLED[idle.lower()]} log shows no work. Did the job fail, or run on another GPU?"
        )
    for name, side in sides_of(comparison).items():
        if has_failed(side.diagnosis):
            status = side.diagnosis.telemetry.exit_status or 0
            how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
            yield Note("failed_run", f"The command of the {_CALLED[name.lower()]} run {how}.")
    if not comparison.basis and not idle:
        message = f"Nothing shows that both runs did the same work. {how_to_tell_speed(comparison)}"
        yield Note("fixed_windows" if _are_windows(comparison) else "unknown_speed", message)


def how_to_tell_speed(comparison: Comparison) -> str:
    if all(map(_has_a_trace, sides_of(comparison).values())):
        return (
            "Profile both runs alike, with CPU and CUDA activity, and call the profiler's step() after each step. "
            "Or give --throughput."
        )
    return (
        "Record both jobs from start to end with `gpuwhy run -o FILE -- COMMAND`, "
        'call gpuwhy.mark("step") in each step, compare two traces, or give --throughput.'
    )


def why_no_speed(comparison: Comparison) -> str:
    if idle := side_without_work(comparison):
        return f"the {_CALLED[idle.lower()]} log shows no work on the GPU"
    sides = sides_of(comparison)
    if all(map(_has_a_trace, sides.values())):
        return "the traces have no steps that can be shown to be the same unit of work"
    whys = {name.lower(): why for name, side in sides.items() if (why := why_partial(side.diagnosis))}
    if len(whys) > len(set(whys.values())):
        return f"each run {whys['before']}"
    return ", and ".join(f"the {_CALLED[name]} run {why}" for name, why in whys.items())


def has_warning(comparison: Comparison, *codes: str) -> bool:
    return any(warning.code in codes for warning in comparison.warnings)


def notes_on(comparison: Comparison) -> Iterator[Note]:
    clock = comparison.clock_mhz
    if comparison.basis and abs(clock.change_pct or 0) >= _CLOCK_WORTH_A_NOTE_PCT and not clock.within_noise:
        yield from _clock_notes(comparison)
    gpus = (*comparison.before.diagnosis.gpus, *comparison.after.diagnosis.gpus)
    if comparison.clock_mhz.change is not None and any(map(hides_clock, gpus)):
        yield Note("hidden_clock", f"{HIDDEN_CLOCK} A change in that gap shows in work per cycle, not in the clock.")
    before = list(_notes_on_one(comparison.before, comparison.after))
    after = list(_notes_on_one(comparison.after, comparison.before))
    is_by_kernels = comparison.basis == "trace" or bool(comparison.operators)
    if not comparison.basis or (is_by_kernels and comparison.cause != "unknown"):  # no clock is needed
        before, after = ([note for note in notes if note.code != "missing_fields"] for notes in (before, after))
    for note in dict.fromkeys((*before, *after)):
        whose = "Before" if note not in after else "After" if note not in before else "Both runs"
        yield Note(note.code, f"{whose}: {note.message}")


def _notes_on_one(side: Side, other: Side) -> Iterator[Note]:
    if missing := _missing_field(side):
        yield Note("missing_fields", missing)
    if side.paced_by:
        message = f"GPU {side.paced_by} has the lowest clock, so it is taken to set the job's pace."
        yield Note("paced_by_straggler", message)
    if other.names and not side.names:
        yield Note("unnamed_gpu", "The log names no GPU, so nothing shows that it is the same model.")
    yield from (note for note in side.diagnosis.notes if note.code not in _SAID_OTHERWISE)
    if side.diagnosis.simulated:
        yield Note("simulated", "The log is simulated.")


def has_assumed_interval(side: Side) -> bool:
    return any(note.code == "assumed_interval" for note in side.diagnosis.notes)


def are_of_commands(comparison: Comparison) -> bool:
    return all(is_of_a_command(side.diagnosis) for side in sides_of(comparison).values())


def _has_a_trace(side: Side) -> bool:
    return any(gpu.kernels for gpu in side.diagnosis.gpus)


def is_memory_bound(comparison: Comparison) -> bool:
    return "bandwidth_bound" in (comparison.before.bottleneck, comparison.after.bottleneck)


def side_without_work(comparison: Comparison) -> str | None:
    """The one run whose GPUs were idle throughout, if the other's worked."""
    span = comparison.active_span_s
    if (span.before is None) == (span.after is None):
        return None
    name = "Before" if span.before is None else "After"
    return name if all(gpu.bottleneck == "idle" for gpu in sides_of(comparison)[name].diagnosis.gpus) else None


def _are_windows(comparison: Comparison) -> bool:
    """Whether a logger's fixed duration seems to have set both lengths."""
    is_cut = not (comparison.before.is_whole_job or comparison.after.is_whole_job)
    return bool(is_cut and comparison.run_time_s.noise and comparison.run_time_s.within_noise)


def _missing_field(side: Side) -> str | None:
    gpus = side.diagnosis.gpus
    if not any(gpu.scores for gpu in gpus):
        return "No activity is logged, so the change cannot be split. Record utilization.gpu and clocks.sm."
    if not any("sm_clock_mhz" in gpu.series for gpu in gpus):
        how = "Record clocks.sm (DCGM field 100)" if gpus[0].is_sampled else "Add a recording of the same run"
        return f"No clock is logged, so it cannot be told from the code. {how}."
    return None


def _clock_notes(comparison: Comparison) -> Iterator[Note]:
    if is_memory_bound(comparison):
        yield Note(
            "clock_is_a_bound",
            "Memory-bound work gains little from the SM clock, so the clock's part is an upper bound, and the "
            "rest shows in work per cycle.",
        )
    slower = comparison.after if (comparison.clock_mhz.change or 0) < 0 else comparison.before
    if slower.limiters == ("power",) and not any(note.code.startswith("different") for note in comparison.warnings):
        yield Note(
            "clock_follows_code",
            "The power limit held the lower clock down. There the code moves the clock too: kernels that draw more "
            "get less of it.",
        )

"""A comparison's tables as words, the same in text, Markdown and HTML."""

from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import NamedTuple

from gpuwhy.analysis.comparison.result import Change, Comparison, Side, sides_of
from gpuwhy.model.words import duration, duration_ms, energy, figure, listed, money, percent
from gpuwhy.render.wording.fixes import span_of, times
from gpuwhy.render.wording.sources import file_names

_TRACE_MISSES = ("few_steps", "more_idle_outside_trace", "less_idle_outside_trace")


class Row(NamedTuple):
    label: str
    before: str
    after: str
    change: str = ""
    remark: str = ""


class Part(NamedTuple):
    name: str
    label: str
    seconds: float
    detail: str


def signed(value: float, words: Callable[[float], str] = duration) -> str:
    return f"{'+' if value > 0 else '-' if value < 0 else ''}{words(abs(value))}"


def megahertz(clock_mhz: float) -> str:
    return f"{figure(clock_mhz)} MHz"


def figure_rows(comparison: Comparison) -> Iterator[Row]:
    scores, before, after = comparison.scores, comparison.before, comparison.after
    span, time = comparison.active_span_s, comparison.run_time_s
    is_whole = before.is_whole_job and after.is_whole_job  # otherwise totals say only how long each logger ran
    has_idle_edges = span.change is not None and (span.before, span.after) != (time.before, time.after)
    step = comparison.of_a_step
    rows = (
        row(timed_called(comparison), step.run_time_s, duration) if step else None,
        row("run time", time, duration) if is_whole else None,
        row("first to last work", span, duration) if is_whole and has_idle_edges else None,
        row("clock at work", comparison.clock_mhz, megahertz),
        row("cycles", comparison.gigacycles, lambda count: f"{figure(count)} G") if is_whole else None,
        row("score", scores["score"], "{:.2f}".format, "{:.2f}".format),
        row("mean activity", scores["mean_pct"], lambda pct: percent(pct / 100), _points),
        row("mean - std", scores["effective_pct"], lambda pct: f"{round(pct)}%", _points),
        row("time above 80%", scores["frac_above"], percent, _points_of_share),
        row("energy", comparison.energy_j, energy) if is_whole else None,
        row("power", comparison.power_w, lambda power_w: f"{figure(power_w)} W"),
        row("cost", comparison.cost, money) if comparison.cost and is_whole else None,
    )
    yield from filter(None, rows)
    yield Row("bottleneck", before.bottleneck, after.bottleneck)
    if before.limiters or after.limiters:
        yield Row("limiters", *(", ".join(side.limiters) or "none" for side in (before, after)))


def row(
    label: str, change: Change, words: Callable[[float], str], step_words: Callable[[float], str] | None = None
) -> Row | None:
    """The change is relative unless there are `step_words` for it."""
    if change.before is None and change.after is None:
        return None
    before, after = ("unknown" if value is None else words(value) for value in (change.before, change.after))
    if change.change is None:
        return Row(label, before, after)
    if step_words or change.change_pct is None:
        step = signed(change.change, step_words or words)
    else:
        step = f"{change.change_pct:+.1f}%"
    is_nil = not any(digit in step for digit in "123456789")
    remark = "within noise" if change.within_noise and not is_nil else ""
    return Row(label, before, after, "same" if is_nil else step, remark)


def budget_rows(comparison: Comparison) -> Iterator[Row]:
    old, new = comparison.before.budget_s.parts(), comparison.after.budget_s.parts()
    if not (comparison.before.is_whole_job and comparison.after.is_whole_job):
        for part in old:
            before, after = old[part] / sum(old.values()), new[part] / sum(new.values())
            change = Change(before, after, after - before, None, None, None)
            if max(before, after) > 1e-6 and (found := row(part, change, percent, _points_of_share)):
                yield found
        return
    least_s = 1e-6 * comparison.before.budget_s.total()
    for part in old:
        if max(old[part], new[part]) > least_s:
            step_s = new[part] - old[part]
            yield Row(
                part, duration(old[part]), duration(new[part]), signed(step_s) if abs(step_s) > least_s else "same"
            )


def timed_called(comparison: Comparison) -> str:
    return {"throughput": "unit of work", "marks": "step", "trace": "step"}.get(comparison.basis or "", "run time")


def split_title(comparison: Comparison) -> str:
    return f"Change in {'a ' * bool(comparison.of_a_step)}{timed_called(comparison)}"


def basis_of(comparison: Comparison) -> str:
    return {
        "throughput": "by the throughput given",
        "marks": "between marks",
        "trace": "without the profiler's cost",
    }.get(comparison.basis or "", "")


def applied_fixes(comparison: Comparison) -> str | None:
    if not (fixes := comparison.applied_fixes):
        return None
    span = f" {span_of(fixes.predicted, fixes.low, fixes.high)}" * (not fixes.is_bound)
    predicted = f"{listed(fixes.kinds)}: predicted {'up to ' * fixes.is_bound}{times(fixes.predicted)}x{span}"
    if fixes.measured is None:
        return f"{predicted}. These runs cannot show what it gained."
    measured = f"{predicted}, measured {fixes.measured:.3g}x"
    if any(warning.code in _TRACE_MISSES for warning in comparison.warnings):
        is_fed = any(fix.kind == "loader_workers" for fix in comparison.before.diagnosis.fixes)
        may_be_workers = is_fed and fixes.kinds == ("remove_stalls",)
        return f"{measured}, but only in the traced steps.{' More workers would look the same.' * may_be_workers}"
    if comparison.basis == "run_time":
        return f"{measured} over the whole run, start-up included."
    measured += " in the traces" * (comparison.basis == "trace")
    side = "below" if fixes.measured < fixes.low else "above" if fixes.measured > fixes.high else None
    return f"{measured}, which is {side} the prediction." if side else f"{measured}."


def operator_rows(comparison: Comparison) -> list[Row]:
    return [
        Row(each.name, duration_ms(each.before_ms), duration_ms(each.after_ms), signed(each.change_ms, duration_ms))
        for each in comparison.operators
    ]


def line_rows(comparison: Comparison) -> list[Row]:
    return [
        Row(
            f"{PurePath(each.file).name}:{each.line} {each.source or each.function}",
            "-" if each.before is None else percent(each.before),
            "-" if each.after is None else percent(each.after),
            signed(each.change, _points_of_share),
        )
        for each in comparison.lines
    ]


def changed_tables(comparison: Comparison) -> dict[str, list[Row]]:
    """By title, those that have rows."""
    tables = {"GPU idle, by line": line_rows(comparison), "GPU time per step": operator_rows(comparison)}
    return {title: table for title, table in tables.items() if table}


def split_parts(comparison: Comparison) -> list[Part]:
    """Of a step where that is compared. None if speed cannot be told."""
    if not comparison.basis:
        return []
    comparison = comparison.of_a_step or comparison
    split, clock, cycles = comparison.split_s, comparison.clock_mhz, comparison.gigacycles
    parts = []
    if split.idle is not None:
        parts.append(Part("idle", "idle", split.idle, "no kernel ran, or one busy-waited"))
    if split.clock is not None and split.work_per_cycle is not None:
        clocks = f"{figure(clock.before or 0)} to {megahertz(clock.after or 0)}{_doubt(clock)}"
        gain = round((cycles.before or 0) / (cycles.after or 1) - 1, 3)
        work = f"{gain:+.1%} work in a cycle{_doubt(cycles)}" if gain else "the same"
        parts.append(Part("clock", "clock", split.clock, clocks if clock.change else "the same"))
        parts.append(Part("work", "work per cycle", split.work_per_cycle, work))
    elif split.work_per_cycle is not None:
        parts.append(Part("work", "changed kernels", split.work_per_cycle, "new, gone, or of another size"))
    if split.unknown and comparison.basis == "trace" and split.clock is None:
        parts.append(Part("unknown", "same kernels", split.unknown, "from the clock or the data"))
    elif split.unknown or not parts:
        what = "clock or code; the logs cannot tell" if split.clock is None else "time without samples"
        parts.append(Part("unknown", "unknown", split.unknown, what))
    return parts


def sources_of(comparison: Comparison) -> dict[str, str]:
    """With their folders only where the names alone are the same."""
    sources = {name: side.source or "telemetry" for name, side in sides_of(comparison).items()}
    names = {name: file_names(source) for name, source in sources.items()}
    return names if len(set(names.values())) == len(set(sources.values())) else sources


def hardware_of(side: Side) -> str:
    count = f"{side.gpu_count} x " if side.gpu_count > 1 else ""
    limit = f", {figure(side.power_limit_w)} W limit" if side.power_limit_w else ""
    return f"{count}{listed(side.names, most=3) or 'unnamed GPU'}{limit}"


def time_change(comparison: Comparison) -> str:
    time = (comparison.of_a_step or comparison).run_time_s
    return signed(time.change or 0) + (f", give or take {duration(time.noise)}" if time.noise else "")


def _points_of_share(share: float) -> str:
    return _points(100 * share)


def _points(step_pct: float) -> str:
    return f"{step_pct:.1f} pt"


def _doubt(change: Change) -> str:
    return ", within noise" if change.within_noise else ""

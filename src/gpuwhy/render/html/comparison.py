"""The report of a comparison."""

from collections.abc import Iterator

from gpuwhy.analysis.comparison.result import Comparison, Side, sides_of
from gpuwhy.analysis.diagnosis import GpuDiagnosis
from gpuwhy.model.words import duration
from gpuwhy.render.chart_data.downsampling import outline_of
from gpuwhy.render.chart_data.overview import typical_gpu
from gpuwhy.render.html import definitions, timelines
from gpuwhy.render.html.charts import Line, Role, Timeline, Track, View
from gpuwhy.render.html.page import Page
from gpuwhy.render.wording import comparison as rows

_HEADLINE_FIGURES = ("step", "unit of work", "run time", "clock at work", "cycles", "score", "energy", "cost")
_MOST_PHASES = 500
_TRACKS = (
    ("Activity", "%", ""),
    ("Clock", "MHz", "sm_clock_mhz"),
    ("Power", "W", "power_w"),
    ("Temperature", "°C", "temp_c"),
)
_ROLES: dict[str, Role] = {"After": "main", "Before": "second"}


def render(comparison: Comparison) -> Page:
    sides, figures = sides_of(comparison), list(rows.figure_rows(comparison))
    shown = {name: _shown_gpu(side) for name, side in sides.items()}
    steps = timelines.steps_for(len(shown))
    is_whole = all(side.is_whole_job for side in sides.values())
    longest_s = max(side.budget_s.total() for side in sides.values())
    time = (comparison.of_a_step or comparison).run_time_s
    subtitle = f"{duration(time.before or 0)} → {duration(time.after or 0)}: {rows.time_change(comparison)}"
    context = {
        "comparison": comparison,
        "hardware": {name: rows.hardware_of(side) for name, side in sides.items()},
        "subtitle": ", ".join(filter(None, (subtitle, rows.basis_of(comparison)))) if comparison.basis else "",
        "stats": [_stat(row) for row in figures if row.label in _HEADLINE_FIGURES],
        "applied_fixes": rows.applied_fixes(comparison),
        "split_title": rows.split_title(comparison),
        "steps": list(_steps(comparison)) if comparison.basis else [],
        "changed": rows.changed_tables(comparison),
        "figures": figures,
        "budget": list(rows.budget_rows(comparison)),
        "stacks": {
            name: _stack(side, longest_s if is_whole else side.budget_s.total()) for name, side in sides.items()
        },
        "shown": shown,
        "timeline": _timeline(shown, steps),
        "reduction": timelines.reduction_note(list(shown.values()), steps),
        "definitions": definitions.OF_COMPARISON,
    }
    source = " → ".join(rows.sources_of(comparison).values())
    simulated = any(side.diagnosis.simulated for side in sides.values())
    return Page("comparison.html", "Comparison", comparison.verdict, source, context, simulated)


def _stat(row: rows.Row) -> tuple[str, str, str]:
    change = f"{row.change}, noise" if row.remark else row.change
    return (
        row.label.capitalize(),
        row.after,
        "the same" if change == "same" else f"was {row.before}" + (change and f" ({change})"),
    )


def _steps(comparison: Comparison) -> Iterator[tuple[str, str, str, str, float, float]]:
    """A waterfall from one run time to the other: label, detail, amount, tone, and its bar's width and start."""
    time = (comparison.of_a_step or comparison).run_time_s
    before_s, after_s = time.before or 0, time.after or 0
    steps, level_s = [("Before", "", duration(before_s), "wall", 0.0, before_s)], before_s
    for part in rows.split_parts(comparison):
        label = part.label.capitalize()
        steps.append((label, part.detail, rows.signed(part.seconds), part.name, level_s, level_s + part.seconds))
        level_s += part.seconds
    steps.append(("After", "", duration(after_s), "wall", 0.0, after_s))
    low_s, high_s = min(0, *(step[5] for step in steps)), max(step[5] for step in steps)
    for label, detail, amount, tone, from_s, to_s in steps:
        yield (
            label,
            detail,
            amount,
            tone,
            abs(to_s - from_s) / (high_s - low_s),
            (min(from_s, to_s) - low_s) / (high_s - low_s),
        )


def _stack(side: Side, longest_s: float) -> list[tuple[str, float]]:
    return [(part, seconds / longest_s) for part, seconds in reversed(side.budget_s.parts().items())]


def _shown_gpu(side: Side) -> GpuDiagnosis:
    return next((gpu for gpu in side.diagnosis.gpus if gpu.label == side.paced_by), None) or typical_gpu(side.diagnosis)


def _timeline(shown: dict[str, GpuDiagnosis], steps: int) -> Timeline | None:
    tracks = []
    for title, unit, field in _TRACKS:
        outlines = {
            name: outline_of(g.series, g.series[field or g.series.basis or ""], steps) for name, g in shown.items()
        }
        if lines := [
            Line.of(name.lower(), role, outline) for name, role in _ROLES.items() if (outline := outlines[name])
        ]:
            tracks.append(Track(title, unit, lines, top=100 if unit == "%" else None, from_zero=field != "temp_c"))
    ribbons = [timelines.phase_ribbon(gpu, name, _MOST_PHASES) for name, gpu in shown.items() if gpu.is_sampled]
    return Timeline(*timelines.span_of(list(shown.values())), [View("", ribbons, tracks)]) if tracks else None

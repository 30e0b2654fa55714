"""A PlanTiming for the terminal."""

from gpuwhy.model.words import counted, duration
from gpuwhy.optimize.reordering.run.timing import PlanTiming
from gpuwhy.render.text.layout.page import Page, write_columns
from gpuwhy.render.text.parts.findings import write_notes

_OUTPUTS = {True: "The outputs are equal.", False: "The outputs differ.", None: "The outputs cannot be compared."}


def render(result: PlanTiming, width: int) -> Page:
    page = Page(width)
    measured = f"Measured gain {result.gain:.1%} on {result.ran_on}" if result.ran_on else "No GPU was timed"
    page.paragraph(f"{measured}; predicted gain {result.predicted_gain:.1%} on {result.planned_for}.", style="bold")
    page.line()
    rows = (
        ("One after another", result.baseline_ms, result.predicted_baseline_ms),
        ("Plan", result.latency_ms, result.predicted_latency_ms),
    )
    write_columns(
        page, ("", "measured", "predicted"), ((row[0], *(duration(ms / 1e3) for ms in row[1:])) for row in rows)
    )
    page.line()
    doubt = ", so it is within the noise" if result.least_gain <= 0 <= result.most_gain else ""
    page.paragraph(
        f"In {counted(result.repeats, 'pair')} of runs the gain was {result.least_gain:.1%} to "
        f"{result.most_gain:.1%}{doubt}. {_OUTPUTS[result.outputs_equal]}"
    )
    write_notes(page, result.notes)
    return page

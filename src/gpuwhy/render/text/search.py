"""A Search for the terminal."""

from gpuwhy.optimize.search.result import Search
from gpuwhy.render.text.layout.page import Page, write_columns
from gpuwhy.render.text.parts.findings import write_notes
from gpuwhy.render.wording import search as parts

_HEIGHT = 12


def render(result: Search, width: int) -> Page:
    page = Page(width)
    page.paragraph(parts.headline(result), style="bold")
    page.paragraph(parts.account(result))
    if result.front:
        page.line()
        write_columns(page, parts.HEADERS, map(parts.cells, result.front))
        page.heading("Parameters")
        for candidate in result.front:
            page.paragraph(parts.parameters(candidate), lead=f"  {candidate.trial:<5}  ")
        for scatter in parts.scatters(result):
            _write_plot(page, scatter)
        page.heading("Fronts by other measures", "against that of quality and latency")
        for measure, difference in parts.other_fronts(result):
            page.paragraph(difference, lead=f"  {measure:<11}")
    write_notes(page, result.notes)
    return page


def _write_plot(page: Page, scatter: parts.Scatter) -> None:
    page.heading(f"Quality against {scatter.cost}", "* is on the front")
    labels = dict(zip((0, _HEIGHT - 1), scatter.qualities, strict=True))
    margin = max(map(len, scatter.qualities)) + 2
    columns = max(page.width - margin - 3, 20)
    marks = {
        (round(dot.up * (_HEIGHT - 1)), round(dot.across * (columns - 1))): ("*", "bold cyan") if dot.on_front else "."
        for dot in scatter.dots
    }
    for line in reversed(range(_HEIGHT)):
        page.line((f"{labels.get(line, ''):>{margin}} │", "dim"), *(marks.get((line, x), " ") for x in range(columns)))
    least, most = scatter.costs
    page.line((f"{'':>{margin}} └{'─' * columns}", "dim"))
    page.line((f"{'':>{margin}}  {least}{most:>{columns - len(least)}}", "dim"))

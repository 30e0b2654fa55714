"""The source lines in which the GPU had no work."""

from gpuwhy.analysis.diagnosis import Diagnosis
from gpuwhy.model.words import counted, percent
from gpuwhy.render.text.layout.page import Page, shortened
from gpuwhy.render.wording.lines import LineRow, line_rows, lines_aside, lines_title

_MOST_LINES = 5
_LONGEST_PLACE, _SHORTEST_CODE = 40, 20
_INDENT = 8


def write_lines(page: Page, diagnosis: Diagnosis) -> set[str]:
    """Gives the advice that it wrote."""
    if not (rows := line_rows(diagnosis)):
        return set()
    fixed = {(fix.file, fix.line) for fix in diagnosis.fixes if fix.code or not fix.is_bound}  # the fix is their advice
    page.heading(lines_title(diagnosis), lines_aside(diagnosis))
    for row in rows[:_MOST_LINES]:
        _write_place(page, row, f"{percent(row.line.share):>6}  ")
        page.paragraph(f"{row.doing[0].upper()}{row.doing[1:]}.", lead=" " * _INDENT)
        if row.advice and (row.line.file, row.line.line) not in fixed:
            page.paragraph(row.advice, lead="→ ".rjust(_INDENT + 2), lead_style="green")
    if more := len(rows[_MOST_LINES:]):
        page.paragraph(f"And {counted(more, 'more line')}; --json and --html have each.", lead="  ", style="dim")
    return {row.advice for row in rows[:_MOST_LINES] if row.advice}


def write_top_line(page: Page, diagnosis: Diagnosis) -> None:
    for row in line_rows(diagnosis)[:1]:
        _write_place(page, row, f"Idle for {percent(row.line.share)} in ")
        page.paragraph(row.doing, lead="  ", style="dim")


def _write_place(page: Page, row: LineRow, lead: str) -> None:
    place = shortened(row.place, min(_LONGEST_PLACE, max(_SHORTEST_CODE, page.width - len(lead))))
    room = page.width - len(lead) - len(place) - 2
    code = row.code if len(row.code) <= room else f"{row.code[: room - 1]}…" if room >= _SHORTEST_CODE // 2 else ""
    page.line((lead, "bold yellow"), (place, "bold"), "  ", (code, "cyan"))

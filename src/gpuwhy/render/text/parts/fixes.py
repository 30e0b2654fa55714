"""What to change, and what each change would gain."""

from gpuwhy.analysis.diagnosis import Diagnosis
from gpuwhy.model.words import counted
from gpuwhy.render.text.layout.page import Page
from gpuwhy.render.wording.fixes import after_fixes, fix_rows, fixes_aside

_MOST_FIXES = 4
_INDENT = " " * 6


def write_fixes(page: Page, diagnosis: Diagnosis) -> None:
    rows, closing = fix_rows(diagnosis), after_fixes(diagnosis)
    if rows:
        page.heading("Fixes", fixes_aside(diagnosis))
    elif closing:
        page.line()
    for row in rows[:_MOST_FIXES]:
        lead = f"  {row.gain} {row.span}".rstrip() + f"  {row.kind}: "
        page.paragraph(f"{row.change} {row.caution or ''}", lead=lead, lead_style="bold green", indent=len(_INDENT))
        for code in row.code:
            page.paragraph(code, lead=_INDENT, style="cyan", indent=len(_INDENT) + 4)
    if more := len(rows[_MOST_FIXES:]):
        page.paragraph(f"And {counted(more, 'smaller one')}; --json and --html have each.", lead="  ", style="dim")
    if closing:
        page.paragraph(closing, lead="  " * bool(rows))

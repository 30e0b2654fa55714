"""A comparison on one screen: the answer, the split of the change in time, and the figures side by side."""

from collections.abc import Sequence

from gpuwhy.analysis.comparison.result import Comparison, sides_of
from gpuwhy.render.text.layout.page import Page, shortened
from gpuwhy.render.text.layout.plot import bar
from gpuwhy.render.text.parts.findings import write_notes
from gpuwhy.render.wording import comparison as rows

_BAR_WIDTH = 12
_MOST_CHANGES = 6


def render(comparison: Comparison, width: int) -> Page:
    page = Page(width)
    page.paragraph(comparison.verdict, style="bold")
    if fixes := rows.applied_fixes(comparison):
        page.paragraph(fixes, lead="Applied ", lead_style="bold green")
    for name, side in sides_of(comparison).items():
        text = f"{rows.sources_of(comparison)[name]} ({rows.hardware_of(side)})"
        page.paragraph(text, lead=f"{name + ':':<8}", style="dim", lead_style="dim")
    for warning in comparison.warnings:
        page.paragraph(warning.message, lead="Warning: ", lead_style="bold yellow")
    _write_split(page, comparison)
    for title, table in rows.changed_tables(comparison).items():
        cells = [max(8, *(len(row[column]) for row in table)) for column in range(1, 4)]
        room = max(width - sum(cells) - 8, len(title))
        shown = [row._replace(label=shortened(row.label, room)) for row in table[:_MOST_CHANGES]]
        _write_table(page, title, shown, [max(len(title), *(len(row.label) for row in shown)), *cells])
    figures, budget = list(rows.figure_rows(comparison)), list(rows.budget_rows(comparison))
    widths = [max(8, *(len(row[column]) for row in (*figures, *budget))) for column in range(4)]
    _write_table(page, "Figures", figures, widths)
    _write_table(page, "Share of time", budget, widths)
    write_notes(page, comparison.notes)
    return page


def _write_split(page: Page, comparison: Comparison) -> None:
    parts = rows.split_parts(comparison)
    noise_s = (comparison.of_a_step or comparison).run_time_s.noise or 0
    if not parts or not (largest_s := max(noise_s, *(abs(part.seconds) for part in parts))):
        return
    page.heading(
        rows.split_title(comparison), ", ".join(filter(None, (rows.time_change(comparison), rows.basis_of(comparison))))
    )
    for part in parts:
        page.line(
            f"  {part.label:<15}{rows.signed(part.seconds):>10} ",
            (bar(abs(part.seconds) / largest_s, _BAR_WIDTH), "yellow" if part.seconds > 0 else "green"),
            (f" {part.detail}" if page.width >= 80 else "", "dim"),
        )


def _write_table(page: Page, title: str, table: Sequence[rows.Row], widths: Sequence[int]) -> None:
    def cells(*texts: str) -> str:
        return "".join(f"  {text:>{width}}" for text, width in zip(texts, widths[1:], strict=True))

    page.line()
    page.line((f"{title:<{widths[0] + 2}}", "bold"), (cells("before", "after", "change"), "dim"))
    for row in table:
        page.line(f"  {row.label:<{widths[0]}}{cells(*row[1:4])}", (f"  {row.remark}", "dim"))

"""Predictions on several GPUs for the terminal."""

from collections.abc import Sequence

from gpuwhy.render.text.layout.page import Page, cell_len, shortened, write_columns
from gpuwhy.render.text.parts.findings import write_notes
from gpuwhy.render.wording import gpu_choice as wording
from gpuwhy.simulator.gpu_choice import GpuChoice

_LONGEST_LABEL = 22
_SHORTEST_BAR = 12


def render(choice: GpuChoice, width: int) -> Page:
    page = Page(width)
    page.paragraph(wording.headline(choice), style="bold")
    page.line()
    _write_table(page, wording.columns(choice))
    page.paragraph(wording.legend(choice), lead="  ", style="dim")
    for panel in wording.panels(choice):
        page.heading(panel.title, "simulated; ░ is the likely range")
        _write_bars(page, panel.bars)
    if any(prediction.sweep or prediction.timeline for prediction in choice.predictions):
        page.line()
        page.paragraph("`--json` has each GPU's sweep and timeline.", lead="Note: ", lead_style="dim", style="dim")
    write_notes(page, wording.notes_of(choice))
    return page


def _write_table(page: Page, columns: Sequence[wording.Column]) -> None:
    cells = {column.header: [shortened(cell, _LONGEST_LABEL) for cell in column.cells] for column in columns}
    spares = [column.header for column in columns if column.is_spare]
    for spare in sorted(spares, key=lambda header: header != "likely"):  # the chart has the ranges too
        if sum(2 + max(map(cell_len, (header, *below))) for header, below in cells.items()) > page.width:
            del cells[spare]
    write_columns(page, list(cells), zip(*cells.values(), strict=True))


def _write_bars(page: Page, bars: Sequence[wording.Bar]) -> None:
    labels = [shortened(bar.label, _LONGEST_LABEL) for bar in bars]
    margin = max(map(cell_len, labels))
    room = max(page.width - margin - 5 - max((len(bar.text) for bar in bars if bar.span), default=0), _SHORTEST_BAR)
    for label, bar in zip(labels, bars, strict=True):
        lead = f"  {label}{' ' * (margin - cell_len(label))}  "
        if bar.span is None:
            page.line(lead, (bar.text, "dim"))
            continue
        low, high = (round(share * room) for share in (bar.span.low, bar.span.high))
        drawn = "█" * low + "░" * (high - low) or "▏"
        page.line(lead, (drawn, "green" if bar.is_best else "cyan"), f" {bar.text}")

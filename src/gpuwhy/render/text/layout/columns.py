"""Aligned columns on a Page."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from gpuwhy.model.words import printable
from gpuwhy.render.text.layout.page import Page


def write_columns(page: Page, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column to the left and the others to the right. A column with no cells is left out."""
    lines = [headers, *([printable(cell) for cell in row] for row in rows)]
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    widths = [max(map(cell_len, column)) for column in columns]
    for number, cells in enumerate(zip(*columns, strict=True)):
        first, *gaps = (" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
        rest = "".join(f"  {gap}{cell}" for gap, cell in zip(gaps, cells[1:], strict=True))
        page.line((f"  {cells[0]}{first}{rest}", "" if number else "dim"))


def shortened(name: str, most: int) -> str:
    """Both ends, since names differ at either."""
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"

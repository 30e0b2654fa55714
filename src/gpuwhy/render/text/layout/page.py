"""Builds a page of wrapped, styled lines. All text stays text."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from gpuwhy.model.words import NO_BREAK_SPACE, printable, with_units_glued

if TYPE_CHECKING:
    from rich.text import Text


class Page:
    def __init__(self, width: int) -> None:
        self.width = width
        self._lines: list[list[tuple[str, str]]] = []

    def line(self, *parts: str | tuple[str, str]) -> None:
        """One line as it is, from plain and (text, style) parts."""
        self._lines.append([(printable(p), "") if isinstance(p, str) else (printable(p[0]), p[1]) for p in parts])

    def heading(self, title: str, aside: str = "") -> None:
        self.line()
        self.paragraph(aside, lead=f"{title}  ", lead_style="bold", indent=2, style="dim")

    def paragraph(
        self, text: str, *, lead: str = "", style: str = "", lead_style: str = "", indent: int | None = None
    ) -> None:
        """Text wrapped after `lead`, with its later lines under its first or at `indent`."""
        hanging = " " * (len(lead) if indent is None else indent)
        lines = textwrap.wrap(
            with_units_glued(printable(text)),
            self.width,
            initial_indent=" " * len(lead),
            subsequent_indent=hanging,
            break_on_hyphens=False,
        ) or [""]
        first, *rest = (line.replace(NO_BREAK_SPACE, " ") for line in lines)
        self.line((lead, lead_style), (first[len(lead) :], style))
        for line in rest:
            self.line((line, style))

    def command(self, command: str, indent: int) -> None:
        """A shell line that can be pasted whole: a long one goes on, unindented, after a backslash."""
        line = " " * indent
        for piece in re.findall(r"[^, ]+[, ]?", command):
            if len(line) + len(piece) >= self.width:
                self.line((line + "\\", "cyan"))
                line = ""
            line += piece
        self.line((line, "cyan"))

    def plain(self) -> str:
        return "".join("".join(text for text, _ in parts).rstrip() + "\n" for parts in self._lines)

    def text(self) -> "Text":
        """With its styles."""
        from rich.text import Text

        lines = [Text.assemble(*parts) for parts in self._lines]
        for line in lines:
            line.rstrip()
        return Text("\n", no_wrap=True, overflow="ignore").join(lines)


def cell_len(text: str) -> int:
    """The columns that it takes in a terminal."""
    if text.isascii():
        return len(text)
    from rich import cells

    return cells.cell_len(text)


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

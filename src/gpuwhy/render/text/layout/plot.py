"""Values drawn in block characters: a plot, a sparkline or a bar."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from gpuwhy.model.words import duration
from gpuwhy.render.text.layout.page import Page

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_HEIGHT = 6


_LEVELS = "▁▂▃▄▅▆▇█"


def write_plot(
    page: Page, values: NDArray[np.float64], lengths_s: NDArray[np.float64], *, top: float, unit: str
) -> None:
    """Bars from zero to `top`. Each column is the mean of the values, held for `lengths_s`, that it covers."""
    top = max(top, float(values.max()))
    labels = {0: f"{top:,.0f} {unit}", _HEIGHT // 2: f"{top / 2:,.0f}"}
    margin = len(labels[0]) + 2
    columns = max(page.width - margin - 2, 10)
    times_s = np.concatenate(([0.0], np.cumsum(lengths_s)))
    areas = np.concatenate(([0.0], np.cumsum(values * lengths_s)))
    means = np.diff(np.interp(np.linspace(0, times_s[-1], columns + 1), times_s, areas)) * columns / times_s[-1]
    eighths = np.round(means / top * _HEIGHT * 8).astype(int)
    for line in range(_HEIGHT):
        bars = "".join(_EIGHTHS[level] for level in np.clip(eighths - 8 * (_HEIGHT - 1 - line), 0, 8))
        page.line((f"{labels.get(line, ''):>{margin}} │", "dim"), (bars, "cyan"))
    end = f" {duration(times_s[-1])}"
    page.line((f"{'0':>{margin}} └{end:─>{columns}}", "dim"))


def sparkline(values: Iterable[float], top: float) -> str:
    """From 0 to `top`. A missing value is a space."""
    highest = len(_LEVELS) - 1
    return "".join(
        " " if math.isnan(value) else _LEVELS[max(0, min(highest, round(highest * value / (top or 1))))]
        for value in values
    )


def bar(share: float, width: int) -> str:
    cells = round(share * width)
    return ("█" * cells or "▏").ljust(width)

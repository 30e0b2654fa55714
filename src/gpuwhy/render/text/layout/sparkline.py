"""Values as one line of block characters."""

import math
from collections.abc import Iterable

_LEVELS = "▁▂▃▄▅▆▇█"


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

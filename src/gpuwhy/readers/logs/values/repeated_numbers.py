"""A long log repeats a few thousand readings millions of times. Looking one up is five times as fast as parsing it."""

from collections.abc import Callable

import numpy as np
import polars as pl

LEAST_CELLS = 20_000  # below this, parsing is as quick
_SLOTS = 1 << 16


class NumberMemo:
    """The numbers of one column's cells, by their 64-bit hash. A newer cell takes over its slot."""

    def __init__(self) -> None:
        self._hashes = np.zeros(_SLOTS, np.uint64)
        self._numbers = np.full(_SLOTS, np.nan)

    def numbers(self, cells: pl.Series, parse: Callable[[pl.Series], pl.Series]) -> pl.Series:
        hashes = cells.hash().to_numpy()
        slots = (hashes & np.uint64(_SLOTS - 1)).view(np.int64)
        numbers = self._numbers.take(slots)
        new = np.flatnonzero(self._hashes.take(slots) != hashes)
        if not len(new):
            return pl.Series(cells.name, numbers)
        numbers[new] = parse(cells.gather(new)).to_numpy()
        known = new[~np.isnan(numbers[new])]  # a cell without a number is parsed, and counted, each time
        self._hashes[slots[known]], self._numbers[slots[known]] = hashes[known], numbers[known]
        return pl.Series(cells.name, numbers, nan_to_null=len(known) < len(new))

"""One GPU's readings as arrays, for checks that compare fields and neighbouring polls."""

import math
from collections.abc import Callable, Iterable
from functools import cache, lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpuwhy.model.devices import device_in_log
from gpuwhy.readers.logs.normalize.polls import Floats

Flags = NDArray[np.bool_]
_device_named = lru_cache(maxsize=256)(device_in_log)


def arrays_of(rows: pl.DataFrame) -> Callable[[str], Floats]:
    """A table's columns by name, each made an array when first asked for."""
    return cache(lambda name: rows[name].to_numpy() if name in rows else np.broadcast_to(np.nan, rows.height))


class Readings:
    """Missing is NaN here, so every comparison with it is false."""

    def __init__(self, table: Callable[[str], Floats], fields: list[str], rows: slice, name: str | None) -> None:
        self.name = name or ""
        self.device = _device_named(name)
        self.count: int = rows.stop - rows.start
        self.fields = fields
        self.distrusted: dict[str, Flags] = {}
        self._table, self._rows = table, rows
        self._changed: dict[str, Floats] = {}
        self._highest: dict[str, float] = {}

    def __getitem__(self, field: str) -> Floats:
        return self._changed[field] if field in self._changed else self._table(field)[self._rows]

    def has(self, field: str) -> bool:
        return not math.isnan(self.highest(field))

    def highest(self, field: str) -> float:
        if field not in self._highest:
            self._highest[field] = float(np.fmax.reduce(self[field])) if field in self.fields else math.nan
        return self._highest[field]

    def power_limit_w(self) -> float:
        """The highest limit logged, else the model's own, else NaN."""
        limit_w = np.fmax(self.highest("power_limit_w"), self.highest("default_power_limit_w"))
        return self.device.power_limit_w if self.device and np.isnan(limit_w) else float(limit_w)

    def distrust(self, fields: Iterable[str], where: Flags | None = None) -> None:
        where = np.ones(self.count, bool) if where is None else where
        for field in filter(self.has, fields):
            self.distrusted[field] = self.distrusted.get(field, where) | where
            self._changed[field] = np.where(where, np.nan, self[field])
            del self._highest[field]


def runs(flags: Flags) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each run of true flags starts, and where it has ended."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2]


def flags_between(starts: NDArray[np.intp], ends: NDArray[np.intp], count: int) -> Flags:
    edges = np.zeros(count + 1, np.int8)
    edges[starts], edges[ends] = 1, -1
    return np.cumsum(edges[:count]) > 0

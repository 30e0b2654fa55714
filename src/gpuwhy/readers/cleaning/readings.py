"""One GPU's readings as arrays, for checks that compare fields and neighbouring polls."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpuwhy.model.devices import device_in_log
from gpuwhy.readers.polls import Floats

Flags = NDArray[np.bool_]


class Readings:
    """Missing is NaN here, so every comparison with it is false."""

    def __init__(self, rows: pl.DataFrame, name: str | None) -> None:
        self.name = name or ""
        self.count = rows.height
        self.fields = [column for column in rows.columns if column not in ("gpu", "time_s", "instance", "profile")]
        self.distrusted: dict[str, Flags] = {}
        self._rows = rows
        self._arrays: dict[str, Floats] = {}

    def __getitem__(self, field: str) -> Floats:
        if field not in self._arrays:
            is_logged = field in self._rows.columns
            self._arrays[field] = self._rows[field].to_numpy() if is_logged else np.broadcast_to(np.nan, self.count)
        return self._arrays[field]

    def has(self, field: str) -> bool:
        return field in self.fields and self._rows[field].null_count() < self.count

    def highest(self, field: str) -> float:
        return float(np.fmax.reduce(self[field])) if self.has(field) else np.nan

    def power_limit_w(self) -> float:
        """The highest limit logged, else the model's own, else NaN."""
        limit_w = np.fmax(self.highest("power_limit_w"), self.highest("default_power_limit_w"))
        device = device_in_log(self.name) if np.isnan(limit_w) and self.name else None
        return device.power_limit_w if device else float(limit_w)

    def distrust(self, fields: Iterable[str], where: Flags | None = None) -> None:
        where = np.ones(self.count, bool) if where is None else where
        for field in filter(self.has, fields):
            self.distrusted[field] = self.distrusted.get(field, where) | where
            self._arrays[field] = np.where(where, np.nan, self[field])


def runs(flags: Flags) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each run of true flags starts, and where it has ended."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2]


def flags_between(starts: NDArray[np.intp], ends: NDArray[np.intp], count: int) -> Flags:
    edges = np.zeros(count + 1, np.int8)
    edges[starts], edges[ends] = 1, -1
    return np.cumsum(edges[:count]) > 0

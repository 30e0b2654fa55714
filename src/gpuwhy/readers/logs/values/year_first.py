"""Timestamps such as "2026/01/01 10:00:07.250", quickly: a long log has millions, but few distinct minutes."""

import numpy as np
import polars as pl

_MINUTE_WIDTH = len("2026-01-01 10:00:")
_SECONDS_WIDTH = len("07.250")
_MOST_SECONDS = 61  # with a leap second


def seconds_by_minute(cells: pl.Series, minute_format: str) -> pl.Series:
    """Seconds since 1970; null for a cell that is written otherwise."""
    runs = cells.str.head(_MINUTE_WIDTH).rle().struct.unnest()
    minutes_ms = runs["value"].str.to_datetime(minute_format, time_unit="ms", strict=False).cast(pl.Int64).to_numpy()
    seconds = _seconds(cells.str.slice(_MINUTE_WIDTH))
    total = np.repeat(minutes_ms / 1000, runs["len"].to_numpy()) + seconds
    total[(seconds < 0) | (seconds > _MOST_SECONDS)] = np.nan
    return pl.Series(cells.name, total, nan_to_null=True)


def _seconds(cells: pl.Series) -> np.ndarray:
    """nvidia-smi's fixed layout is read digit by digit, which is three times as fast as parsing a number."""
    signs = cells.cast(pl.Binary).bin.reinterpret(dtype=pl.Array(pl.UInt8, _SECONDS_WIDTH))
    if len(signs) and not signs.has_nulls():
        tens, ones, point, tenths, hundredths, thousandths = digits = signs.to_numpy().T.copy() - np.uint8(ord("0"))
        if (point == (ord(".") - ord("0")) % 256).all() and np.delete(digits, 2, axis=0).max() <= 9:
            milliseconds = (tens * 10 + ones) * np.int32(1000) + (tenths * 10 + hundredths) * np.int32(10) + thousandths
            return np.asarray(milliseconds / 1000)
    return cells.cast(pl.Float64, strict=False).to_numpy()

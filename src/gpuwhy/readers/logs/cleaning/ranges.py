"""Readings that no GPU can give: "no value" markers and garbage."""

import math
from collections import Counter
from collections.abc import Mapping

import polars as pl

from gpuwhy.model.fields import FIELDS, PROFILING_FIELDS
from gpuwhy.model.result import Note
from gpuwhy.model.words import listed

_ROUNDING_PCT = 105  # DCGM's ratios come from two counters read a moment apart, and can pass 1 by a little
_OF_PROCESS = {"process_util_pct": "gpu_util_pct", "process_mem_mib": "mem_used_mib"}
_ZERO_MEANS_UNSUPPORTED = (
    *("mem_temp_c", "slowdown_temp_c", "power_limit_w", "default_power_limit_w", "mem_total_mib"),
    *("max_sm_clock_mhz", "max_mem_clock_mhz", "app_sm_clock_mhz", "pcie_gen", "pcie_width"),
)


def within_ranges(rows: pl.DataFrame, unreadable: Mapping[str, int], notes: list[Note]) -> pl.DataFrame:
    """`rows` with impossible readings null, never clamped."""
    dropped = Counter(unreadable)
    changed = []
    for name in rows.columns:
        field = FIELDS.get(_OF_PROCESS.get(name, name))
        if field is None or rows[name].null_count() == rows.height:
            continue
        values = given = rows[name] if rows[name].dtype == pl.Float64 else rows[name].cast(pl.Float64)
        lowest, highest = field.valid_range
        if math.isnan(values.sum()):
            values = values.fill_nan(None)
        if name in _ZERO_MEANS_UNSUPPORTED and values.min() == 0:
            values = values.replace(0, None)
        if _exceeds(values, lowest, highest):
            if name in PROFILING_FIELDS:
                values = values.set(values.is_between(100, _ROUNDING_PCT).fill_null(False), 100.0)
            valid = values.set(~values.is_between(lowest, highest).fill_null(True), None)
            dropped[name] += valid.null_count() - values.null_count()
            values = valid
        if values is not given or rows[name].dtype != pl.Float64:
            changed.append(values)
    if dropped := +dropped:
        notes.append(dropped_note(dropped, 'impossible, unreadable or "no value" markers'))
    return rows.with_columns(changed) if changed else rows


def dropped_note(counts: Mapping[str, int], why: str) -> Note:
    found = listed([f"{count:,} of {name}" for name, count in counts.items()])
    return Note("dropped_values", f"Dropped readings that were {why}: {found}.")


def _exceeds(values: pl.Series, lowest: float, highest: float) -> bool:
    least, most = values.min(), values.max()
    return isinstance(least, float) and isinstance(most, float) and (least < lowest or most > highest)

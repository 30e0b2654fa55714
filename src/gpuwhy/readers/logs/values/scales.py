"""Columns that scripts named as documented but wrote in another scale. Only values that cannot be right change it."""

import polars as pl

from gpuwhy.model.fields import FIELDS
from gpuwhy.model.result import Note
from gpuwhy.model.words import listed

_PLAINLY_OVER_PCT = 105
_MOST_MEMORY_GIB = 400
_EXAMPLE_ROWS = 100_000
_INT32_MARKERS = (2**31 - 16, 2**31)
# NVML's own units, which scripts often log unconverted.
_NVML_UNITS = {"w": ("milliwatts", 1000), "mib": ("bytes", 2**20)}


def in_likely_scales(rows: pl.DataFrame, units: dict[str, str | None], notes: list[Note]) -> pl.DataFrame:
    """`units` has the unit in which each field was read: None where the column stated none."""
    step = rows.height // _EXAMPLE_ROWS + 1
    examples = rows if step == 1 else rows.select(list(units)).gather_every(step)
    ratios = [field for field, unit in units.items() if unit == "ratio"]
    if any(_is_percentage(examples[field]) for field in ratios):
        rows = rows.with_columns(pl.col(ratios) / 100)
        notes.append(Note("assumed_scale", f"Read as 0-100, since values run past 1: {listed(ratios)}."))
    for field in (field for field, unit in units.items() if unit is None):
        unit, per_unit = _NVML_UNITS.get(FIELDS[field].unit or "", ("", 1))
        if unit and _is_too_large(examples[field], FIELDS[field].valid_range[1], per_unit):
            rows = rows.with_columns(pl.col(field) / per_unit)
            notes.append(
                Note("assumed_scale", f"{field} was read as {unit}, since its values are too large otherwise.")
            )
    sizes = [field for field, unit in units.items() if unit is None and FIELDS[field].unit == "mib"]
    if "mem_total_mib" in sizes and 0 < _highest(examples["mem_total_mib"]) <= _MOST_MEMORY_GIB:
        rows = rows.with_columns(pl.col(sizes) * 1024)
        notes.append(Note("assumed_scale", "Memory was read as GiB, since no GPU has so few MiB."))
    if units.get("gpu_util_pct", "") is None and _may_be_ratio(examples["gpu_util_pct"]):
        message = "The utilization never passes 1, and was read as percent. If it is 0-1, add --map"
        notes.append(Note("assumed_scale", f"{message} 'COLUMN=gpu_util_pct[ratio]'."))
    return rows


def _highest(values: pl.Series) -> float:
    highest = values.max()
    return highest if isinstance(highest, float) else 0


def _is_percentage(values_pct: pl.Series) -> bool:
    if _highest(values_pct) <= _PLAINLY_OVER_PCT:
        return False
    working = values_pct.filter((values_pct > 0) & (values_pct <= 100 * 100))
    over = int((working > _PLAINLY_OVER_PCT).sum())
    return over >= max(2, len(working) / 4) or over == len(working) > 0


def _is_too_large(values: pl.Series, most: float, per_unit: int) -> bool:
    if _highest(values) <= most:
        return False
    used = values.filter((values > 0) & ~values.is_between(*_INT32_MARKERS))
    return used.is_between(most, most * per_unit).sum() > len(used) * 0.75


def _may_be_ratio(values_pct: pl.Series) -> bool:
    return 0.2 < _highest(values_pct) <= 1 and bool((values_pct % 1 > 0).any())

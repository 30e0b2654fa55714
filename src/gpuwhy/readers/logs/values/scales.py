"""Columns that scripts named as documented but wrote in another scale. Only values that cannot be right change it."""

import polars as pl

from gpuwhy.model.devices import device_in_log
from gpuwhy.model.fields import FIELDS
from gpuwhy.model.result import Note
from gpuwhy.model.words import listed

_PLAINLY_OVER_PCT = 105
_LEAST_SHARE = 0.05  # below this a GPU is idle on either scale
_MOST_MEMORY_GIB = 400
_EXAMPLE_ROWS = 400_000
_INT32_MARKERS = (2**31 - 16, 2**31)
_WORKING_POWER_OF_LIMIT, _LEAST_WORKING_W, _WORKING_POWER_W = 0.4, 45, 250  # the last where no limit is known
_RESTING_POWER_OF_LIMIT, _RESTING_POWER_W = 0.15, 20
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
    if units.get("gpu_util_pct", "") in (None, "%") and _LEAST_SHARE < _highest(examples["gpu_util_pct"]) <= 1:
        return _with_fractions_settled(rows, units, notes)
    return rows


def _with_fractions_settled(rows: pl.DataFrame, units: dict[str, str | None], notes: list[Note]) -> pl.DataFrame:
    """A utilization that never passes 1 is an idle GPU's, or a share: a spreadsheet saves "90 %" as 0.9."""
    util, lead = rows["gpu_util_pct"], "The utilization never passes 1"
    if _highest(util) > 1:
        return rows
    at_top = rows.filter(util >= _highest(util) / 2)
    works, has_fractions = _shows_work(at_top, rows), (util % 1 > 0).any()
    if works and (has_fractions or at_top.height * 2 > util.count()):
        alike = [field for field, unit in units.items() if field.endswith("_util_pct") and unit in (None, "%")]
        notes.append(Note("assumed_scale", f"{lead} while the power shows work, so it was read as 0-1."))
        return rows.with_columns(pl.col(field).mul(100).round(6) for field in alike if _highest(rows[field]) <= 1)
    if not has_fractions:
        return rows
    fix = "add --map 'COLUMN=gpu_util_pct[ratio]'"
    if works is None and (util > _LEAST_SHARE).sum() * 4 > util.count():
        message = f"{lead} and may be 0-1 or percent, so it was not used. For 0-1, {fix}; for percent, omit [ratio]."
        notes.append(Note("assumed_scale", message))
        return rows.with_columns(util.clear(rows.height))
    notes.append(Note("assumed_scale", f"{lead}, and was read as percent. If it is 0-1, {fix}."))
    return rows


def _shows_work(at_top: pl.DataFrame, rows: pl.DataFrame) -> bool | None:
    """By the power where the utilization is highest. None if that could be either."""
    if "power_w" not in rows.columns or not isinstance(power_w := at_top["power_w"].median(), float):
        return None
    device = device_in_log(str(at_top["gpu_name"][0])) if "gpu_name" in rows.columns else None
    logged_w = _highest(at_top["power_limit_w"]) if "power_limit_w" in rows.columns else 0
    limit_w, least_w = max(logged_w, device.power_limit_w if device else 0), -_highest(-rows["power_w"])
    working_w = max(_WORKING_POWER_OF_LIMIT * limit_w, _LEAST_WORKING_W) if limit_w else _WORKING_POWER_W
    if power_w >= working_w or (not limit_w and power_w >= 2 * least_w + _LEAST_WORKING_W):
        return True
    return False if power_w <= max(_RESTING_POWER_OF_LIMIT * limit_w, _RESTING_POWER_W) else None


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

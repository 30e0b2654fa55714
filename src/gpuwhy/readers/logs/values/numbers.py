"""Turns columns of text into numbers, whatever their units, digit groups and spellings of "no value"."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from gpuwhy.model.fields import FIELDS, ClockEvent
from gpuwhy.readers.logs.stages import REASON
from gpuwhy.readers.logs.values.column_names import Column
from gpuwhy.readers.logs.values.units import FAHRENHEIT_OFFSET_C, factors_for, plain_unit

_NUMBER_AND_UNIT = r"^[\s(=\"']*(?<number>[-+]?[.,]?\d(?:[\d.,' ]*\d)?\.?(?:[eE][-+]?\d+)?)\s*(?<unit>[^\d\"')]*)\W*$"
_MISSING = r"^[^\d]*$|^\s*\[\D.*\]\s*$|\.\.\.\s*$|^#"  # any words; "..." ends a number that dcgmi cut short
_FLAGS = {"active": 1.0, "true": 1.0, "yes": 1.0, "1": 1.0, "1.0": 1.0}
_FLAGS |= {"not active": 0.0, "false": 0.0, "no": 0.0, "0": 0.0, "0.0": 0.0}
_DECIMALS = 6
_WHOLE_NUMBER_UNITS = ("mhz", "mib", "bytes_s", "j", "s")
_SHORTENED = {"": 1.0, "k": 1e3, "mil": 1e6, "bil": 1e9, "tri": 1e12}  # as Grafana writes a number of no unit
_FAHRENHEIT = ("f", "degf", "fahrenheit")
LEAST_MEMO_CELLS = 20_000  # below this, parsing is as quick
_SLOTS = 1 << 16


class Spelling(NamedTuple):
    """How a file writes numbers: its decimal mark, where a value shows it, and whether it may be a comma."""

    decimal_mark: str | None = None
    is_continental: bool = False


def spelling_of(cells: list[str], separator: str) -> Spelling:
    marks = decimal_marks(cells)
    return Spelling("," if "," in marks else "." if separator != "," and marks else None, separator == ";")


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that a cell shows beyond doubt to be decimal, as 0,5 and 1,234.5 do and 1,234 does not."""

    def shows(mark: str) -> bool:
        other = "," if mark == "." else r"\."
        undoubted = rf"0[{mark}]\d+|\d+[{mark}](?:\d\d?|\d{{4,}})|\d{{4,}}[{mark}]\d+|\d+(?:{other}\d{{3}})+[{mark}]\d+"
        return re.search(rf"(?m)^ *-?(?:{undoubted})(?:[eE][-+]?\d+)?[^\d\n]*$", text) is not None

    text = "\n".join(cells)
    return {mark for mark in ",." if mark in text and shows(mark)}


def plain_number(digits: pl.Expr, spelling: Spelling, *, is_whole: bool) -> pl.Expr:
    """A number with any decimal mark and digit groups. `is_whole` says that the quantity seldom has a fraction."""
    digits = digits.str.replace_all("['\u2019 ](\\d{3})", "${1}")
    for mark, other in (",.", ".,"):
        # "1,590" is a clock, but "61,500" is a power, unless other cells have shown the decimal mark.
        may_group = is_whole and (mark == "," or spelling.is_continental)
        groups = "+" if (spelling.decimal_mark != mark if spelling.decimal_mark else may_group) else "{2,}"
        is_grouped = digits.str.contains(
            rf"^[-+]?[1-9]\d{{0,2}}(?:([{mark}]\d{{3}}){groups}$|([{mark}]\d{{2,3}})+[{other}])"
        )
        digits = pl.when(is_grouped).then(digits.str.replace_all(mark, "", literal=True)).otherwise(digits)
    return digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def quick_number(cells: pl.Expr, column: Column, example: str | None, spelling: Spelling) -> pl.Expr:
    """Reads the cells that are written like `example`, and leaves the rest null for `careful_numbers`."""
    if column.target.startswith(REASON):
        word = cells.str.strip_prefix(" ")
        return pl.when(word == "Not Active").then(0.0).when(word == "Active").then(1.0).alias(cells.meta.output_name())
    if column.target == "clock_events" and (prefix := re.match(r" ?0x", example or "")):
        digits = pl.when(cells.str.starts_with(prefix[0])).then(cells.str.slice(len(prefix[0])))
        return digits.str.to_integer(base=16, strict=False).cast(pl.Float64)
    found = re.fullmatch(r"( *)-?[\d.]+(?:[eE][-+]?\d+)?(\D*)", example or "0")
    unit = plain_unit(found[2]) if found else ""
    factors = factors_for(column.target)
    points_may_group = spelling.decimal_mark == "," or (spelling.is_continental and not spelling.decimal_mark)
    if not found or (unit and unit not in factors):
        return cells.str.head(0).cast(pl.Float64, strict=False)
    if unit:
        cells = cells.str.strip_suffix(found[2])
    if found[1] == " " and found[2] == found[2].rstrip():
        cells = cells.str.strip_prefix(" ")
    elif found[1] or found[2] != found[2].rstrip():
        cells = cells.str.strip_chars()
    if points_may_group:
        cells = pl.when(~cells.str.contains(".", literal=True)).then(cells)
    return scaled(cells.cast(pl.Float64, strict=False), column.target, unit or column.unit)


def scaled(numbers: pl.Expr, target: str, unit: str | None) -> pl.Expr:
    factor = factors_for(target).get(unit or "", 1)
    if factor == 1:
        return numbers
    offset = FAHRENHEIT_OFFSET_C if unit in _FAHRENHEIT else 0
    return (numbers * factor + offset).round(_DECIMALS)  # or 0.58 would become 57.99999999999999


def careful_numbers(cells: pl.Series, column: Column, spelling: Spelling) -> tuple[pl.Series, int]:
    """The numbers in any cells, and how many were neither a number nor a way to say "no value"."""
    distinct = cells.drop_nulls().unique().alias("cell").to_frame()
    cell = pl.col("cell")
    is_worded = column.target.startswith(REASON) or column.target == "clock_events"
    if not is_worded and distinct["cell"].str.contains(_MISSING).all():
        return pl.repeat(None, len(cells), dtype=pl.Float64, eager=True), 0
    if column.target.startswith(REASON):
        number = cell.str.strip_chars().str.to_lowercase().replace_strict(_FLAGS, default=None, return_dtype=pl.Float64)
    elif column.target == "clock_events":
        number = _mask(cell.str.strip_chars().str.to_lowercase())
    else:
        distinct = distinct.with_columns(parts=cell.str.normalize("NFKC").str.extract_groups(_NUMBER_AND_UNIT))
        distinct = distinct.unnest("parts")
        number = _number_with_unit(column, spelling)
    distinct = distinct.select(cell, number=number)
    numbers = cells.replace_strict(distinct["cell"], distinct["number"], default=None, return_dtype=pl.Float64)
    unreadable = distinct.filter(pl.col("number").is_null() & ~cell.str.contains(_MISSING))["cell"]
    return numbers, int(cells.is_in(unreadable.implode()).sum()) if len(unreadable) else 0


def _number_with_unit(column: Column, spelling: Spelling) -> pl.Expr:
    is_whole = column.target in FIELDS and (FIELDS[column.target].unit or "s") in _WHOLE_NUMBER_UNITS
    is_whole = (is_whole or column.unit in ("mw", "uw")) and factors_for(column.target).get(column.unit or "", 1) <= 1
    number = plain_number(pl.col("number"), spelling, is_whole=is_whole)
    unit = pl.col("unit").str.to_lowercase().str.replace_all("\u03bc", "u").str.replace_all(r"[^!-~]", "")
    factors = factors_for(column.target) or {"x": 1}
    factor = unit.replace_strict({key: float(value) for key, value in factors.items()}, default=None)
    if is_whole:  # "1,590 MHz" is whole, but "1,590 GHz" is not
        number = pl.when(factor > 1).then(plain_number(pl.col("number"), spelling, is_whole=False)).otherwise(number)
    with_unit = number * factor + pl.when(unit.is_in(_FAHRENHEIT)).then(FAHRENHEIT_OFFSET_C).otherwise(0)
    shortened = {word: size for word, size in _SHORTENED.items() if word != "k" or not column.target.endswith("_c")}
    size = unit.replace_strict(shortened, default=None, return_dtype=pl.Float64)
    return pl.coalesce(scaled(number * size, column.target, column.unit), with_unit).round(_DECIMALS)


def _mask(text: pl.Expr) -> pl.Expr:
    """Clock-event bits from hexadecimal, decimal, or the reasons' names."""
    hexadecimal = text.str.extract(r"^0x([0-9a-f]+)$").str.to_integer(base=16, strict=False)
    bare = text.str.replace_all("[^a-z]", "")
    named = pl.sum_horizontal(
        bare.str.contains(name.lower().replace("_", ""), literal=True).cast(pl.Int64) * int(bit)
        for name, bit in ClockEvent.__members__.items()
    )
    by_name = pl.when((named > 0) | (bare == "none")).then(named)
    return pl.coalesce(hexadecimal, text.str.replace(",", ".").cast(pl.Float64, strict=False), by_name).cast(pl.Float64)


class NumberMemo:
    """The numbers of one column's cells, by their 64-bit hash. A newer cell takes over its slot.

    A long log repeats a few thousand readings millions of times. Looking one up is five times as fast as parsing it.
    """

    def __init__(self) -> None:
        self._hashes = np.zeros(_SLOTS, np.uint64)
        self._numbers = np.full(_SLOTS, np.nan)

    def numbers(self, cells: pl.Series, parse: Callable[[pl.Series], tuple[pl.Series, int]]) -> pl.Series:
        """`parse` also counts the cells that are unreadable."""
        hashes = cells.hash().to_numpy()
        slots = (hashes & np.uint64(_SLOTS - 1)).view(np.int64)
        numbers = self._numbers.take(slots)
        if len(new := np.flatnonzero(self._hashes.take(slots) != hashes)):
            parsed, unreadable = parse(cells.gather(new))
            numbers[new] = parsed.to_numpy()
            known = new[~np.isnan(numbers[new])] if unreadable else new  # those are parsed, and counted, each time
            self._hashes[slots[known]], self._numbers[slots[known]] = hashes[known], numbers[known]
        return pl.Series(cells.name, numbers, nan_to_null=bool(np.isnan(numbers.max())))

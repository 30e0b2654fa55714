"""The cells of a kernel table: from text to values, and back."""

import re

import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import KERNEL_COLUMNS, Fault, first_fault
from gpuwhy.readers.logs.values.numbers import Spelling, decimal_marks, plain_number

_NO_DEPENDENCIES = "(none)"
_MISSING = ("", "na", "n/a", "#n/a", "null", "none", "nan", "-")
# A spreadsheet would run such text as a formula, or trim it; a leading apostrophe stops that.
_NEEDS_GUARD = r"(?s)^([=+\-@'#\s].*|.*\s)$"
_GUARDED = r"(?s)^'([=+\-@'#\s].*|.*\s)$"
_SPELLINGS = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "half": "fp16", "bfloat16": "bf16"}
_KEYWORD_COLUMNS = ("op", "dtype", "layout", "gradient", "timed")
_WHOLE_COLUMNS = ("repeat", "batch", "m", "n", "k", "window", "flops", "bytes")
_MOST_EXAMPLES = 500
_GROUPED = r"^[+-]?[1-9]\d{0,2}([%s]\d{3})%s$"  # with the marks, and how many groups


def typed_table(cells: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Every column of KERNEL_COLUMNS, from those that `cells` has as text beside each row's `line`."""
    numeric = [_bare_number(text) for text in cells if KERNEL_COLUMNS.get(text.name) in (pl.Int64, pl.Float64)]
    marks = {mark for text in numeric for mark in _decimal_marks(text, separator)}
    columns = {text.name: _numbers(text, marks, cells) for text in numeric}
    columns |= {name: _label(cells[name]) for name in ("name", "task") if name in cells.columns}
    columns |= {name: _keyword(cells[name]) for name in _KEYWORD_COLUMNS if name in cells.columns}
    if "after" in cells.columns:
        columns["after"] = _dependencies(cells, set(columns.get("name", ())))
    empty = pl.repeat(None, len(cells), eager=True)
    table = pl.DataFrame({name: columns.get(name, empty).cast(kind) for name, kind in KERNEL_COLUMNS.items()})
    if fault := first_fault(table):
        raise _refusal(fault, cells)
    return table


def as_cells(table: pl.DataFrame) -> pl.DataFrame:
    """The table with lists as text, and text that no spreadsheet takes for a formula."""
    if "after" in table.columns:
        joined = pl.col("after").list.eval(pl.element().str.replace_all(r"([\\;|]|^\(|^\s|\s$)", r"\$1")).list.join(";")
        table = table.with_columns(
            pl.when(pl.col("after").list.len() == 0).then(pl.lit(_NO_DEPENDENCIES)).otherwise(joined).alias("after")
        )
    return table.with_columns(pl.col(pl.String).str.replace(_NEEDS_GUARD, "'$1"))


def _label(text: pl.Series) -> pl.Series:
    guarded = text.str.extract(_GUARDED)
    return guarded.zip_with(guarded.is_not_null(), text.str.strip_chars()).replace("", None)


def _keyword(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.to_lowercase().replace(_SPELLINGS | dict.fromkeys(_MISSING))


def _bare_number(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.to_lowercase().str.replace("\u2212", "-").replace(dict.fromkeys(_MISSING))


def _decimal_marks(text: pl.Series, separator: str) -> set[str]:
    """As in a log. And since a size of 4.096 has no fraction, its point groups digits, and the comma is decimal."""
    marked = text.filter(text.str.contains("[.,]"))
    telling = marked.filter(~marked.str.contains(_GROUPED % (".,", ""))).head(_MOST_EXAMPLES)
    marks = decimal_marks(telling.str.replace_all("['\u2019 ]", ""))
    if text.name == "clock_mhz":  # 885.125 may be a fitted clock, but none is 1.590
        marked = marked.filter(marked.str.len_chars() == len("1.590"))
    elif text.name not in _WHOLE_COLUMNS:
        return marks
    # 4.000 may also be 4 with three decimals, but not where the separator says that decimals follow a comma.
    marked = marked.filter(~marked.str.contains(r"^\d+,000$" if separator == ";" else r"^\d+\.000$"))
    return marks | {other for mark, other in (".,", ",.") if marked.str.contains(_GROUPED % (mark, "+")).any()}


def _numbers(text: pl.Series, marks: set[str], cells: pl.DataFrame) -> pl.Series:
    """`marks` are the decimal marks that the table shows. Unless there is just one, 1,234 is not guessed at."""
    name = text.name
    if len(marks) != 1:
        is_doubtful = text.str.contains(_GROUPED % (".," if marks or name in _WHOLE_COLUMNS else ",", ""))
        advice = "Write numbers with a decimal point and no thousands separator, as in 1500 or 1.5"
        _refuse(is_doubtful, cells, f"may have a decimal mark or a thousands separator. {advice}")
    numbers = text.cast(pl.Float64, strict=False)
    if "," in marks or numbers.null_count() > text.null_count():
        cell, spelling = pl.col(name), Spelling("," if marks == {","} else ".")
        digits = cell.str.strip_suffix("%").str.strip_chars() if name.endswith("_share") else cell
        per_whole = pl.when(cell.str.ends_with("%")).then(100).otherwise(1)
        numbers = text.to_frame().select(plain_number(digits, spelling, is_whole=False) / per_whole).to_series()
    is_bad = text.is_not_null() & ~numbers.is_finite().fill_null(False)
    _refuse(is_bad, cells, "is not a number. Give a plain number, without a unit")
    if KERNEL_COLUMNS[name] == pl.Int64:
        _refuse((numbers % 1 != 0) | (numbers.abs() > 2**53), cells, "is not a usable whole number. Give one")
    return numbers


def _refuse(bad: pl.Series, cells: pl.DataFrame, problem: str) -> None:
    """`bad` is named after its column."""
    if (row := bad.index_of(True)) is not None:
        raise _refusal(Fault(row, bad.name, f"{cells[bad.name][row].strip()[:60]!r} {problem}."), cells)


def _refusal(fault: Fault, cells: pl.DataFrame) -> GpuwhyError:
    return GpuwhyError(fault.describe(cells, cells["line"][fault.row]))


def _dependencies(cells: pl.DataFrame, names: set[str]) -> pl.Series:
    lists = [None if cell is None else _names_in(cell, names) for cell in _label(cells["after"])]
    for row, needed in enumerate(lists):
        if unknown := next((name for name in needed or () if name not in names), None):
            advice = f"List names from the name column with ; between them, or write {_NO_DEPENDENCIES}."
            raise _refusal(Fault(row, "after", f"no row is named {unknown[:60]!r}. {advice}"), cells)
    return pl.Series(lists, dtype=pl.List(pl.String))


def _names_in(cell: str, names: set[str]) -> list[str]:
    """Split at ; and |, and also at commas and spaces where the whole is no row's name."""
    if cell == _NO_DEPENDENCIES or (cell.lower() in ("-", "none") and cell not in names):
        return []
    found = []
    for piece in re.findall(r"(?s)(?:\\.|[^;|])+", cell):
        name = re.sub(r"(?s)\\(.)", r"\1", piece)
        found += (
            [name] if name in names else [name.strip()] if name.strip() in names else name.replace(",", " ").split()
        )
    return found

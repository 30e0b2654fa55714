"""The cells of a kernel table: from text to values, and back."""

import re

import polars as pl

from gpuwhy.model.kernels import KERNEL_COLUMNS, Fault

_NO_DEPENDENCIES = "(none)"
_MISSING = ("", "na", "n/a", "#n/a", "null", "none", "nan", "-")
# A spreadsheet would run such text as a formula, or trim it; a leading apostrophe stops that.
_NEEDS_GUARD = r"(?s)^([=+\-@'#\s].*|.*\s)$"
_GUARDED = r"(?s)^'([=+\-@'#\s].*|.*\s)$"
_SPELLINGS = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "half": "fp16", "bfloat16": "bf16"}
_SMALL_COLUMNS = (
    "latency_ms",
    "compute_share",
    "skipped_share",
    "power_w",
)  # where 1,234 may well be a little over one
_EITHER_READING = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


class BadCellError(Exception):
    def __init__(self, row: int, column: str, problem: str) -> None:
        self.fault = Fault(row, column, problem)


def typed_table(cells: pl.DataFrame) -> pl.DataFrame:
    """Every column of KERNEL_COLUMNS, from those that `cells` has as text."""
    numeric = [name for name in cells.columns if KERNEL_COLUMNS.get(name) in (pl.Int64, pl.Float64)]
    bare = {name: _bare_number(cells[name]) for name in numeric}
    mark = _decimal_mark(list(bare.values()))
    columns = {name: _numbers(text, mark, cells[name]) for name, text in bare.items()}
    columns |= {name: _label(cells[name]) for name in ("name", "task") if name in cells.columns}
    columns |= {name: _keyword(cells[name]) for name in ("op", "dtype", "timed") if name in cells.columns}
    if "after" in cells.columns:
        columns["after"] = _dependencies(_label(cells["after"]), set(columns.get("name", ())))
    empty = pl.repeat(None, len(cells), eager=True)
    return pl.DataFrame({name: columns.get(name, empty).cast(kind) for name, kind in KERNEL_COLUMNS.items()})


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
    """Without spaces or apostrophes between thousands, and null where missing."""
    text = text.str.strip_chars().str.to_lowercase().str.replace("\u2212", "-")
    grouped = text.str.contains(r"^[+-]?\d{1,3}([\s'\u2019]\d{3})+([.,]\d*)?$")
    return text.str.replace_all(r"[\s'\u2019]", "").zip_with(grouped, text).replace(dict.fromkeys(_MISSING))


def _decimal_mark(columns: list[pl.Series]) -> str | None:
    """The mark that the file's numbers show beyond doubt, if only one does."""
    shown = set()
    for text in columns:
        telling = text.filter(~text.str.contains(_EITHER_READING))
        for mark, other in (".,", ",."):
            if telling.str.contains(
                rf"^[^{mark}]*[{mark}]\d+(e[+-]?\d+)?%?$|^\d{{1,3}}([{other}]\d{{3}}){{2,}}$"
            ).any():
                shown.add(mark)
    return shown.pop() if len(shown) == 1 else None


def _numbers(text: pl.Series, file_mark: str | None, written: pl.Series) -> pl.Series:
    name = text.name
    mark = file_mark or _decimal_mark([text])
    if mark is None and name in _SMALL_COLUMNS:
        doubtful = text.str.contains(_EITHER_READING) & text.str.contains(",")
        _refuse(doubtful, written, "may have a decimal comma or a thousands separator. Write it with a decimal point")
    elif mark is None and not text.str.ends_with(".000").any():
        text = text.str.replace(r"^([1-9]\d{0,2})[.,](\d{3})$", "$1$2")
    thousands = "." if mark == "," else ","
    grouped = text.str.contains(rf"^[+-]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([^{thousands}\d]\d*)?$")
    text = text.str.replace_all(thousands, "", literal=True).zip_with(grouped, text).str.replace(",", ".", literal=True)
    numbers = text.cast(pl.Float64, strict=False)
    if name.endswith("_share"):
        numbers = numbers.fill_null(text.str.extract(r"^(.*?)\s*%$").cast(pl.Float64, strict=False) / 100)
    _refuse(
        text.is_not_null() & ~numbers.is_finite().fill_null(False),
        written,
        "is not a number. Give a plain number, without a unit",
    )
    if KERNEL_COLUMNS[name] == pl.Int64:
        _refuse(
            (numbers != numbers.round()) | (numbers.abs() > 2**53), written, "is not a usable whole number. Give one"
        )
    return numbers


def _refuse(bad: pl.Series, written: pl.Series, problem: str) -> None:
    if bad.any():
        row = int(bad.arg_true()[0])
        raise BadCellError(row, written.name, f"{written[row].strip()[:60]!r} {problem}.")


def _dependencies(text: pl.Series, names: set[str]) -> pl.Series:
    lists = [None if cell is None else _names_in(cell, names) for cell in text]
    for row, needed in enumerate(lists):
        if unknown := next((name for name in needed or () if name not in names), None):
            advice = f"List names from the name column with ; between them, or write {_NO_DEPENDENCIES}."
            raise BadCellError(row, "after", f"no row is named {unknown[:60]!r}. {advice}")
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

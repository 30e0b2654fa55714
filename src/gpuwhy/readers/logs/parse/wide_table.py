"""Turns tables with a column for each reading, block by block, into one raw log."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

import polars as pl

from gpuwhy.model.fields import FIELDS
from gpuwhy.readers.logs.stages import POLL, RawLog
from gpuwhy.readers.logs.values.aliases import UNUSED_COLUMNS
from gpuwhy.readers.logs.values.column_names import Column, key_of
from gpuwhy.readers.logs.values.numbers import (
    LEAST_MEMO_CELLS,
    NumberMemo,
    Spelling,
    careful_numbers,
    quick_number,
    scaled,
)
from gpuwhy.readers.logs.values.scales import in_likely_scales
from gpuwhy.readers.logs.values.times import quick_time

_EXAMPLE_ROWS = 64
_LEAST_OF_PART = 0.02
_MOST_MEMOS = 100  # each takes 1 MiB
_UNUSED = {"", *UNUSED_COLUMNS.replace("_", "").replace(".", "").split()}
_TOTALS = r"^\s*\p{L}[\p{L} :]*$"  # a word in place of the time, in a spreadsheet's last row
_MIG_ENTITIES = ("GPU-I", "GPU_I", "GPUI", "GI")

Sources = dict[str, list[tuple[str, Column]]]  # for each target, the table's columns that hold it, best first


class WideTable:
    """Collects blocks of cells. Cells are text, or already typed."""

    def __init__(self, spelling: Spelling | None = None, *, has_certain_units: bool = False) -> None:
        self._has_certain_units = has_certain_units
        self._memos: dict[Column, NumberMemo] = defaultdict(NumberMemo)
        self._units: dict[str, str | None] = {}
        self.spelling = spelling or Spelling()
        self._frames: list[pl.DataFrame] = []
        self._ignored: dict[str, None] = {}
        self._unreadable: Counter[str] = Counter()

    def used(self, names: Sequence[str], columns: Sequence[Column | None]) -> dict[str, Column]:
        """The columns that mean something, by position. The names of the others are kept for a note."""
        unknown = (name for name, column in zip(names, columns, strict=True) if not column)
        self._ignored |= dict.fromkeys(name for name in unknown if key_of(name) not in _UNUSED)
        readings = Counter(pair for pair in zip(names, columns, strict=True) if pair[1] and pair[1].is_reading)
        self._ignored |= dict.fromkeys(f"a second {name}" for (name, _), count in readings.items() if count > 1)
        return {str(position): column for position, column in enumerate(columns) if column}

    def add(self, cells: pl.DataFrame, columns: dict[str, Column]) -> None:
        self._frames.append(self.converted(cells, columns))

    def converted(self, cells: pl.DataFrame, columns: dict[str, Column]) -> pl.DataFrame:
        """Raw rows from `cells`, whose columns mean what `columns` says. Others pass through if they number polls."""
        of_gpu: dict[tuple[str | None, str | None], Sources] = defaultdict(lambda: defaultdict(list))
        for name, column in sorted(columns.items(), key=lambda item: item[1].rank):
            of_gpu[column.host, column.gpu][column.target].append((name, column))
        shared = self._convert(cells, of_gpu.pop((None, None), {}))
        if POLL in cells.columns:
            shared[POLL] = cells[POLL]
        if not of_gpu:
            return _with_mig_rows(pl.DataFrame(shared))
        frames = []
        keys = {target: values for target, values in shared.items() if target not in FIELDS and target != "gpu_index"}
        for (host, gpu), sources in of_gpu.items():
            own = self._convert(cells, sources)
            frame = pl.DataFrame(keys | own).with_columns(gpu_index=pl.lit(gpu, pl.Categorical))
            if host is not None:
                frame = frame.with_columns(gpu_host=pl.lit(host, pl.Categorical))
            if readings := [target for target in own if target in FIELDS]:
                frames.append(frame.filter(pl.any_horizontal(pl.col(readings).is_not_null())))
        return pl.concat(frames, how="diagonal_relaxed") if frames else pl.DataFrame(shared)

    def is_full(self, part_rows: float, coming_rows: int) -> bool:
        """Whether to finish a part of a long log now. The last is never left with just a few rows."""
        return sum(map(len, self._frames)) >= part_rows and coming_rows >= part_rows * _LEAST_OF_PART

    def finish(self, skipped_lines: int = 0, frames: list[pl.DataFrame] | None = None) -> RawLog:
        """Of the rows since the last call."""
        frames = [frame for frame in (self._frames if frames is None else frames) if frame.width]
        rows = pl.concat(frames, how="diagonal_relaxed", rechunk=False) if frames else pl.DataFrame()
        raw = RawLog(rows, skipped_lines=skipped_lines, ignored_columns=list(self._ignored))
        raw.unreadable_cells, self._unreadable, self._frames = +self._unreadable, Counter(), []
        units = {name: unit for name, unit in self._units.items() if name in rows.columns}
        if units and not self._has_certain_units:
            if "time_text" in rows.columns and rows["time_text"].tail(1).str.contains(_TOTALS).any():
                rows, raw.skipped_lines = rows.head(-1), skipped_lines + 1  # they would hide the scale
            raw.samples = in_likely_scales(rows, units, raw.notes)
        return raw

    def _convert(self, cells: pl.DataFrame, sources: Sources) -> dict[str, pl.Series]:
        examples = _examples(cells, [name for found in sources.values() for name, _ in found])
        expressions, readings = [], []
        is_large = cells.height >= LEAST_MEMO_CELLS and cells.width <= _MOST_MEMOS
        for target, found in sources.items():
            if found[0][1].is_reading:
                readings += found
                quick_ones = [item for item in found if not is_large or cells.schema[item[0]] != pl.String]
                expressions += [self._quick(cells, name, column, examples[name]) for name, column in quick_ones]
            elif target not in ("time", "date"):
                name = next((name for name, _ in found if examples[name] is not None), found[0][0])
                # A column such as the GPU's name seldom changes, and comparing is quicker than encoding.
                is_constant = is_large and target != "gpu_index" and cells[name].eq_missing(cells[name][0]).all()
                key = _as_key(pl.col(name).first() if is_constant else pl.col(name), target, cells.schema[name])
                expressions.append((pl.repeat(key, pl.len()) if is_constant else key).alias(target))
        result = cells.select(expressions).to_dict() | _times(cells, sources, examples)
        for name, column in readings:
            if name in result:
                values, _ = self._completed(result.pop(name), cells[name], column)
            else:
                values = self._memos[column].numbers(cells[name], partial(self._parsed, column, examples[name]))
            known = result.get(column.target)
            if column.target in FIELDS and column.rank >= 0:  # what the user has mapped is not second-guessed
                states_unit = (examples[name] or "0").rstrip()[-1:] not in "0123456789."
                self._units.setdefault(column.target, "stated" if states_unit else column.unit)
            if known is not None and column.target.endswith("_violation_pct"):  # one for each of several causes
                known = known.zip_with((known >= values).fill_null(True), values)
            result[column.target] = values if known is None else known.fill_null(values)
        return result

    def _quick(self, cells: pl.DataFrame, name: str, column: Column, example: str | None) -> pl.Expr:
        if cells.schema[name] == pl.String:
            return quick_number(pl.col(name), column, example, self.spelling)
        return scaled(pl.col(name).cast(pl.Float64, strict=False), column.target, column.unit)

    def _parsed(self, column: Column, example: str | None, cells: pl.Series) -> tuple[pl.Series, int]:
        quick = cells.to_frame().select(quick_number(pl.col(cells.name), column, example, self.spelling)).to_series()
        return self._completed(quick, cells, column)

    def _completed(self, values: pl.Series, cells: pl.Series, column: Column) -> tuple[pl.Series, int]:
        if values.null_count() == cells.null_count() or cells.dtype != pl.String:
            return values, 0
        failed = values.is_null().arg_true()
        found, unreadable = careful_numbers(cells.gather(failed), column, self.spelling)
        self._unreadable[column.target] += unreadable
        return values.scatter(failed, found) if found.null_count() < len(found) else values, unreadable


def _examples(cells: pl.DataFrame, names: list[str]) -> dict[str, str | None]:
    """For each column a cell that shows how it is written: one with a digit if there is any."""
    examples = {}
    for name in names:
        column = cells[name].drop_nulls() if cells[name].has_nulls() else cells[name]
        first = [str(cell) for cell in column.head(_EXAMPLE_ROWS).to_list()]
        with_digit = (cell for cell in first if any(sign.isdigit() for sign in cell))
        examples[name] = next(with_digit, first[0] if first else None)
    return examples


def _as_key(cells: pl.Expr, target: str, dtype: pl.DataType) -> pl.Expr:
    if dtype != pl.String:
        cells = (cells.cast(pl.Int64, strict=False) if dtype.is_numeric() else cells).cast(pl.String)
    if target == "pid":
        return cells.str.strip_chars().cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
    # Identity is tidied later, once for each distinct value.
    if not target.startswith("gpu_"):
        cells = cells.str.strip_chars().replace(["", "N/A", "[N/A]", "-"], None)
    return cells.cast(pl.Categorical)


def _times(cells: pl.DataFrame, sources: Sources, examples: dict[str, str | None]) -> dict[str, pl.Series]:
    """Seconds where a quick way gives them, and the timestamp as text elsewhere."""

    def first_with_digits(target: str) -> tuple[str, Column] | None:
        return next((item for item in sources.get(target, []) if re.search(r"\d", examples[item[0]] or "")), None)

    time, day = first_with_digits("time"), first_with_digits("date")
    if day and (not time or (":" in (examples[day[0]] or "") and ":" not in (examples[time[0]] or ""))):
        time, day = day, None
        if not re.search(r":|\d{9}", examples[time[0]] or ""):
            return {}
    if not time:
        return {}
    name, column = time
    stamp, dtype, example = pl.col(name), cells.schema[name], examples[name] or ""
    if isinstance(dtype, pl.Datetime):
        return cells.select((stamp.dt.epoch("us") / 1e6).alias("time_s" if dtype.time_zone else "local_s")).to_dict()
    if dtype.is_numeric():
        return cells.select(time_s=scaled(stamp.cast(pl.Float64), "time", column.unit)).to_dict()
    stamp, texts = stamp.cast(pl.String), cells[name].cast(pl.String)
    if day and re.match(r"\s*\d\d?:\d", example):
        return cells.select(time_text=pl.concat_str(pl.col(day[0]).cast(pl.String), stamp, separator=" ")).to_dict()
    if re.fullmatch(r" *\d+,\d+ *", example) or (column.unit and ":" not in example):
        number = stamp.str.strip_chars().str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        seconds: pl.Series | None = cells.select(time_s=scaled(number, "time", column.unit)).to_series()
    else:
        seconds = quick_time(texts, example)
    if seconds is None:
        return {"time_text": texts}
    rest = {"time_text": texts.set(seconds.is_not_null(), None)} if seconds.has_nulls() else {}
    return {seconds.name: seconds, **rest}


def _with_mig_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Applies DCGM's entity type, where a table has it: instances become MIG rows, and other entities go."""
    if "entity_type" not in rows.columns:
        return rows
    kind = pl.col("entity_type").cast(pl.String).str.to_uppercase().str.strip_prefix("DCGM_FE_")
    is_instance = kind.is_in(_MIG_ENTITIES)
    if "gpu_index" in rows.columns and "instance" not in rows.columns and rows.select(is_instance.any()).item():
        index = pl.col("gpu_index")
        rows = rows.with_columns(
            instance=pl.when(is_instance).then(index),
            gpu_index=pl.when(~is_instance).then(index).forward_fill().backward_fill(),
        )
    return rows.filter(is_instance | ~kind.str.contains("CI|SWITCH|CPU|LINK|CX").fill_null(False)).drop("entity_type")

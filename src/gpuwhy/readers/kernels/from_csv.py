"""Kernel tables as CSV: read as people and spreadsheets save them, written so that they read back the same."""

import csv
import io
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import KERNEL_COLUMNS, Fault, Kernels, first_fault
from gpuwhy.model.result import Note
from gpuwhy.output_file import File, Kind, starts_like, write_output
from gpuwhy.readers.kernels.csv_cells import BadCellError, as_cells, typed_table
from gpuwhy.readers.logs.parse.csv_header import snake_case
from gpuwhy.readers.sniff import refuse_if_unusable
from gpuwhy.readers.source import Source

_MEASURED_ON = "measured_on"
_COLUMNS = (*KERNEL_COLUMNS, _MEASURED_ON)
_DELIMITERS = ",;\t|"
_TOTAL_LABELS = ("total", "totals", "grand_total")
_TIME_WORDS = {"time", "duration", "latency", "ms", "us", "ns"}
_ROWS_AT_ONCE = 50_000
_EXAMPLE = "A kernel table is CSV with a header such as `name,op,m,n,k,bytes,latency_ms`."


def read_kernel_table(path: str | Path) -> Kernels:
    refuse_if_unusable(source := Source.open(Path(path)))
    text = source.text().decode()
    try:
        cells, notes = _without_total(_cells(text))
        table = _checked(cells)
    except GpuwhyError as error:
        raise GpuwhyError(f"{path}: {error}") from None
    except csv.Error as error:
        raise GpuwhyError(f"{path}: not a kernel table ({error}). {_EXAMPLE}") from None
    devices = _devices_named(cells)
    if len(devices) > 1:
        raise GpuwhyError(f"{path}: column {_MEASURED_ON} names {len(devices)} GPUs. Give each GPU a table of its own.")
    return Kernels(table, source=str(path), measured_on=next(iter(devices), None), notes=notes)


def is_written_table(path: Path, first_columns: bytes = b"name,repeat,") -> bool:
    """Whether the file is, byte for byte, as gpuwhy writes a table. Nothing else tells it from a user's own."""
    try:
        return starts_like(first_columns)(path) and _as_csv(read_kernel_table(path)) == path.read_bytes()
    except GpuwhyError:
        return False


KERNEL_TABLE = Kind("a kernel table", is_written_table)
PLAN = Kind("a plan", lambda path: is_written_table(path, b"name,repeat,task,"))


def write_kernel_table(kernels: Kernels, path: File, kind: Kind = KERNEL_TABLE, *, force: bool | None = None) -> None:
    write_output(path, kind, [_as_csv(kernels)], force=force)


def _as_csv(kernels: Kernels) -> bytes:
    """Columns that are empty throughout are left out."""
    table = kernels.table.select(list(KERNEL_COLUMNS)).with_columns(
        pl.lit(kernels.measured_on, pl.String).alias(_MEASURED_ON)
    )
    used = [column.name for column in table if column.name == "name" or column.null_count() < len(table)]
    return as_cells(table.select(used)).write_csv().encode()


def _devices_named(cells: pl.DataFrame) -> list[str]:
    if _MEASURED_ON not in cells.columns:
        return []
    return sorted({name.strip().removeprefix("'") for name in cells[_MEASURED_ON].unique()} - {""})


def _find_header(lines: io.StringIO) -> tuple[list[str], str, int]:
    """The header's cells, the delimiter and the line number; `lines` is left just past it."""
    for number, line in enumerate(islice(iter(lines.readline, ""), 50), start=1):
        splits = {d: next(csv.reader([line], delimiter=d, skipinitialspace=True), []) for d in _DELIMITERS}
        known = {d: sum(snake_case(cell) in _COLUMNS for cell in cells) for d, cells in splits.items()}
        delimiter = max(known, key=known.__getitem__)
        named = [snake_case(cell) for cell in splits[delimiter] if cell.strip()]
        is_title = line.lstrip().startswith("#") or (
            known[delimiter] == 1 and not {"name", "op", "latency_ms", "flops", "bytes"} & {*named}
        )
        if known[delimiter] and not is_title:
            return splits[delimiter], delimiter, number
    raise GpuwhyError(f"no header with a kernel table's columns was found. {_EXAMPLE}")


def _cells(text: str) -> pl.DataFrame:
    """Every cell as text, under its column's name, with its `line`."""
    lines = io.StringIO(text.rstrip("\x1a\0"), newline="")
    header, delimiter, header_line = _find_header(lines)
    names = [snake_case(cell) for cell in header]
    for cell, name in zip(header, names, strict=True):
        if cell.strip() and name not in _COLUMNS and not name.startswith("unnamed"):
            is_a_time = _TIME_WORDS & {*name.split("_")}
            close = ["latency_ms"] if is_a_time else get_close_matches(name, _COLUMNS, n=1)
            guess = f"Did you mean {close[0]}? " if close else ""
            raise GpuwhyError(
                f"line {header_line}: unknown column {cell.strip()[:60]!r}. {guess}Columns are: {', '.join(_COLUMNS)}."
            )
        if name and names.count(name) > 1:
            raise GpuwhyError(f"line {header_line}: column {name} appears twice. Remove one.")
    rows = _rows(lines, delimiter, header, header_line)
    parts = []
    while part := list(islice(rows, _ROWS_AT_ONCE)):
        numbers, cells = zip(*part, strict=True)
        columns = dict(zip(names, zip(*cells, strict=True), strict=True))
        parts.append(pl.DataFrame({"line": numbers} | {name: columns[name] for name in names if name in _COLUMNS}))
    if not parts:
        raise GpuwhyError("the table has a header but no kernels. Add a row for each kernel.")
    return pl.concat(parts)


def _rows(lines: io.StringIO, delimiter: str, header: list[str], header_line: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=False)
    named = max(position for position, cell in enumerate(header, start=1) if cell.strip())
    for cells in reader:
        line = header_line + reader.line_num
        if (
            not "".join(cells).strip()
            or cells == header
            or (cells[0].startswith("#") and not "".join(cells[1:]).strip())
        ):
            continue
        if "".join(cells[named:]).strip():
            raise GpuwhyError(
                f"line {line} has more cells than the header. Put quotes around a cell that holds {delimiter!r}."
            )
        yield line, (cells + [""] * len(header))[: len(header)]


def _without_total(cells: pl.DataFrame) -> tuple[pl.DataFrame, tuple[Note, ...]]:
    """A spreadsheet's closing row of sums would count every kernel twice."""
    last = cells.row(-1, named=True)
    if len(cells) > 1 and snake_case(last.get("name", "")) in _TOTAL_LABELS and not last.get("op", "").strip():
        return cells.head(-1), (Note("skipped_lines", f"Line {last['line']} is taken for a total, and left out."),)
    return cells, ()


def _checked(cells: pl.DataFrame) -> pl.DataFrame:
    fault: Fault | None
    try:
        table = typed_table(cells)
        fault = first_fault(table)
    except BadCellError as error:
        fault = error.fault
    if fault:
        raise GpuwhyError(fault.describe(cells, cells["line"][fault.row]))
    return table

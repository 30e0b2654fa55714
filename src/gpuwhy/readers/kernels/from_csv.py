"""Kernel tables as CSV: read as people and spreadsheets save them, written so that they read back the same."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path

import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import KERNEL_COLUMNS, Kernels
from gpuwhy.model.recording import VERSION_KEY
from gpuwhy.model.result import Note
from gpuwhy.output_file import File, Kind, starts_like, write_output
from gpuwhy.readers.kernels.csv_cells import as_cells, typed_table
from gpuwhy.readers.logs.parse.csv_header import Header, find_header, snake_case
from gpuwhy.readers.sniff import refuse_if_unusable
from gpuwhy.readers.source import Source, naming

_MEASURED_ON = "measured_on"
_COLUMNS = (*KERNEL_COLUMNS, _MEASURED_ON)
_TOTAL_LABELS = ("total", "totals", "grand_total")
_NO_DATA = r"unnamed|(remark|comment|note|description)s?$"  # any other unknown column may be a misspelled one
_TIME_WORDS = {"time", "duration", "latency", "ms", "us", "ns"}
_LOG = rf'\A\{{"{VERSION_KEY}"|\A(?:#.*\n)*[^#\n]*\butilization\.gpu\b'
_EXAMPLE = "A kernel table is CSV with a header such as `name,op,m,n,k,bytes,latency_ms`."


def read_kernel_table(path: str | Path) -> Kernels:
    refuse_if_unusable(source := Source.open(Path(path)))
    if source.find(_LOG, holding=(VERSION_KEY, "utilization.gpu")) is not None:
        raise source.refusal(
            "it is a log of samples, which holds no kernels. Give a profiler trace, such as the one that "
            "`gpuwhy run --trace -o FILE` writes beside its recording. `gpuwhy diagnose` takes the log."
        )
    header = find_header(source, _known_columns) or _written_header(source)
    if header is None:
        raise source.refusal(f"no header with a kernel table's columns and numbers under it was found. {_EXAMPLE}")
    with naming(source.name):
        cells, notes = _without_total(_cells(source, header))
        table = typed_table(cells, header.separator)
    devices = {name.strip().removeprefix("'") for name in cells.get_column(_MEASURED_ON, default=())} - {""}
    if len(devices) > 1:
        raise source.refusal(f"column {_MEASURED_ON} names {len(devices)} GPUs. Give each GPU a table of its own.")
    return Kernels(table, source=source.name, measured_on=next(iter(devices), None), notes=notes)


def is_written_table(path: Path, first_columns: bytes = b"name,repeat,") -> bool:
    """Whether the file is, byte for byte, as gpuwhy writes a table. Nothing else tells it from a user's own."""
    try:
        return starts_like(first_columns)(path) and _as_csv(read_kernel_table(path)) == path.read_bytes()
    except GpuwhyError:
        return False


KERNEL_TABLE = Kind("a kernel table", is_written_table)
PLAN = Kind("a plan", lambda path: is_written_table(path, b"name,repeat,task,"))


def write_kernel_table(kernels: Kernels, path: File, kind: Kind = KERNEL_TABLE, *, force: bool = False) -> None:
    write_output(path, kind, [_as_csv(kernels)], force=force)


def _as_csv(kernels: Kernels) -> bytes:
    """Columns that are empty throughout are left out."""
    table = kernels.table.select(list(KERNEL_COLUMNS)).with_columns(
        pl.lit(kernels.measured_on, pl.String).alias(_MEASURED_ON)
    )
    used = [column.name for column in table if column.name == "name" or column.null_count() < len(table)]
    return as_cells(table.select(used)).write_csv().encode()


def _written_header(source: Source) -> Header | None:
    """gpuwhy's own, under which names with line ends may not look like rows."""
    line = source.head.partition("\n")[0]
    return Header(tuple(line.split(",")), ",", 0, len(line) + 1) if line.startswith("name,") else None


def _known_columns(header: Sequence[str]) -> int:
    """A title may well have one word that is also a column's name."""
    known = [name for name in map(snake_case, header) if name in _COLUMNS]
    return len(known) if len(known) > 1 or {"name", "op", "latency_ms", "flops", "bytes"} & {*known} else 0


def _cells(source: Source, header: Header) -> pl.DataFrame:
    """Every cell as text, under its column's name, with its `line`."""
    text = source.text().decode().rstrip("\x1a")
    header_line = text.count("\n", 0, header.start) + 1
    names = list(map(snake_case, header.names))
    for cell, name in zip(header.names, names, strict=True):
        if cell and name not in _COLUMNS and not re.match(_NO_DATA, name):
            close = ["latency_ms"] if _TIME_WORDS & {*name.split("_")} else get_close_matches(name, _COLUMNS, n=1)
            guess = f"Did you mean {close[0]}? " if close else ""
            raise GpuwhyError(
                f"line {header_line}: unknown column {cell[:60]!r}. {guess}Columns are: {', '.join(_COLUMNS)}."
            )
        if name and names.count(name) > 1:
            raise GpuwhyError(f"line {header_line}: column {name} appears twice. Remove one.")
    schema = {"line": pl.Int64} | {name if name in _COLUMNS else str(at): pl.String for at, name in enumerate(names)}
    try:
        cells = pl.DataFrame(_rows(text, header), schema, orient="row")
    except csv.Error as error:
        raise GpuwhyError(f"not a kernel table ({error}). {_EXAMPLE}") from None
    if cells.is_empty():
        raise GpuwhyError("the table has a header but no kernels. Add a row for each kernel.")
    return cells


def _rows(text: str, header: Header) -> Iterator[list[object]]:
    """Unlike a log's, a row that does not fit is refused and not skipped: each kernel counts."""
    reader = csv.reader(io.StringIO(text[header.end :]), delimiter=header.separator, skipinitialspace=True)
    lines_above, names, blanks = text.count("\n", 0, header.end), list(header.names), [""] * len(header.names)
    named = max(position for position, name in enumerate(names, start=1) if name)
    for cells in reader:
        is_blank = not "".join(cells[1:] if cells and cells[0].startswith("#") else cells).strip()
        if is_blank or cells in (names, ["```"]):
            continue
        line = lines_above + reader.line_num
        if "".join(cells[named:]).strip():
            advice = f"Put quotes around a cell that holds {header.separator!r}."
            raise GpuwhyError(f"line {line} has more cells than the header. {advice}")
        yield [line, *cells, *blanks][: len(names) + 1]


def _without_total(cells: pl.DataFrame) -> tuple[pl.DataFrame, tuple[Note, ...]]:
    """A spreadsheet's closing row of sums would count every kernel twice."""
    last = cells.row(-1, named=True)
    if len(cells) > 1 and snake_case(last.get("name", "")) in _TOTAL_LABELS and not last.get("op", "").strip():
        return cells.head(-1), (Note("skipped_lines", f"Line {last['line']} is taken for a total, and left out."),)
    return cells, ()

"""The flat table that `gpuwhy convert` writes, as CSV."""

import re
from collections.abc import Sequence

import polars as pl

from gpuwhy.readers.logs.flat_table import from_flat_table
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.csv_header import Header, find_header
from gpuwhy.readers.logs.parse.csv_rows import CellReader
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column
from gpuwhy.readers.source import Source

NAME = "gpuwhy table"
PRIORITY = 90

_RECORD = r'(^|[,;\t|])[ "]*(sample|instance|process)[ "]*($|[,;\t|])'


def locate(log: Source) -> Header | None:
    """Its columns may have been moved, or led by pandas' index. A script's own `record` column holds numbers."""
    header = find_header(log, lambda names: _has_records(names) and "time_s" in map(_own_name, names))
    return header if header and log.find(_RECORD) is not None else None


def read(log: Source, options: ReadOptions) -> RawLog:
    header = locate(log)
    assert header is not None
    if len({_own_name(name) for name in header.names if name}) < sum(map(bool, header.names)):
        raise log.refusal("its header names a column twice. Convert the log again.")
    reader = CellReader(log, header, _columns)
    reader.needs_numbers = False
    frames = [
        cells.rename({str(position): _own_name(name) for position, name in enumerate(names) if name})
        for names, _, cells in reader.blocks()
    ]
    if not frames:
        return RawLog()
    unguarded = pl.all().str.strip_prefix("'")  # the apostrophe that kept a spreadsheet from running the text
    raw = from_flat_table(pl.concat(frames, how="diagonal").with_columns(unguarded), reader.spelling)
    raw.skipped_lines += reader.skipped_lines
    return raw


def _has_records(names: Sequence[str]) -> bool:
    return any(name.lower() == "record" for name in names)


def _columns(names: Sequence[str]) -> list[Column | None]:
    is_header = _has_records(names)
    return [Column("text") if is_header and name else None for name in names]


def _own_name(name: str) -> str:
    """Without a unit from a row below the header. A label's name is the user's, and stays as it is."""
    name = re.sub(r" \[[^]]*]$", "", name)
    return name if name.startswith("label_") else name.lower().replace(" ", "_")

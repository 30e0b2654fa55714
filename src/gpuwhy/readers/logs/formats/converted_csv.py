"""The flat table that `gpuwhy convert` writes, as CSV."""

import polars as pl

from gpuwhy.readers.logs.flat_table import from_flat_table, has_flat_columns
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.csv_header import Header, find_header
from gpuwhy.readers.logs.parse.csv_rows import CellReader
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column
from gpuwhy.readers.source import Source

NAME = "gpuwhy table"
PRIORITY = 90


def locate(log: Source) -> Header | None:
    return find_header(log, has_flat_columns)


def read(log: Source, options: ReadOptions) -> RawLog:
    header = locate(log)
    assert header is not None
    if len({name.lower() for name in header.names if name}) < sum(map(bool, header.names)):
        raise log.refusal("its header names a column twice. Convert the log again.")
    reader = CellReader(
        log, header, lambda names: [Column("text") if names[0].lower() == "record" else None] * len(names)
    )
    reader.needs_numbers = False
    frames = [
        cells.rename({str(position): name for position, name in enumerate(names)})
        for names, _, cells in reader.blocks()
    ]
    if not frames:
        return RawLog()
    unguarded = pl.all().str.strip_prefix("'")  # the apostrophe that kept a spreadsheet from running the text
    raw = from_flat_table(pl.concat(frames, how="diagonal").with_columns(unguarded), reader.spelling)
    raw.skipped_lines += reader.skipped_lines
    return raw

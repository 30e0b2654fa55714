"""Reads tables that are already typed, as Parquet files are."""

import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.readers.logs import flat_table
from gpuwhy.readers.logs.formats import any_csv, format_of
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.wide_table import WideTable
from gpuwhy.readers.logs.raw_log import RawLog
from gpuwhy.readers.logs.values.column_names import mapped
from gpuwhy.readers.source import MOST_COLUMNS, Source, refuse_if_over


def rows_of_frame(frame: pl.DataFrame, name: str, options: ReadOptions) -> RawLog:
    """A raw log from a table in any layout that a CSV may have."""
    refuse_if_over(frame.width, MOST_COLUMNS, "columns")
    if flat_table.has_flat_columns(frame.columns):
        return flat_table.from_flat_table(frame)
    frame = pl.DataFrame(
        [_plain(column) for column in frame if not column.dtype.is_nested() and column.dtype != pl.Binary]
    )
    layout = format_of(Source(frame.head(20).write_csv().encode(), name)) if frame.width else None
    if layout is not None and layout.NAME != any_csv.NAME:
        return layout.read(Source(frame.write_csv().encode(), name), options)
    names = frame.columns
    columns = mapped(names, any_csv.columns_named(names), options.column_map)
    if not any(column.is_reading for column in columns if column):
        raise GpuwhyError(
            f"none of its columns ({', '.join(names[:8])[:200]}) is a GPU reading that gpuwhy knows. "
            "Name one with --map COLUMN=FIELD."
        )
    table = WideTable()
    table.ignore(names, columns)
    frame.columns = [str(position) for position in range(frame.width)]
    table.add(frame, {str(position): column for position, column in enumerate(columns) if column})
    return table.finish()


def _plain(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Duration):
        return column.dt.total_microseconds() / 1e6
    is_typed = column.dtype.is_numeric() or isinstance(column.dtype, pl.Datetime)
    return column if is_typed else column.cast(pl.String)

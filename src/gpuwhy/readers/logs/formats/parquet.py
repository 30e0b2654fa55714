"""Parquet, in any layout that a CSV may have."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.readers.logs import flat_table
from gpuwhy.readers.logs.formats import any_csv, format_of
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.wide_table import WideTable
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import mapped
from gpuwhy.readers.source import FREE_EXPANSION_BYTES, MOST_COLUMNS, PARQUET, Source, refuse_if_over

NAME = "Parquet"
PRIORITY = 200

_CELL_BYTES = 8
_STANDARD_ERROR = 2


def locate(log: Source) -> int | None:
    return 0 if log.first_bytes.startswith(PARQUET) else None


def read(log: Source, options: ReadOptions) -> RawLog:
    with refusing_damage(log.name):
        table = pl.scan_parquet(log.binary())
        size_bytes = table.select(pl.len()).collect().item() * len(table.collect_schema()) * _CELL_BYTES
        if size_bytes > (most_bytes := log.most_bytes(4 * FREE_EXPANSION_BYTES)):
            raise log.refusal(
                f"its table would take {size_bytes / 2**30:,.0f} GiB, and the limit for a file of its size is "
                f"{most_bytes / 2**30:,.0f} GiB. Split it, and give the folder to `gpuwhy fleet`."
            )
        with _panics_unprinted():
            frame = table.collect()
    return rows_of_frame(frame, log.name, options)


@contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise GpuwhyError(f"{name}: this Parquet file is damaged or cut short ({cause}). Copy it again.") from error


@contextmanager
def _panics_unprinted() -> Iterator[None]:
    """Polars prints a panic over a damaged page before raising it. Anything else that was printed is passed on.

    Only on the main thread, since standard error belongs to the whole process.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    import tempfile

    with ExitStack() as stack:
        try:
            real = stack.enter_context(os.fdopen(os.dup(_STANDARD_ERROR), "wb"))
            held = stack.enter_context(tempfile.TemporaryFile())
        except OSError:  # no standard error, or nowhere to write
            yield
            return
        os.dup2(held.fileno(), _STANDARD_ERROR)
        try:
            yield
        finally:
            os.dup2(real.fileno(), _STANDARD_ERROR)
        held.seek(0)
        real.write(held.read())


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
    frame.columns = [str(position) for position in range(frame.width)]
    table.add(frame, table.used(names, columns))
    return table.finish()


def _plain(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Duration):
        return column.dt.total_microseconds() / 1e6
    is_typed = column.dtype.is_numeric() or isinstance(column.dtype, pl.Datetime)
    return column if is_typed else column.cast(pl.String)

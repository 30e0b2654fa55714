"""Parquet, in any layout that a CSV may have."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import polars as pl

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.raw_log import RawLog
from gpuwhy.readers.source import FREE_EXPANSION_BYTES, PARQUET, Source

NAME = "Parquet"
PRIORITY = 200

_CELL_BYTES = 8
_STANDARD_ERROR = 2


def locate(log: Source) -> int | None:
    return 0 if log.first_bytes.startswith(PARQUET) else None


def read(log: Source, options: ReadOptions) -> RawLog:
    from gpuwhy.readers.logs.parse.typed_table import rows_of_frame

    try:
        table = pl.scan_parquet(log.binary())
        size_bytes = table.select(pl.len()).collect().item() * len(table.collect_schema()) * _CELL_BYTES
        if size_bytes > (most_bytes := log.most_bytes(4 * FREE_EXPANSION_BYTES)):
            raise log.refusal(
                f"its table would take {size_bytes / 2**30:,.0f} GiB, and the limit for a file of its size is "
                f"{most_bytes / 2**30:,.0f} GiB. Split it, and give the folder to `gpuwhy fleet`."
            )
        with _panics_unprinted(log):
            frame = table.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise log.refusal(f"this Parquet file is damaged or cut short ({cause}). Copy or write it again.") from error
    return rows_of_frame(frame, log.name, options)


@contextmanager
def _panics_unprinted(log: Source) -> Iterator[None]:
    """Polars prints a panic over a damaged page before raising it. Anything else that was printed is passed on.

    Only for a short read on the main thread, since standard error belongs to the whole process.
    """
    if log.is_large or threading.current_thread() is not threading.main_thread():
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

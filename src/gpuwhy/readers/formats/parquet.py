"""Parquet, in any layout that a CSV may have."""

import polars as pl

from gpuwhy.readers import limits
from gpuwhy.readers.log import PARQUET, Log
from gpuwhy.readers.options import ReadOptions
from gpuwhy.readers.raw import RawLog

NAME = "Parquet"
PRIORITY = 200

_CELL_BYTES = 8


def locate(log: Log) -> int | None:
    return 0 if log.first_bytes.startswith(PARQUET) else None


def read(log: Log, options: ReadOptions) -> RawLog:
    from gpuwhy.readers.tabulating import rows_of_frame

    try:
        table = pl.scan_parquet(log.binary())
        size_bytes = table.select(pl.len()).collect().item() * len(table.collect_schema()) * _CELL_BYTES
        most_bytes = min(
            max(limits.FREE_EXPANSION_BYTES * 4, log.size_bytes * limits.MOST_EXPANSION), limits.MOST_DECOMPRESSED_BYTES
        )
        if size_bytes > most_bytes:
            raise log.refusal(
                f"its table would take {size_bytes / 2**30:,.0f} GiB, and the limit for a file of its size is "
                f"{most_bytes / 2**30:,.0f} GiB. Split it, and give the folder to `gpuwhy fleet`."
            )
        frame = table.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise log.refusal(f"this Parquet file is damaged or cut short ({cause}). Copy or write it again.") from error
    return rows_of_frame(frame, log.name, options)

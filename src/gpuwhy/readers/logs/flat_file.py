"""The flat table as a file: CSV, gzipped CSV or Parquet."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.output_file import File
from gpuwhy.readers.logs.flat_table import has_flat_columns, to_flat_table, without_formulas
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.read import files_in, read_paths
from gpuwhy.readers.source import PARQUET, Source

PARQUET_SUFFIXES = (".parquet", ".pq")
SUFFIXES = (".csv", ".csv.gz", *PARQUET_SUFFIXES)
_ROWS_AT_ONCE = 100_000


def encoded(telemetry: Telemetry, name: str) -> Iterator[bytes]:
    """In the format that the file's name asks for. Plain CSV is large, so it comes in parts."""
    table, packed = to_flat_table(telemetry), io.BytesIO()
    if name.lower().endswith(PARQUET_SUFFIXES):
        table.write_parquet(packed)
        yield packed.getvalue()
    elif name.lower().endswith(".gz"):
        without_formulas(table).write_csv(packed, compression="gzip")
        yield packed.getvalue()
    else:
        for at, rows in enumerate(table.iter_slices(_ROWS_AT_ONCE)):
            yield without_formulas(rows).write_csv(include_header=at == 0).encode()


def is_flat_table(path: Path) -> bool:
    try:
        source = Source.open(path)
        if source.first_bytes.startswith(PARQUET):
            with path.open("rb") as file:  # Polars would take a path for a pattern
                return has_flat_columns(list(pl.read_parquet_schema(file)))
        return has_flat_columns(source.first_text.split(",", 2))
    except (GpuwhyError, OSError, pl.exceptions.PolarsError):
        return False


def read_around(target: Path, paths: Sequence[File], options: ReadOptions) -> Telemetry:
    """An earlier output in a folder of logs is not read, and is replaced only if the logs hold all that it does."""
    in_folders = [file for path in paths for file in files_in(Path(path))] if target.is_file() else []
    earlier = [file for file in in_folders if file.samefile(target)]
    if not earlier:
        return read_paths(paths, options)
    telemetry = read_paths(paths, options, leaving_out=earlier) if earlier != in_folders else None
    if telemetry is None or (
        target.stat().st_size and _has_samples_beyond(read_paths([target], ReadOptions()), telemetry)
    ):
        raise GpuwhyError(f"{target} is also an input, with samples that the other files lack. Give another name.")
    return telemetry


def _has_samples_beyond(earlier: Telemetry, later: Telemetry) -> bool:
    """Whether writing `later` over `earlier` would lose a sample."""
    old, new = _sample_rows(earlier), _sample_rows(later)
    return not {*old.columns} <= {*new.columns} or old.join(new, old.columns, "anti", nulls_equal=True).height > 0


def _sample_rows(telemetry: Telemetry) -> pl.DataFrame:
    """Without what may shift as a log grows: the time from its start, and the times within one second."""
    rows = to_flat_table(telemetry).filter(pl.col("record") == "sample").drop("time_s")
    rows = rows.with_columns(pl.selectors.datetime().dt.epoch("s"))
    return rows.drop(column.name for column in rows if column.null_count() == rows.height)

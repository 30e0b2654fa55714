"""Cuts a large Parquet or CSV file, so that no worker holds all of it."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.readers.logs import flat_table
from gpuwhy.readers.logs.formats import parquet
from gpuwhy.readers.logs.normalize.one_log import normalize
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.typed_table import rows_of_frame
from gpuwhy.readers.logs.read import read_log
from gpuwhy.readers.logs.timed_log import TimedLog
from gpuwhy.readers.logs.values.column_names import column_named
from gpuwhy.readers.source import HEAD_BYTES, Source

PIECE_ROWS = 1_000_000
PIECE_BYTES = 96 << 20  # of CSV: about as many rows
_DAMAGE = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
# Dates that read the same in every piece. Whether 03/04 is in March can take the whole file to tell.
_PLAIN_TIME = rb"(^|[,;\t\"] ?)(20\d\d[-/]\d\d[-/]\d\d[T ]\d|1\d{9})"


@dataclass(frozen=True)
class ParquetRows:
    rows: range


@dataclass(frozen=True)
class ParquetHosts:
    """Of a table that `gpuwhy convert` wrote, in which a GPU's samples and its owners lie far apart."""

    hosts: tuple[str, ...]


@dataclass(frozen=True)
class CsvBytes:
    header: bytes
    lines: range


Cut = ParquetRows | ParquetHosts | CsvBytes


def cuts_of(path: Path) -> list[Cut]:
    """No cuts for a file that is small, or cannot be cut."""
    try:
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        return _parquet_cuts(_scan(path)) if head.startswith(b"PAR1") else _csv_cuts(path, head)
    except (OSError, *_DAMAGE):  # reading it will say what is wrong
        return []


def read_cut(path: Path, cut: Cut, name: str, options: ReadOptions) -> TimedLog:
    if isinstance(cut, CsvBytes):
        with path.open("rb") as file:
            file.seek(cut.lines.start)
            return read_log(Source(cut.header + file.read(len(cut.lines)), name), options)
    try:
        if isinstance(cut, ParquetRows):
            rows = _scan(path).slice(cut.rows.start, len(cut.rows)).collect()
        else:
            wanted = pl.col("host").is_in(cut.hosts) | pl.col("record").is_in(["about", "note"])
            rows = _scan(path).filter(wanted).collect(engine="streaming")
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0][:200]
        raise GpuwhyError(f"{name}: some of its rows are damaged ({cause}). Copy or write it again.") from error
    raw = rows_of_frame(rows, name, options)
    raw.format = raw.format or parquet.NAME
    return normalize(raw, name, options)


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def _parquet_cuts(table: pl.LazyFrame) -> list[Cut]:
    count, names = table.select(pl.len()).collect().item(), table.collect_schema().names()
    if count <= PIECE_ROWS:
        return []
    if not flat_table.has_flat_columns(names):
        pieces = -(-count // PIECE_ROWS)
        return [ParquetRows(range(*edges)) for edges in pairwise(count * at // pieces for at in range(pieces + 1))]
    if "host" not in names:
        return []
    samples = table.filter(pl.col("record").is_in(["sample", "instance", "owner"]))
    sizes = samples.group_by("host").len().collect(engine="streaming").sort("host")
    if sizes["host"].has_nulls():
        return []
    batches = sizes.group_by(pl.col("len").cast(pl.Int64).cum_sum() // PIECE_ROWS, maintain_order=True).agg("host")
    return [ParquetHosts(tuple(hosts)) for hosts in batches["host"]]


def _csv_cuts(path: Path, head: bytes) -> list[Cut]:
    size = path.stat().st_size
    found = re.match(rb"((?:#.*\n)*(.*)\n)(.*)\n", head) if size > PIECE_BYTES else None
    if not found or not _stands_alone(found[2], found[3]):
        return []
    edges = [len(found[1])]
    with path.open("rb") as file:
        while edges[-1] + PIECE_BYTES * 1.1 < size:
            file.seek(edges[-1] + PIECE_BYTES)
            edges.append(file.tell() + len(file.readline()))
    if _changes_header(path, found[2].rstrip()):
        return []
    return [CsvBytes(found[1], range(*pair)) for pair in pairwise([*edges, size]) if pair[0] < pair[1]]


def _changes_header(path: Path, header: bytes) -> bool:
    """A logger that was restarted with other fields leaves a new header, which later pieces would not see."""
    time_name = next(name for name in _names(header) if (one := column_named(name)) and one.target == "time")
    lines = pl.scan_lines(path, glob=False).filter(pl.col("line").str.contains(time_name, literal=True))
    found = lines.select(pl.col("line").str.strip_chars("\r \ufeff")).unique().head(2).collect(engine="streaming")
    return found.height > 1


def _names(header: bytes) -> list[str]:
    return [name.strip(' "\r\ufeff') for name in re.split("[,;\t]", header.decode(errors="replace"))]


def _stands_alone(header: bytes, first_row: bytes) -> bool:
    """Whether each row says when it was read, and of which GPU, without the rows before it."""
    names = _names(header)
    targets = {column.target for column in map(column_named, names) if column}
    is_placed = "time" in targets and bool({"gpu_uuid", "gpu_index"} & targets)
    return is_placed and not flat_table.has_flat_columns(names) and bool(re.search(_PLAIN_TIME, first_row))

"""Cuts a large Parquet or CSV file, so that no worker holds all of it."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path

import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.readers.logs.flat_table import has_flat_columns
from gpuwhy.readers.logs.formats import parquet
from gpuwhy.readers.logs.formats.parquet import refusing_damage, rows_of_frame
from gpuwhy.readers.logs.normalize.one_log import normalize
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.read import read_log
from gpuwhy.readers.logs.stages import TimedLog
from gpuwhy.readers.logs.values.column_names import column_named
from gpuwhy.readers.source import PARQUET, Source

PIECE_ROWS = 1_000_000
PIECE_BYTES = 96 << 20  # of CSV: about as many rows
HOST_PIECE_BYTES = 24 << 20  # one host's rows are not scattered by cutting them finer
# Dates that read the same in every piece. Whether 03/04 is in March can take the whole file to tell.
_PLAIN_TIME = rb"(^|[,;\t\"] ?)(20\d\d[-/]\d\d[-/]\d\d[T ]\d|1\d{9})"

Cut = Callable[[str, ReadOptions], TimedLog]  # reads some rows of a file, under the name that messages give it


def cuts_of(path: Path) -> list[Cut]:
    """No cuts for a file that is small, or cannot be cut."""
    with suppress(GpuwhyError), refusing_damage(path.name):  # reading it will say what is wrong
        source = Source.open(path)
        if not source.is_compressed:
            return _parquet_cuts(path) if source.first_bytes.startswith(PARQUET) else _csv_cuts(path, source)
    return []


def _parquet_cuts(path: Path) -> list[Cut]:
    table = _scan(path)
    count, names = table.select(pl.len()).collect().item(), table.collect_schema().names()
    if count <= PIECE_ROWS:
        return []
    if not has_flat_columns(names):
        pieces = -(-count // PIECE_ROWS)
        edges = pairwise(count * at // pieces for at in range(pieces + 1))
        return [partial(_read_parquet, path, range(*pair)) for pair in edges]
    # In a table that `gpuwhy convert` wrote, a GPU's samples and its owners lie far apart, so it is cut by host.
    if "host" not in names:
        return []
    samples = table.filter(pl.col("record").is_in(["sample", "instance", "owner"]))
    sizes = samples.group_by("host").len().collect(engine="streaming").sort("host")
    if sizes["host"].has_nulls():
        return []
    batches = sizes.group_by(pl.col("len").cast(pl.Int64).cum_sum() // PIECE_ROWS, maintain_order=True).agg("host")
    return [partial(_read_parquet, path, hosts) for hosts in batches["host"].to_list()]


def _read_parquet(path: Path, rows_or_hosts: range | list[str], name: str, options: ReadOptions) -> TimedLog:
    with refusing_damage(name):
        if isinstance(rows_or_hosts, range):
            rows = _scan(path).slice(rows_or_hosts.start, len(rows_or_hosts)).collect()
        else:
            wanted = pl.col("host").is_in(rows_or_hosts) | pl.col("record").is_in(["about", "note"])
            rows = _scan(path).filter(wanted).collect(engine="streaming")
    raw = rows_of_frame(rows, name, options)
    raw.format = raw.format or parquet.NAME
    return normalize(raw, name, options)


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def _csv_cuts(path: Path, source: Source) -> list[Cut]:
    """Only where each row says when it was read, and of which GPU, without the rows before it."""
    is_large = source.size_bytes > min(PIECE_BYTES, HOST_PIECE_BYTES)
    found = re.match(rb"((?:#.*\n)*(.*)\n)(.*)\n", source.first_bytes) if is_large else None
    if not found or not re.search(_PLAIN_TIME, found[3]):
        return []
    names = [name.strip(' "\n') for name in re.split("[,;\t]", Source(found[2], source.name).head)]
    named = {column.target: name for name in reversed(names) if (column := column_named(name))}
    is_placed = "time" in named and ("gpu_uuid" in named or "gpu_index" in named)
    piece_bytes = PIECE_BYTES if "host" in named else min(PIECE_BYTES, HOST_PIECE_BYTES)
    if source.size_bytes <= piece_bytes * 1.1:
        return []
    if not is_placed or has_flat_columns(names) or _changes_header(path, named["time"]):
        return []
    edges = [len(found[1])]
    with path.open("rb") as file:
        while edges[-1] + piece_bytes * 1.1 < source.size_bytes:
            file.seek(edges[-1] + piece_bytes)
            edges.append(file.tell() + len(file.readline()))
    spans = (range(*pair) for pair in pairwise([*edges, source.size_bytes]))
    return [partial(_read_csv, path, found[1], span) for span in spans if span]


def _changes_header(path: Path, time_name: str) -> bool:
    """A logger that was restarted with other fields leaves a new header, which later pieces would not see."""
    headers: set[str] = set()
    for block in Source.open(path).blocks():
        if time_name.encode() in block:
            lines = pl.read_lines(block)["line"]
            headers.update(lines.filter(lines.str.contains(time_name, literal=True)).str.strip_chars().unique().head(2))
        if len(headers) > 1:
            return True
    return False


def _read_csv(path: Path, header: bytes, span: range, name: str, options: ReadOptions) -> TimedLog:
    with path.open("rb") as file:
        file.seek(span.start)
        return read_log(Source(header + file.read(len(span)), name), options)

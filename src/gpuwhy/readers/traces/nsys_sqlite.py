"""Nsight Systems' SQLite export. Tables and columns vary with its version, so each is looked for first."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import polars as pl

from gpuwhy.model.progress import report_progress
from gpuwhy.model.trace import Trace, conformed
from gpuwhy.readers.source import Source
from gpuwhy.readers.traces.link_launches import HOST_RECORDS, WORK_RECORDS, GpuFacts, Records, link_launches

NSYS_AGAIN = "Profile again with `nsys profile --trace=cuda,nvtx --export=sqlite COMMAND` and pass the .sqlite file."
_KERNELS, _COPIES = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_MEMCPY"
_FILLS, _CALLS = "CUPTI_ACTIVITY_KIND_MEMSET", "CUPTI_ACTIVITY_KIND_RUNTIME"
_GRAPHS, _RANGES = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE", "NVTX_EVENTS"
# By CUPTI's copy kinds; 11 to 13 are the migrations of unified memory.
_COPY_NAMES = {1: "HtoD", 2: "DtoH", 3: "HtoD", 4: "DtoH", 10: "PtoP", 11: "HtoD", 12: "DtoH", 13: "PtoP"}
_PAGEABLE = 0
_ID_RANGE = 1 << 24  # a global id holds the thread in its low 24 bits, and the process in the next 24
_ROWS_AT_ONCE = 100_000


class _Export:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.text_factory = lambda raw: raw.decode(errors="replace")

    def rows(self, table: str, **columns: Any) -> pl.DataFrame:
        """Null for a column that the table lacks, and no rows if there is no such table."""
        present = {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}
        frames = [pl.DataFrame(schema=columns)]
        if present:
            chosen = ", ".join(f'"{name}"' if name in present else "NULL" for name in columns)
            cursor = self._connection.execute(f"SELECT {chosen} FROM {table}")
            while batch := cursor.fetchmany(_ROWS_AT_ONCE):
                frames.append(pl.DataFrame(batch, columns, orient="row", strict=False))
                report_progress(f"Reading {table}")
        return pl.concat(frames)

    def timed(self, table: str, *numbers: str, **others: Any) -> pl.DataFrame:
        rows = self.rows(table, **dict.fromkeys(("start", "end", *numbers), pl.Int64), **others)
        return rows.filter(pl.col("end") >= pl.col("start")).rename({"start": "start_ns", "end": "end_ns"})


def read_nsys_sqlite(source: Source) -> Trace:
    try:
        with closing(_connect(source)) as connection:
            records = _records(_Export(connection), source)
    except sqlite3.Error as error:
        raise source.refusal(
            f"the database is truncated or damaged ({error}). "
            f"Export it again with `nsys export --type sqlite REPORT.nsys-rep`. If that fails too: {NSYS_AGAIN}"
        ) from error
    return Trace(link_launches(records, source.name), source.name, "Nsight Systems SQLite")


def _connect(source: Source) -> sqlite3.Connection:
    if not source.is_compressed:  # `immutable` keeps SQLite from making lock and journal files beside it
        return sqlite3.connect(f"{Path(source.name).resolve().as_uri()}?mode=ro&immutable=1", uri=True)
    connection = sqlite3.connect(":memory:")
    connection.deserialize(source.binary())
    return connection


def _records(export: _Export, source: Source) -> Records:
    strings = export.rows("StringIds", id=pl.Int64, value=pl.String).unique("id")
    cards = _cards(export)
    work = _work(export, strings, cards)
    if not (work["kind"] == "kernel").any():
        raise source.refusal(f"the database has no GPU kernels, so CUDA was not traced or not used. {NSYS_AGAIN}")
    started = export.rows("TARGET_INFO_SESSION_START_TIME", utcEpochNs=pl.Int64)["utcEpochNs"]
    return Records(
        work=work,
        host=_host(export, strings),
        gpus=_gpus(export, by_card=not cards.is_empty()),
        start_unix_ns=started[0] if len(started) else None,
    )


def _text(column: str, strings: pl.DataFrame) -> pl.Expr:
    return pl.col(column).replace_strict(strings["id"], strings["value"], default=None, return_dtype=pl.String)


def _process(global_id: str) -> pl.Expr:
    return pl.col(global_id).fill_null(0) // _ID_RANGE % _ID_RANGE


def _correlation(global_id: str) -> pl.Expr:
    """Each process numbers its calls by itself."""
    return _process(global_id) * (1 << 32) + pl.col("correlationId")


def _cards(export: _Export) -> pl.DataFrame:
    """Each process numbers the GPUs that it sees from 0. This says which card a number is."""
    cards = export.rows("TARGET_INFO_CUDA_DEVICE", pid=pl.Int64, cudaId=pl.Int64, gpuId=pl.Int64).drop_nulls()
    cards = cards.select("gpuId", seen_as=pl.col("pid") % _ID_RANGE * _ID_RANGE + pl.col("cudaId"))
    return cards.unique("seen_as")


def _work(export: _Export, strings: pl.DataFrame, cards: pl.DataFrame) -> pl.DataFrame:
    own = pl.col("deviceId").fill_null(0)
    seen_as = _process("globalPid") * _ID_RANGE + own
    device = seen_as.replace_strict(cards["seen_as"], cards["gpuId"], default=own, return_dtype=pl.Int64)

    def records(table: str, kind: str, name: pl.Expr, *numbers: str, **columns: pl.Expr) -> pl.DataFrame:
        rows = export.timed(table, "deviceId", "streamId", "correlationId", "globalPid", "bytes", *numbers)
        place = {"device": device, "stream": pl.col("streamId")}
        named = {"kind": pl.lit(kind), "name": name, "correlation": _correlation("globalPid")}
        return conformed(rows.with_columns(**place, **named, **columns), WORK_RECORDS)

    kernel = pl.coalesce(_text("demangledName", strings), _text("shortName", strings), pl.lit("unnamed kernel"))
    blocks = pl.col("gridX") * pl.col("gridY") * pl.col("gridZ")
    pageable = pl.when(pl.col("copyKind") == 2, pl.col("dstKind") == _PAGEABLE).then(pl.lit(" (Device -> Pageable)"))
    direction = pl.col("copyKind").replace_strict(_COPY_NAMES, default="DtoD", return_dtype=pl.String)
    copy = pl.concat_str(pl.lit("Memcpy "), direction, pageable, ignore_nulls=True)
    parts = [
        records(_KERNELS, "kernel", kernel, "demangledName", "shortName", "gridX", "gridY", "gridZ", blocks=blocks),
        records(_GRAPHS, "kernel", pl.lit("CUDA graph")),  # traced whole unless nsys is asked for its nodes
        records(_COPIES, "copy", copy, "copyKind", "dstKind"),
        records(_FILLS, "fill", pl.lit("Memset")),
    ]
    return pl.concat(parts)


def _host(export: _Export, strings: pl.DataFrame) -> pl.DataFrame:
    place = {"process": _process("globalTid"), "thread": pl.col("globalTid").fill_null(0) % _ID_RANGE}
    calls = export.timed(_CALLS, "globalTid", "correlationId", "nameId")
    call = _text("nameId", strings).str.replace(r"_v\d{4,}$", "")
    ranges = export.timed(_RANGES, "globalTid", "textId", text=pl.String)
    label = pl.coalesce("text", _text("textId", strings)).str.replace(r", (seq|op_id) = .*", "")  # from emit_nvtx
    kind = pl.when(label.str.contains(r"^\w+::")).then(pl.lit("operator")).otherwise(pl.lit("annotation"))
    calls = calls.with_columns(name=call, kind=pl.lit("call"), correlation=_correlation("globalTid"))
    ranges = ranges.with_columns(name=label, kind=kind)
    return pl.concat(conformed(rows.with_columns(**place), HOST_RECORDS) for rows in (calls, ranges))


def _gpus(export: _Export, *, by_card: bool) -> dict[int, GpuFacts]:
    numbers = dict.fromkeys(("cuDevice", "id", "smCount", "totalMemory"), pl.Int64)
    gpus = export.rows("TARGET_INFO_GPU", name=pl.String, uuid=pl.String, **numbers)
    by_cuda_number = not by_card and gpus["cuDevice"].is_not_null().any()
    return {
        row["cuDevice" if by_cuda_number else "id"]: GpuFacts(
            row["name"], row["smCount"], row["totalMemory"], row["uuid"]
        )
        for row in gpus.iter_rows(named=True)
    }

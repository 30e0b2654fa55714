"""Splits a recording into its header and its tables."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import msgspec
import polars as pl

from gpuwhy.model.recording import ROW_END, SEPARATOR, TABLES, VERSION, VERSION_KEY
from gpuwhy.readers.source import Source

_HEADER_LINE = re.compile(rb'(\{"%b":[^\t\n]*\})[ \t]*\n' % VERSION_KEY.encode())
_TEXT_COLUMNS = ("field", "instance", "name", "code", "message", "file", "function", "source")
_WHOLE_COLUMNS = (
    "gpu",
    "pid",
    "clock_events",
    "polls",
    "in_job",
    "id",
    "caller",
    "line",
    "in_loop",
    "rank",
    "samples",
    "status",
)
_LIST_COLUMNS = ("ages_ms", "values", "stacks", "empty_ms", "unsure_ms")


class InstanceEntry(msgspec.Struct):
    id: int
    profile: str | None = None


class GpuEntry(msgspec.Struct):
    index: int
    uuid: str | None = None
    name: str | None = None
    limits: dict[str, float] = {}
    instances: list[InstanceEntry] = []
    unsupported: list[str] = []


class Header(msgspec.Struct):
    start_unix_s: float
    interval_s: float
    gpus: list[GpuEntry]
    tables: dict[str, list[str]]
    host: str | None = None
    program: str | None = None


@dataclass
class Session:
    """What one run of the recorder wrote. Files that were joined hold several."""

    header: Header
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)  # those with rows, sorted by time
    # Where the tables hold only a stretch of the recording: who was on which GPU in all of it, and the rows dropped.
    users: dict[str, pl.DataFrame] | None = None
    earlier_polls: int = 0


def parse(log: Source) -> tuple[list[Session], int]:
    """The sessions, and the number of lines that were no whole row."""
    parts: list[tuple[Header, dict[str, list[pl.DataFrame]]]] = []
    skipped_lines = 0
    for block, skipped in block_sessions(log):
        if not parts or block.header is not parts[-1][0]:
            parts.append((block.header, defaultdict(list)))
        for name, table in block.tables.items():
            parts[-1][1][name].append(table)
        skipped_lines += skipped
    sessions = [Session(header, {n: pl.concat(t).sort("time_s") for n, t in rows.items()}) for header, rows in parts]
    return sessions, skipped_lines


def block_sessions(log: Source, only: Collection[str] = ()) -> Iterator[tuple[Session, int]]:
    """Each block's rows as they were written, and how many of its lines were no whole row of the tables wanted."""
    header, stray_lines = None, 0
    for block in log.blocks():
        for position, piece in enumerate(_HEADER_LINE.split(block)):
            if position % 2:
                header = _header(piece, log)
                continue
            lines = pl.Series("line", [piece.decode()]).str.split("\n").explode().str.strip_chars()
            lines = lines.filter(lines != "")
            stray_lines += len(lines)
            if header:
                session = Session(header)
                yield session, stray_lines - _add_rows(lines, session, only)
                stray_lines = 0
    if header is None:
        raise log.refusal("the recording's first line is cut short or damaged, so its rows cannot be read.")


def _header(line: bytes, log: Source) -> Header:
    try:
        version = json.loads(line)[VERSION_KEY]
        if version != VERSION:
            raise log.refusal(f"this recording has format version {version}, which needs a newer gpuwhy.")
        return msgspec.json.decode(line, type=Header)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise log.refusal(f"the recording's first line is damaged ({error}). Copy the file again.") from error


def _add_rows(lines: pl.Series, session: Session, only: Collection[str]) -> int:
    """Sort the lines into the session's tables, and count those that were whole rows."""
    header, whole_rows = session.header, 0
    for name, columns in header.tables.items():
        if only and name not in only:
            continue
        own = lines.filter(lines.str.starts_with(name + SEPARATOR))
        cells = own.str.splitn(SEPARATOR, len(columns) + 2).struct.unnest()
        cells = cells.filter(pl.nth(len(columns) + 1) == ROW_END)
        if name not in TABLES:  # from a later release
            whole_rows += len(cells)
            continue
        texts = {column: pl.nth(position) for position, column in enumerate(columns, 1)}
        absent = pl.repeat(None, pl.len(), dtype=pl.String)
        rows = cells.select(_typed(texts.get(c, absent), c).alias(c) for c in ("time_s", *TABLES[name]))
        rows = rows.filter(pl.col("time_s").is_finite())
        if "gpu" in rows.columns:
            rows = rows.filter(pl.col("gpu").is_between(0, len(header.gpus) - 1))
        if len(rows):
            session.tables[name] = rows
        whole_rows += len(rows)
    return whole_rows


def _typed(text: pl.Expr, column: str) -> pl.Expr:
    if column in _TEXT_COLUMNS:
        return pl.when(text != "").then(text)
    if column in _LIST_COLUMNS:
        return text.str.split(" ").cast(pl.List(pl.Float32), strict=False)
    return text.cast(pl.Int64 if column in _WHOLE_COLUMNS else pl.Float64, strict=False)

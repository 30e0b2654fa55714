"""A recording in parts. Each is made with the rows just before and after it, so its readings are as in the whole."""

import math
from collections.abc import Iterator

import polars as pl

from gpuwhy.readers.logs.formats import recording
from gpuwhy.readers.logs.normalize.one_log import normalize
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parts import NeedsWhole
from gpuwhy.readers.logs.recording.onto_polls import reach_s
from gpuwhy.readers.logs.recording.tables import Session, block_sessions
from gpuwhy.readers.logs.recording.to_raw_log import to_raw_log
from gpuwhy.readers.logs.stages import TimedLog
from gpuwhy.readers.source import Source

PART_POLLS = 100_000  # of all GPUs
_MARGIN_REACHES = 8
_PUT_ON_POLLS = ("poll", "buffer", "status", "profile", "counters", "instance", "instance_profile")
_OF_THE_MOMENT = ("process", "stacks", "host", "mark")  # any other table speaks of the whole recording, and is kept
_USERS = {"process": ["gpu", "in_job"], "stacks": ["gpu"], "poll": ["gpu"]}


def recording_parts(log: Source, options: ReadOptions) -> Iterator[TimedLog]:
    """Only the last has the notes on the recording itself."""
    users, session, from_s, skipped_lines = _users(log), None, -math.inf, 0
    for block, skipped in _blocks(log):
        skipped_lines += skipped
        if "poll" in block.tables and (block.tables["poll"]["time_s"] < from_s).any():
            raise NeedsWhole
        if session and len(session.tables.get("poll", ())) >= PART_POLLS:
            session.tables = {name: rows.sort("time_s", maintain_order=True) for name, rows in session.tables.items()}
            margin_s = _MARGIN_REACHES * reach_s(session.header.interval_s)
            if (to_s := session.tables["poll"]["time_s"][-1] - margin_s) > max(from_s, 0) + 2 * margin_s:
                yield _part(session, (from_s, to_s), None, log, options)
                _keep_from(session, to_s, margin_s)
                from_s = to_s
        session = session or Session(block.header, users=users)
        for name, rows in block.tables.items():
            session.tables[name] = pl.concat([session.tables.get(name, rows.clear()), rows])
    if session is None or "poll" not in session.tables:
        raise NeedsWhole
    session.tables = {name: rows.sort("time_s", maintain_order=True) for name, rows in session.tables.items()}
    yield _part(session, (from_s, math.inf), skipped_lines, log, options)


def _blocks(log: Source, only: tuple[str, ...] = ()) -> Iterator[tuple[Session, int]]:
    header = None
    for session, skipped_lines in block_sessions(log, only):
        header = header or session.header
        if session.header is not header:  # files that were joined
            raise NeedsWhole
        yield session, skipped_lines


def _users(log: Source) -> dict[str, pl.DataFrame]:
    """Who was ever seen on which GPU, which decides whose GPUs they are. Mostly the first minutes settle that."""
    users: dict[str, pl.DataFrame] = {}
    for block, _ in _blocks(log, tuple(_USERS)):
        for name, rows in block.tables.items():
            users[name] = pl.concat([users.get(name, pl.DataFrame()), rows.select(_USERS[name]).unique()]).unique()
        ours = users["process"].filter(pl.col("in_job") == 1) if "process" in users else ()
        if block.header.program is None or len(ours) == len(block.header.gpus):
            break
    return users


def _part(
    session: Session, span_s: tuple[float, float], skipped_lines: int | None, log: Source, options: ReadOptions
) -> TimedLog:
    raw = to_raw_log([session], skipped_lines or 0)
    raw.format, raw.notes = recording.NAME, [] if skipped_lines is None else raw.notes
    is_inside, is_due = pl.col("time_s").is_between(*span_s, closed="left"), pl.col("time_s") < span_s[1]
    raw.samples = raw.samples.filter(is_inside)
    for name, rows in raw.side_tables.items():
        raw.side_tables[name] = rows.filter(is_inside if name == "instances" else is_due)
    return normalize(raw, log.name, options)


def _keep_from(session: Session, from_s: float, margin_s: float) -> None:
    session.earlier_polls += len(session.tables["poll"].filter(pl.col("time_s") < from_s - margin_s))
    for name, rows in list(session.tables.items()):
        if name in _PUT_ON_POLLS:
            is_kept = pl.col("time_s") >= from_s - margin_s
            if name == "counters":  # they are carried across an outage, however long
                is_kept |= is_kept.shift(-1, fill_value=True).over("gpu")
            rows = rows.filter(is_kept)
        elif name in _OF_THE_MOMENT:
            rows = rows.filter(pl.col("time_s") >= from_s)
        elif name == "xid":
            rows = rows.unique(["gpu", "xid"], keep="first", maintain_order=True)
        session.tables[name] = rows
        if rows.is_empty():
            del session.tables[name]

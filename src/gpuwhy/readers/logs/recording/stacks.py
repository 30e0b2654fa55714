"""The probe's two tables, as Telemetry holds them."""

import zlib

import polars as pl

from gpuwhy.model.stacks import Frame, Stack
from gpuwhy.readers.logs.recording.tables import Session

_ID_BITS = 24
_DEEPEST = 256


def frames_of(session: Session) -> dict[int, Stack]:
    """The stack that ends in each frame."""
    if "frame" not in session.tables:
        return {}
    stacks: dict[int, Stack] = {0: ()}
    rows = session.tables["frame"].drop_nulls(["id", "caller", "file", "line", "function"]).sort("id")
    for own, caller, *cells, in_loop in rows.select("id", "caller", *Frame._fields).iter_rows():
        if caller in stacks and len(stacks[caller]) < _DEEPEST:
            stacks[own] = (*stacks[caller], Frame._make([*cells, None if in_loop is None else bool(in_loop)]))
    first = _first_id(session)
    return {first + own: stack for own, stack in stacks.items() if stack}


def stretches(rows: pl.DataFrame, session: Session) -> pl.DataFrame:
    lengths = [pl.col(name).list.len() for name in ("stacks", "empty_ms", "unsure_ms")]
    is_whole = (lengths[0] == lengths[1]) & (lengths[0] == lengths[2]) & (pl.col("samples") > 0)
    is_sound = pl.col("span_ms").is_between(0.01, 1e9) & pl.col("busy_ms").is_between(0, pl.col("span_ms") + 1)
    for name in ("empty_ms", "unsure_ms"):
        is_sound &= (pl.col(name).list.min().fill_null(0) >= 0) & (pl.col(name).list.sum() < 2 * pl.col("span_ms"))
    in_seconds = (pl.col(f"{name}_ms").truediv(1e3).alias(f"{name}_s") for name in ("span", "busy", "empty", "unsure"))
    ids = pl.col("stacks").cast(pl.List(pl.Int64), strict=False) + _first_id(session)
    return rows.filter(is_whole & is_sound).select("time_s", "pid", "rank", "samples", ids, *in_seconds)


def _first_id(session: Session) -> int:
    """Every recording numbers its frames from 1, and several may be read together."""
    return zlib.crc32(f"{session.header.host} {session.header.start_unix_s}".encode(errors="replace")) << _ID_BITS

"""The one flat table that `gpuwhy convert` writes, to and from Telemetry. `record` says what each row is."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.fields import FIELDS
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import OWNER_KEYS, Gpu, Telemetry
from gpuwhy.readers.logs.normalize.polls import codes_of
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column
from gpuwhy.readers.logs.values.numbers import Spelling, careful_numbers
from gpuwhy.readers.logs.values.times import parse_times

VERSION = 1
_FIRST_COLUMNS = ("record", "time_s")
_GPU_COLUMNS = {"gpu": "id", "host": "host", "name": "name", "uuid": "uuid"}
_TABLES = {"sample": "samples", "instance": "instances", "process": "processes", "owner": "owners"}
_TABLES |= {"host": "host", "mark": "marks"}
_PROCESS = {"name": "process_name", "gpu_util_pct": "process_util_pct", "mem_used_mib": "process_mem_mib"}
_LABEL, _HOST = "label_", "host_"
_ABOUT_NUMBERS = ("start_unix_s", "interval_s")
_ABOUT_FLAGS = ("simulated", "local_time")
# What a spreadsheet would run as a formula, and the mark that keeps it text.
_FORMULA = r"^([=+\-@\t\r'])"


def has_flat_columns(names: Sequence[str]) -> bool:
    return tuple(name.lower() for name in names[:2]) == _FIRST_COLUMNS


def to_flat_table(telemetry: Telemetry) -> pl.DataFrame:
    identities = pl.DataFrame(
        {column: [getattr(gpu, key) for gpu in telemetry.gpus] for column, key in _GPU_COLUMNS.items()},
        schema=dict.fromkeys(_GPU_COLUMNS, pl.String),
    )
    if identities.is_duplicated().any():
        identities = identities.with_columns(gpu=pl.int_range(pl.len()).cast(pl.String))
    frames = []
    for record, attribute in _TABLES.items():
        rows: pl.DataFrame = getattr(telemetry, attribute)
        if rows.height:
            own = rows.drop("gpu", "time_s", strict=False)
            own.columns = [_flat_name(record, name) for name in own.columns]
            who = identities[rows["gpu"]].get_columns() if "gpu" in rows.columns else []
            frames.append(pl.DataFrame([rows["time_s"], *who, *own]).select(pl.lit(record).alias("record"), pl.all()))
    table = pl.concat([*frames, _about(telemetry)], how="diagonal_relaxed")
    if telemetry.start_unix_s is not None:
        micros = (pl.col("time_s") * 1e6).round().cast(pl.Int64) + round(telemetry.start_unix_s * 1e6)
        zone = None if telemetry.local_time else "UTC"
        table = table.insert_column(2, micros.cast(pl.Datetime("us", zone)).alias("timestamp"))
    return table.drop(column.name for column in table if column.null_count() == table.height)


def without_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """For CSV: text that a spreadsheet would run gets a leading apostrophe, and every row stays on one line."""
    text = pl.col(pl.String)
    return table.with_columns(text.str.replace_all(r"[\x00-\x1f\x7f-\x9f]", "\ufffd").str.replace(_FORMULA, "'${1}"))


def from_flat_table(table: pl.DataFrame, spelling: Spelling | None = None) -> RawLog:
    table = table.rename({name: name.lower() for name in table.columns if not name.startswith((_LABEL, _HOST))})
    blank = [
        pl.lit(None, pl.String).alias(name) for name in (*_GPU_COLUMNS, "key", "text") if name not in table.columns
    ]
    unreadable: Counter[str] = Counter()
    table = pl.DataFrame([_typed(cells, spelling or Spelling(), unreadable) for cells in table]).with_columns(*blank)
    about = dict(table.filter(pl.col("record") == "about").select("key", "text").iter_rows())
    if (version := about.get("version") or str(VERSION)).isdecimal() and int(version[:9]) > VERSION:
        raise GpuwhyError(f"a newer gpuwhy wrote it (table version {version}). Upgrade to read it.")
    notes = [Note(*row) for row in table.filter(pl.col("record") == "note").select("key", "text").drop_nulls().rows()]
    timed = table.filter(pl.col("record").is_in(list(_TABLES)) & pl.col("time_s").is_finite())
    is_of_gpu = ~pl.col("record").is_in(["host", "mark"])
    of_gpus = timed.filter(is_of_gpu)
    of_gpus = of_gpus.with_columns(pl.Series("position", codes_of(of_gpus, list(_GPU_COLUMNS)), pl.UInt32))
    gpus = of_gpus.unique("position").sort("position").select(*_GPU_COLUMNS).iter_rows()
    of_gpus = of_gpus.drop(*_GPU_COLUMNS).rename({"position": "gpu"})
    tables = {
        name: _own_rows(timed if record in ("host", "mark") else of_gpus, record) for record, name in _TABLES.items()
    }
    raw = RawLog(tables.pop("samples"), tuple(Gpu(*gpu) for gpu in gpus), tables, notes, unreadable_cells=+unreadable)
    for key in _ABOUT_NUMBERS:
        number = pl.Series([about.get(key)], dtype=pl.String).str.replace(",", ".").cast(pl.Float64, strict=False)[0]
        setattr(raw, key, number if number is not None and 0 < number < 1e11 else None)
    raw.simulated, raw.local_time = ((about.get(key) or "").lower() == "true" for key in _ABOUT_FLAGS)
    raw.format = about.get("format")
    if not about and "timestamp" in timed.columns and timed.height:  # a cut from the table, without its last rows
        raw.start_unix_s, raw.local_time = _start_of(timed)
    raw.skipped_lines = table.filter(~pl.col("record").is_in(["about", "note"]).fill_null(False)).height - timed.height
    return raw


def _start_of(rows: pl.DataFrame) -> tuple[float | None, bool]:
    instant_s, local_s = parse_times(rows["timestamp"].head(1).cast(pl.String), None).row(0)
    first_s = instant_s or local_s
    return first_s and round(first_s - rows["time_s"][0], 6), instant_s is None


def _flat_name(record: str, name: str) -> str:
    if record == "owner" and name not in OWNER_KEYS:
        return _LABEL + name
    return {"process": _PROCESS.get(name, name), "host": _HOST + name, "mark": "text"}.get(record, name)


def _about(telemetry: Telemetry) -> pl.DataFrame:
    about = {key: getattr(telemetry, key) for key in ("format", *_ABOUT_NUMBERS, *_ABOUT_FLAGS)} | {"version": VERSION}
    rows = [("note", note.code, note.message) for note in telemetry.notes]
    rows += [("about", key, "true" if value is True else str(value)) for key, value in about.items() if value]
    return pl.DataFrame(rows, ["record", "key", "text"], orient="row")


def _typed(cells: pl.Series, spelling: Spelling, unreadable: Counter[str]) -> pl.Series:
    """The table may have been through a spreadsheet or pandas, which write numbers their own way."""
    name = cells.name
    if name in (*FIELDS, "time_s", "pid", "process_util_pct", "process_mem_mib") or name.startswith(_HOST):
        numbers = cells.cast(pl.Float64, strict=False)
        if cells.dtype == pl.String and (numbers.null_count() > cells.null_count() or spelling.decimal_mark == ","):
            numbers, failed = careful_numbers(cells, Column("time" if name == "time_s" else name), spelling)
            unreadable[name] += failed * (name in FIELDS)
        return numbers.cast(pl.Int64 if name == "pid" else pl.Float64, strict=False).alias(name)
    if name == "in_job":
        return cells.cast(pl.String).str.to_lowercase() == "true"
    if name in ("record", *_GPU_COLUMNS):
        text = cells.cast(pl.String).str.strip_chars()
        return text.str.to_lowercase() if name == "record" else text.str.replace(r"^(\d+)\.0$", "${1}")
    return cells if name == "timestamp" else cells.cast(pl.String)


def _own_rows(rows: pl.DataFrame, record: str) -> pl.DataFrame:
    prefix = {"owner": _LABEL, "host": _HOST}.get(record)
    names = {name: name.removeprefix(prefix) for name in rows.columns if prefix and name.startswith(prefix)}
    names = {name: own for name, own in names.items() if own not in OWNER_KEYS}
    names |= {
        "sample": {name: name for name in FIELDS},
        "instance": {name: name for name in ("instance", "profile", *FIELDS)},
        "process": {"pid": "pid", "in_job": "in_job"} | {flat: own for own, flat in _PROCESS.items()},
        "owner": {"instance": "instance"},
        "mark": {"text": "name"},
    }.get(record, {})
    keys = ["time_s"] if record in ("host", "mark") else ["gpu", "time_s"]
    own = rows.filter(pl.col("record") == record).select(
        *keys, *(pl.col(name).alias(names[name]) for name in names if name in rows.columns)
    )
    needed = {"instance": "instance", "process": "pid", "mark": "name"}.get(record)
    return own if needed is None else own.drop_nulls(needed) if needed in own.columns else own.clear()

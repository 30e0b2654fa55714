"""Makes the parts into Telemetry that keeps all of its promises."""

from collections import defaultdict
from typing import Any

import polars as pl

from gpuwhy.model.fields import FIELDS
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import INSTANCE_KEYS, MARK_COLUMNS, OWNER_KEYS, PROCESS_COLUMNS, SAMPLE_KEYS, Gpu, Telemetry
from gpuwhy.model.words import listed
from gpuwhy.readers.logs.cleaning.clean import checked
from gpuwhy.readers.logs.normalize.merge_logs import join
from gpuwhy.readers.logs.timed_log import GPU_TABLES, Identity, TimedLog

_TIME_DIGITS = 6  # Unix time in a double is good to a microsecond
_SCHEMAS: dict[str, dict[str, Any]] = {
    "samples": SAMPLE_KEYS,
    "instances": INSTANCE_KEYS,
    "processes": PROCESS_COLUMNS,
    "owners": OWNER_KEYS,
    "host": {"time_s": pl.Float64},
    "marks": MARK_COLUMNS,
}


def to_telemetry(parts: list[TimedLog], source: str, notes: list[Note]) -> Telemetry:
    notes = [*_notes_of(parts), *notes]
    identities, tables = join(parts, notes)
    for part in parts:
        part.tables = {}
    identities = _with_samples_for_all(tables, identities)
    gpus = tuple(Gpu(gpu.index, gpu.host, gpu.name, gpu.uuid) for gpu in identities)
    start_s = float(tables["samples"]["time_s"].min())  # type: ignore[arg-type]
    tables = {name: _sorted(name, _shaped(name, table, start_s)) for name, table in tables.items()}
    tables, found = checked(tables, gpus)
    return Telemetry(
        gpus,
        **{name: _without_empty_fields(name, table) for name, table in tables.items()},
        notes=tuple(dict.fromkeys([*notes, *found])),
        source=source,
        format=listed(list(dict.fromkeys(part.format for part in parts))),
        start_unix_s=round(start_s, _TIME_DIGITS) if any(part.clock == "unix" for part in parts) else None,
        interval_s=next((part.interval_s for part in parts if part.interval_s), None),
        local_time=any(part.local_time for part in parts),
        simulated=any(part.simulated for part in parts),
    )


def _notes_of(parts: list[TimedLog]) -> list[Note]:
    """Each note once. Of several logs, it names those that it is about."""
    names = defaultdict(list)
    for part in parts:
        for note in part.notes:
            names[note].append(part.name)
    notes, codes = [], defaultdict[str, int](int)
    for note, about in names.items():
        is_general = len(about) == len(parts)
        codes[note.code] += not is_general
        if codes[note.code] <= 3 or is_general:
            notes.append(note if is_general else Note(note.code, f"{listed(about, 3)}: {note.message}"))
    return notes + [
        Note(code, f"{count - 3:,} more inputs have such a note.") for code, count in codes.items() if count > 3
    ]


def _with_samples_for_all(tables: dict[str, pl.DataFrame], gpus: list[Identity]) -> list[Identity]:
    """A GPU known only by its processes or instances is sampled when they are. One with no rows at all goes."""
    samples = tables.get("samples", pl.DataFrame(schema=SAMPLE_KEYS))
    sampled = samples["gpu"].rle().struct.field("value")
    if len(sampled) == len(gpus):
        return gpus
    for name in ("instances", "processes"):
        if name in tables:
            rows = tables[name].filter(~pl.col("gpu").is_in(samples["gpu"].unique().implode()))
            used = pl.col("mem_used_mib")
            memory = [
                pl.when((used.count() > 0) & used.sum().is_between(*FIELDS["mem_used_mib"].valid_range)).then(
                    used.sum()
                )
            ] * ("mem_used_mib" in rows.columns)
            samples = pl.concat([samples, rows.group_by(*SAMPLE_KEYS).agg(memory)], how="diagonal_relaxed")
    tables["samples"] = samples.sort(*SAMPLE_KEYS)
    kept = samples["gpu"].unique().sort().to_list()
    position = pl.col("gpu").replace_strict(kept, range(len(kept)), default=None, return_dtype=pl.UInt32)
    for name in set(GPU_TABLES) & set(tables):
        tables[name] = tables[name].with_columns(position).drop_nulls("gpu")
    return [gpus[at] for at in kept]


def _shaped(name: str, rows: pl.DataFrame, start_s: float) -> pl.DataFrame:
    """The table with Telemetry's columns and types, and time counted from the start."""
    schema = _SCHEMAS[name]
    keys = [
        (pl.col(key) if key in rows.columns else pl.lit(None)).cast(dtype).alias(key) for key, dtype in schema.items()
    ]
    keys[list(schema).index("time_s")] = (pl.col("time_s") - start_s).round(_TIME_DIGITS)
    if name in ("samples", "instances"):
        return rows.select(*keys, *(field for field in FIELDS if field in rows.columns))
    rest = {"owners": pl.String, "host": pl.Float64}.get(name)
    return rows.select(*keys, *(pl.col(column).cast(rest) for column in rows.columns if rest and column not in schema))


def _sorted(name: str, rows: pl.DataFrame) -> pl.DataFrame:
    if name == "samples":
        # Rounding can make two polls under a microsecond apart one.
        is_new = pl.col("time_s").ne_missing(pl.col("time_s").shift()) | pl.col("gpu").ne_missing(pl.col("gpu").shift())
        flags = rows.select(is_new).to_series()
        return (rows if flags.all() else rows.filter(flags)).rechunk()
    if name == "instances":
        number = pl.col("instance").cast(pl.Int64, strict=False)
        rows = rows.unique(["gpu", "instance", "time_s"], keep="first", maintain_order=True)
        return rows.sort("gpu", number, "instance", "time_s")
    return rows.sort([key for key in SAMPLE_KEYS if key in rows.columns], maintain_order=True)


def _without_empty_fields(name: str, rows: pl.DataFrame) -> pl.DataFrame:
    if name not in ("samples", "instances"):
        return rows
    rows = rows.drop(field for field in FIELDS if field in rows.columns and rows[field].null_count() == rows.height)
    states = [field for field in rows.columns if field in FIELDS and FIELDS[field].kind == "state"]
    return rows.with_columns(rows[field].cast(pl.Int64) for field in states) if states else rows

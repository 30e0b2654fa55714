"""Makes timed logs into Telemetry that keeps all of its promises."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import polars as pl

from gpuwhy.model.fields import FIELDS
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import SAMPLE_KEYS, TABLES, Gpu, Telemetry
from gpuwhy.model.words import listed
from gpuwhy.readers.logs.cleaning.clean import checked
from gpuwhy.readers.logs.normalize.merge_logs import merge_logs
from gpuwhy.readers.logs.stages import Identity, TimedLog, with_only_gpus

_TIME_DIGITS = 6  # Unix time in a double is good to a microsecond


def to_telemetry(logs: list[TimedLog], source: str, notes: list[Note], start_s: float | None = None) -> Telemetry:
    """Time counts from `start_s` on the logs' clock, or from their first sample."""
    notes = [*notes_of([(log.name, log.notes) for log in logs]), *notes]
    identities, tables = merge_logs(logs, notes)
    for log in logs:
        log.tables = {}
    identities = _with_samples_for_all(tables, identities)
    gpus = tuple(Gpu(gpu.index, gpu.host, gpu.name, gpu.uuid) for gpu in identities)
    start_s = float(tables["samples"]["time_s"].min()) if start_s is None else start_s  # type: ignore[arg-type]
    tables = {name: _sorted(name, _shaped(name, table, start_s)) for name, table in tables.items()}
    tables, found = checked(tables, gpus)
    return Telemetry(
        gpus,
        **{name: _without_empty_fields(name, table) for name, table in tables.items()},
        notes=tuple(dict.fromkeys([*notes, *found])),
        source=source,
        format=listed(list(dict.fromkeys(log.format for log in logs))),
        start_unix_s=round(start_s, _TIME_DIGITS) if any(log.clock == "unix" for log in logs) else None,
        interval_s=next((log.interval_s for log in logs if log.interval_s), None),
        local_time=any(log.local_time for log in logs),
        simulated=any(log.simulated for log in logs),
        frames={key: stack for log in logs for key, stack in log.frames.items()},
        exit_status=max((log.exit_status for log in logs if log.exit_status is not None), key=bool, default=None),
    )


def notes_of(logs: Sequence[tuple[str, Iterable[Note]]]) -> list[Note]:
    """Each note once. Of several logs, given by their names and notes, it names those that it is about."""
    names = defaultdict(list)
    for name, own_notes in logs:
        for note in own_notes:
            names[note].append(name)
    notes, codes = [], defaultdict[str, int](int)
    for note, about in names.items():
        is_general = len(about) == len(logs)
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
            is_known = (used.count() > 0) & used.sum().is_between(*FIELDS["mem_used_mib"].valid_range)
            total = pl.when(is_known).then(used.sum())
            polls = rows.group_by(*SAMPLE_KEYS).agg([total] if "mem_used_mib" in rows.columns else [])
            samples = pl.concat([samples, polls], how="diagonal_relaxed")
    kept = samples["gpu"].unique().sort().to_list()
    tables |= with_only_gpus(tables | {"samples": samples.sort(*SAMPLE_KEYS)}, kept)
    return [gpus[at] for at in kept]


def _shaped(name: str, rows: pl.DataFrame, start_s: float) -> pl.DataFrame:
    """The table with Telemetry's columns and types, and time counted from the start."""
    schema = TABLES[name]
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

"""Makes a raw log a timed one: finds its GPUs and times, and sorts its rows into Telemetry's tables."""

from dataclasses import replace

import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.fields import FIELDS, INSTANCE_FIELDS, ClockEvent
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import OWNER_KEYS, PROCESS_COLUMNS
from gpuwhy.model.words import counted, duration, listed
from gpuwhy.readers.logs.cleaning.impossible import within_ranges
from gpuwhy.readers.logs.normalize.row_times import in_order, numbered_polls, row_keys, too_rounded, with_seconds
from gpuwhy.readers.logs.normalize.which_gpu import identify
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.stages import LABEL, MARK, POLL, REASON, TOTAL, Clock, RawLog, TimedLog
from gpuwhy.readers.logs.values.times import UNIX_FROM_S
from gpuwhy.readers.sniff import record_advice
from gpuwhy.readers.source import naming

ASSUMED_INTERVAL_S = 1.0  # the default of dcgmi dmon, nvidia-smi dmon and tegrastats
_POLL_KEYS = ["gpu", "time_s"]
_PROCESS_NAMES = {"process_name": "name", "process_util_pct": "gpu_util_pct", "process_mem_mib": "mem_used_mib"}
_BLANK_TOTAL = 9e18  # DCGM's "no value" in 64 bits
_MOST_MARKS = 10_000  # a column that changes more often is no phase


_WORKLOAD = ("pod", "namespace", "container")
_EXPORTER = r"(dcgm|gpu|smi)-exporter"


def normalize(raw: RawLog, name: str, options: ReadOptions) -> TimedLog:
    """Takes the rows out of `raw`, so that a large log is not held twice."""
    with naming(name):
        log = _timed(raw, name, options)
        if log is None or not _has_readings(log):
            advice = record_advice(raw.format or "")
            raise GpuwhyError(f"it starts as {raw.format} but has no samples with a reading. {advice}")
    return log


def _has_readings(log: TimedLog) -> bool:
    """A GPU that answered "N/A" to everything was still polled; its diagnosis says what to record."""
    tables = [log.tables[name] for name in ("samples", "instances") if name in log.tables]
    return "processes" in log.tables or any(name in FIELDS for table in tables for name in table.columns)


def _timed(raw: RawLog, name: str, options: ReadOptions) -> TimedLog | None:
    (rows, is_local), raw.samples = with_seconds(raw, options), pl.DataFrame()
    if rows.is_empty():
        return None
    rows = _with_reasons_as_bits(within_ranges(rows, raw.unreadable_cells, raw.notes))
    rows, gpus = identify(raw, rows, options)
    if rows.is_empty():
        return None
    clock: Clock = "polls"
    interval_s = None
    if rounded := None if raw.gpus else too_rounded(rows):
        rows, interval_s = rows.drop("time_s", POLL, strict=False), options.interval_s or rounded.interval_s
        options = replace(options, interval_s=interval_s or raw.interval_s or ASSUMED_INTERVAL_S)
        raw.notes.append(_rounded_times(rounded.polls, options.interval_s or 0, is_guess=not interval_s))
    if "time_s" in rows.columns:
        is_unix = raw.start_unix_s is not None or rows["time_s"][0] > UNIX_FROM_S
        clock, interval_s = "unix" if is_unix else "relative", raw.interval_s if raw.gpus else None
        if options.interval_s:
            raw.notes.append(Note("ignored_option", "The log has timestamps, so --interval was not used."))
    else:
        interval_s = options.interval_s or raw.interval_s or ASSUMED_INTERVAL_S
        polls = numbered_polls(rows)
        rows = rows.with_columns(time_s=polls * float(interval_s), poll=polls)
        if not options.interval_s:
            raw.notes.append(_assumed_interval(raw.interval_s))
    tables = _split(_with_totals_as_rates(in_order(rows, raw.notes), raw.notes))
    for table, given in raw.side_tables.items():
        given = within_ranges(given, {}, raw.notes) if table == "instances" else given
        if (given := given.drop_nulls("time_s")).height:
            tables[table] = given
    notes, is_local = raw.notes + _reading_notes(raw), is_local and clock == "unix"
    log = TimedLog(name, raw.format or "table", gpus, tables, clock, notes, interval_s, raw.simulated, is_local)
    log.frames, log.exit_status = raw.frames, raw.exit_status
    if raw.start_unix_s is not None:
        log.shift(raw.start_unix_s)
    return log


def _with_reasons_as_bits(rows: pl.DataFrame) -> pl.DataFrame:
    reasons = [name for name in rows.columns if name.startswith(REASON)]
    if not reasons:
        return rows
    bits = pl.sum_horizontal(pl.col(name).sign() * int(ClockEvent[name.removeprefix(REASON)]) for name in reasons)
    bits = pl.when(pl.any_horizontal(pl.col(reasons).is_not_null())).then(bits).cast(pl.Int64, strict=False)
    if "clock_events" in rows.columns:
        bits = pl.coalesce(pl.col("clock_events").cast(pl.Int64), bits)
    return rows.with_columns(clock_events=bits).drop(reasons)


def _with_totals_as_rates(rows: pl.DataFrame, notes: list[Note]) -> pl.DataFrame:
    """A counter's rise since its last reading, per second. A reset gives no rate."""
    totals = [name for name in rows.columns if name.startswith(TOTAL)]
    rates = []
    for name in totals:
        total, field, keys = pl.when(pl.col(name) < _BLANK_TOTAL).then(name), name.removeprefix(TOTAL), row_keys(rows)
        last, last_s = (pl.when(total.is_not_null()).then(of).forward_fill().shift() for of in (total, "time_s"))
        rate = pl.when(total >= last).then((total - last) / (pl.col("time_s") - last_s)).over("gpu", *keys)
        rates.append(pl.coalesce(*[field] * (field in rows), rate).alias(field))
    return within_ranges(rows.with_columns(rates).drop(totals), {}, notes) if totals else rows


def _split(rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Telemetry's tables, from rows that are in order."""
    tables = {}
    fields = [name for name in FIELDS if name in rows.columns]
    has_instances = "instance" in rows.columns and rows["instance"].null_count() < rows.height
    if "pid" in rows.columns:
        processes = rows.drop_nulls("pid").drop(fields).rename(_PROCESS_NAMES, strict=False)
        tables["processes"] = processes.select(name for name in PROCESS_COLUMNS if name in processes.columns)
        rows = rows.filter(pl.col("pid").is_null())
    if labels := [name for name in rows.columns if name.startswith(LABEL)]:
        tables["owners"] = workload_labels(rows.select(*_POLL_KEYS, *(["instance"] * has_instances), *labels))
    if MARK in rows.columns:
        marks = rows.select("time_s", name=MARK, gpu="gpu").drop_nulls()
        marks = marks.filter(pl.col("gpu") == pl.col("gpu").mode().min()).drop("gpu")
        marks = marks.filter(pl.col("name").ne_missing(pl.col("name").shift()))
        tables["marks"] = marks if marks.height <= _MOST_MARKS else marks.clear()
    if has_instances:
        own = [name for name in fields if name in INSTANCE_FIELDS]
        described = ["profile", *own] if "profile" in rows.columns else own
        tables["instances"] = _one_row_each(rows.drop_nulls("instance"), [*_POLL_KEYS, "instance"], described)
        rows = rows.with_columns(pl.when(pl.col("instance").is_null()).then(name).alias(name) for name in own)
    if fields or has_instances:
        is_repeated = has_instances or labels
        tables["samples"] = (
            _one_row_each(rows, _POLL_KEYS, fields) if is_repeated else rows.select(*_POLL_KEYS, *fields)
        )
    return {name: table for name, table in tables.items() if table.height}


def _one_row_each(rows: pl.DataFrame, keys: list[str], columns: list[str]) -> pl.DataFrame:
    """Exporters copy a GPU's readings to each instance and pod. They count once."""
    rows = rows.select(*keys, *columns)
    gpu, time_s = pl.col("gpu"), pl.col("time_s")
    if not rows.select(((gpu == gpu.shift()) & (time_s == time_s.shift())).any()).item():
        return rows
    return rows.group_by(keys, maintain_order=True).agg(pl.col(name).first(ignore_nulls=True) for name in columns)


def _rounded_times(polls: int, interval_s: float, *, is_guess: bool) -> Note:
    message = (
        f"The timestamps are rounded, as a spreadsheet does, so that {polls:,} polls share one. They were not used, "
        f"and polls were taken as {duration(interval_s)} apart."
    )
    return Note("assumed_interval", message + " If they were not, add --interval SECONDS." * is_guess)


def _assumed_interval(stated_s: float | None) -> Note:
    if stated_s:
        return Note("assumed_interval", f"The log has no timestamps; {duration(stated_s)} was taken from its command.")
    message = f"The log has no timestamps, so polls were taken as {duration(ASSUMED_INTERVAL_S)} apart."
    return Note("assumed_interval", f"{message} If they were not, add --interval SECONDS.")


def _reading_notes(raw: RawLog) -> list[Note]:
    notes = []
    if raw.skipped_lines:
        notes.append(
            Note("skipped_lines", f"Skipped {counted(raw.skipped_lines, 'line')}: torn, spliced or not samples.")
        )
    if raw.ignored_columns:
        names = listed([name[:40] for name in raw.ignored_columns])
        notes.append(Note("ignored_columns", f"Not used: {names}. --map COLUMN=FIELD names a column."))
    return notes


def workload_labels(rows: pl.DataFrame) -> pl.DataFrame:
    """The owners table, from rows with their keys and prefixed labels."""
    rows = rows.rename({name: _label_name(name) for name in rows.columns if name.startswith(LABEL)})
    # The exporter's old-namespace mode, and Prometheus when its own labels clash, move the workload's labels aside.
    moved = {
        label: [
            name
            for name in (f"exported_{label}", "pod_namespace" if label == "namespace" else f"{label}_name")
            if name in rows.columns
        ]
        for label in _WORKLOAD
    }
    own = [label for label in _WORKLOAD if label in rows.columns]
    if own:
        is_exporter = pl.any_horizontal(
            pl.col(label).is_in(_exporter_values(rows, label, moved[label])) for label in own
        )
        rows = rows.with_columns(pl.when(~is_exporter.fill_null(False)).then(label).alias(label) for label in own)
    for label, names in moved.items():
        if names:
            rows = rows.with_columns(pl.coalesce(*names, *([label] * (label in rows.columns))).alias(label)).drop(names)
    labels = [name for name in rows.columns if name not in OWNER_KEYS and rows[name].null_count() < rows.height]
    if not labels:
        return rows.clear()
    rows = rows.select(*(name for name in OWNER_KEYS if name in rows.columns), *labels)
    return rows.filter(pl.any_horizontal(pl.col(name).is_not_null() for name in labels)).unique(maintain_order=True)


def _exporter_values(rows: pl.DataFrame, label: str, moved: list[str]) -> list[str]:
    """The values of a label that are the exporter's own: by their name, or since the workload's stand beside them."""
    values = rows[label].unique().cast(pl.String)
    found = values.filter(values.str.contains(_EXPORTER)).to_list() if label != "namespace" else []
    for name in moved:
        found += rows[label].filter(rows[name].is_not_null()).unique().drop_nulls().to_list()
    return found


def _label_name(column: str) -> str:
    name = column.removeprefix(LABEL).strip("^$*")  # which Polars would take for a pattern
    return f"{name}_label" if name in (*OWNER_KEYS, "") else name

"""Turns a recording's tables into one row a GPU and poll, the side tables, and notes on the recording itself."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from gpuwhy.model.fields import FIELDS
from gpuwhy.model.recording import POLL_FIELDS, TABLES
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import Gpu
from gpuwhy.model.words import counted, duration, gpus_called, listed
from gpuwhy.readers.logs.recording import onto_polls
from gpuwhy.readers.logs.recording.missing_time import notes_on_missing_time
from gpuwhy.readers.logs.recording.stacks import frames_of, stretches
from gpuwhy.readers.logs.recording.tables import GpuEntry, Session
from gpuwhy.readers.logs.stages import RawLog

# Their absence costs a verdict or a figure. Most GPUs lack some of the others, which only the header lists.
_MISSED_FIELDS = (*POLL_FIELDS, "power_limit_w", "max_sm_clock_mhz", "temp_c", "mem_used_mib", "processes")
_ACTIVITY_LAG_S = 0.4  # two of the driver's windows
_MACHINE_COLUMNS = ("time_s", "cores_busy_pct", "iowait_pct", "disk_read_bytes_s", "net_read_bytes_s")


def to_raw_log(sessions: list[Session], skipped_lines: int) -> RawLog:
    start_unix_s = min(session.header.start_unix_s for session in sessions)
    gpus: dict[Gpu, int] = {}
    parts: dict[str, list[pl.DataFrame]] = defaultdict(list)
    for session in sessions:
        header = session.header
        identities = [Gpu(str(entry.index), header.host, entry.name, entry.uuid) for entry in header.gpus]
        for name, own_position, table in _tables(session):
            if own_position is not None:
                position = gpus.setdefault(identities[own_position], len(gpus))
                table = table.with_columns(gpu=pl.lit(position, pl.UInt32))
            parts[name].append(table.with_columns(pl.col("time_s") + (header.start_unix_s - start_unix_s)))
    tables = {name: pl.concat(pieces, how="diagonal") for name, pieces in parts.items()}
    notes = list(dict.fromkeys(note for session in sessions for note in _notes(session)))
    raw = RawLog(tables.pop("samples"), tuple(gpus), tables, notes, skipped_lines, start_unix_s=start_unix_s)
    raw.frames = {key: stack for session in sessions for key, stack in frames_of(session).items()}
    exits = (session.tables["exit"]["status"].drop_nulls() for session in sessions if "exit" in session.tables)
    raw.exit_status = max((status for statuses in exits for status in statuses), key=bool, default=None)
    return raw


def _tables(session: Session) -> Iterator[tuple[str, int | None, pl.DataFrame]]:
    """Pieces of Telemetry's tables: the table's name, the GPU's position in the header if any, and the rows."""
    theirs, (paused, traced) = _gpus_of_others(session), _disturbed(session)
    for position, entry in enumerate(session.header.gpus):
        own = {
            name: rows.drop("gpu")
            for name, table in session.tables.items()
            if "gpu" in table.columns and len(rows := table.filter(pl.col("gpu") == position))
        }
        if "poll" not in own or position in theirs:
            continue
        samples = _samples(own, entry, session.header.interval_s)
        yield "samples", position, samples.filter(~paused) if len(samples.filter(~paused)) else samples
        for rows in _instances(own, entry, session.header.interval_s):
            yield "instances", position, rows
        if "process" in own:
            yield "processes", position, own["process"].with_columns(pl.col("in_job").cast(pl.Boolean))
        if "stacks" in own:
            yield "stacks", position, stretches(own["stacks"].filter(~traced), session)
    if (host := session.tables.get("host")) is not None:
        # A client of docker or of a server says nothing about what feeds the GPU.
        yield "host", None, _with_readings(host.select(_MACHINE_COLUMNS) if _only_strangers(session) else host)
    if (marks := session.tables.get("mark")) is not None:
        yield "marks", None, marks


def _disturbed(session: Session) -> tuple[pl.Expr, pl.Expr]:
    """The rows from while the profiler of `run --trace` paused the job, and from while it did anything to it."""
    paused = traced = pl.col("time_s").is_null()
    rows = (
        session.tables["trace"].select("time_s", *TABLES["trace"]).drop_nulls() if "trace" in session.tables else None
    )
    for end_s, starting_s, tracing_s, stopping_s in () if rows is None else rows.head(1).rows():
        began_s, calm_s = end_s - stopping_s - tracing_s, end_s + _ACTIVITY_LAG_S
        traced = pl.col("time_s").is_between(began_s - starting_s, calm_s)
        paused = traced & ~pl.col("time_s").is_between(
            began_s + min(_ACTIVITY_LAG_S, starting_s, tracing_s / 2), began_s + tracing_s
        )
    return paused, traced


def _samples(own: dict[str, pl.DataFrame], entry: GpuEntry, interval_s: float) -> pl.DataFrame:
    limits = {name: pl.lit(value, pl.Float64) for name, value in entry.limits.items() if name in FIELDS}
    polls = own["poll"]
    if "buffer" in own:
        polls = onto_polls.with_buffered(polls, own["buffer"])
    polls = polls.with_columns(**limits)
    if "status" in own:
        polls = onto_polls.with_glimpses(polls, _with_readings(own["status"]), onto_polls.reach_s(interval_s))
    if "profile" in own:
        polls = onto_polls.with_means(polls, _with_readings(own["profile"]), interval_s)
    if "counters" in own:
        polls = onto_polls.with_counters(polls, own["counters"])
    if "xid" in own:
        polls = onto_polls.with_xids(polls, own["xid"])
    return _with_readings(polls)


def _instances(own: dict[str, pl.DataFrame], entry: GpuEntry, interval_s: float) -> Iterator[pl.DataFrame]:
    """At the times of their profiling rows if they have any, else of their memory's."""
    within_s = onto_polls.reach_s(interval_s)
    for instance in entry.instances:
        found = [
            rows.drop("instance")
            for name in ("instance_profile", "instance")
            if name in own and len(rows := own[name].filter(pl.col("instance") == str(instance.id)))
        ]
        if found:
            rows = onto_polls.with_glimpses(found[0], found[1], within_s) if len(found) > 1 else found[0]
            names = {"instance": pl.lit(str(instance.id)), "profile": pl.lit(instance.profile, pl.String)}
            yield _with_readings(rows).with_columns(**names)


def _with_readings(table: pl.DataFrame) -> pl.DataFrame:
    return table.select(column.name for column in table.get_columns() if column.null_count() < len(table))


def _only_strangers(session: Session) -> bool:
    processes = (session.users or session.tables).get("process")
    return processes is not None and processes["in_job"].eq_missing(0).all()


def _gpus_of_others(session: Session) -> list[int]:
    """In the recording of a command that was seen on some GPU, those on which only other processes were."""
    tables = session.users or session.tables
    if session.header.program is None or (processes := tables.get("process")) is None:
        return []
    ours = set(processes.filter(pl.col("in_job") == 1)["gpu"])
    unknown = set(processes.filter(pl.col("in_job").is_null())["gpu"])
    sampled = set(tables["stacks"]["gpu"].unique()) if "stacks" in tables else set()
    is_ours_polled = ours and not ours.isdisjoint(tables["poll"]["gpu"].unique())
    return sorted(set(processes["gpu"]) - ours - unknown - sampled) if is_ours_polled else []


def _notes(session: Session) -> Iterator[Note]:
    header, tables = session.header, session.tables
    yield from notes_on_missing_time(session)
    if theirs := [str(header.gpus[at].index) for at in _gpus_of_others(session)]:
        yield Note("gpus_of_others", f"The report leaves out {gpus_called(theirs)}, which only other processes used.")
    # The recorder may have met a foreign process id before it found that the job's own do match.
    processes = (session.users or tables).get("process")
    is_attributed = processes is not None and (processes["in_job"] == 1).any()
    for code, message in tables["note"].select("code", "message").drop_nulls().rows() if "note" in tables else ():
        if not (is_attributed and code == "attribution_unavailable"):
            yield Note(code, message)
    lacking: dict[str, list[str]] = defaultdict(list)
    for entry in header.gpus:
        expected = ("gpu_util_pct", "mem_util_pct") if entry.instances else ()  # MIG turns them off
        if missed := [name for name in _MISSED_FIELDS if name in entry.unsupported and name not in expected]:
            lacking[listed(missed, most=len(_MISSED_FIELDS))].append(str(entry.index))
    for fields, indices in lacking.items():
        yield Note("unsupported_fields", f"The driver does not report {fields} for GPU {listed(indices)}.")
    if "late" in tables and (late := int(tables["late"]["polls"].sum())):
        due = late + (session.earlier_polls + len(tables["poll"])) // len(header.gpus)
        yield Note(
            "late_polls",
            f"{late:,} of {counted(due, 'poll')} came too late to keep the interval of {duration(header.interval_s)}. "
            "Every reading has its true time.",
        )

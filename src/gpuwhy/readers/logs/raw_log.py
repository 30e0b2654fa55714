"""What a format hands over. Identity, time, joining and cleaning come after, once for every format."""

from dataclasses import dataclass, field

import polars as pl

from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import Gpu

# Columns of `RawLog.samples`, all optional, beside the catalogue fields (which are in the catalogue's units).
IDENTITY = ("gpu_host", "gpu_index", "gpu_uuid", "gpu_bus", "gpu_name")  # text, or Categorical in a large table
TIMES = (
    "time_s",  # Unix time, or seconds from any start
    "local_s",  # wall-clock time without a zone, counted as if it were UTC
    "time_text",  # any date and time as spelled
)
POLL = "poll"  # numbers the polls, where a GPU has several rows in one
MIG = ("instance", "profile")  # set on the rows of a MIG instance
# The rows of a process have `pid`, `process_name`, `process_util_pct` and `process_mem_mib`.
LABEL = "label:"  # the prefix of an owner's label, as in "label:pod"
REASON = "reason:"  # the prefix of a ClockEvent's name, for a column of 0 and 1
MARK = "mark"


@dataclass
class RawLog:
    """One log's rows, in the order of the file. Bad values, repeats and disorder may all still be in it."""

    samples: pl.DataFrame
    # A format that knows its GPUs lists them here and gives `samples` a `gpu` column of positions, not IDENTITY.
    # It may then also fill the side tables, with Telemetry's columns and the same clock as `samples`.
    gpus: tuple[Gpu, ...] = ()
    instances: pl.DataFrame | None = None
    processes: pl.DataFrame | None = None
    owners: pl.DataFrame | None = None
    host: pl.DataFrame | None = None
    marks: pl.DataFrame | None = None
    notes: list[Note] = field(default_factory=list)
    skipped_lines: int = 0
    ignored_columns: list[str] = field(default_factory=list)
    unreadable_cells: dict[str, int] = field(default_factory=dict)  # by field
    start_unix_s: float | None = None  # when `time_s` was 0, if it is not Unix time itself
    interval_s: float | None = None  # for a log without timestamps that states its interval
    month_first: bool = False  # the format always writes 01-02-2026 for January 2
    local_time: bool = False  # `time_s` or `start_unix_s` is wall-clock time counted as if it were UTC
    simulated: bool = False
    format: str | None = None  # if the content tells more than the format's NAME

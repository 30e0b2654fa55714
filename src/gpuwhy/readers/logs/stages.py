"""One log on its way to Telemetry: first as its format hands it over, then with its GPUs and times found."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from gpuwhy.model.result import Note
from gpuwhy.model.stacks import Stack
from gpuwhy.model.telemetry import GPU_TABLES, Gpu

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
TOTAL = "total:"  # the prefix of a rate's field, for a column that counts up instead
MARK = "mark"
# What `time_s` counts from: 1970, the log's own start, or its first poll at an interval that was assumed or given.
Clock = Literal["unix", "relative", "polls"]


@dataclass(eq=False, repr=False)
class RawLog:
    """One log's rows, in the order of the file. Bad values, repeats and disorder may all still be in it."""

    samples: pl.DataFrame = field(default_factory=pl.DataFrame)
    # A format that knows its GPUs lists them here and gives `samples` a `gpu` column of positions, not IDENTITY.
    # It may then also give Telemetry's other tables, by their names, on the same clock as `samples`.
    gpus: tuple[Gpu, ...] = ()
    side_tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    skipped_lines: int = 0
    ignored_columns: list[str] = field(default_factory=list)
    unreadable_cells: Counter[str] = field(default_factory=Counter)  # by field
    start_unix_s: float | None = None  # when `time_s` was 0, if it is not Unix time itself
    interval_s: float | None = None  # for a log without timestamps that states its interval
    month_first: bool = False  # the format always writes 01-02-2026 for January 2
    local_time: bool = False  # `time_s` or `start_unix_s` is wall-clock time counted as if it were UTC
    simulated: bool = False
    goes_on: bool = False  # this is a part of a long log, and not the last
    format: str | None = None  # if the content tells more than the format's NAME
    frames: dict[int, Stack] = field(default_factory=dict)
    exit_status: int | None = None


@dataclass(frozen=True)
class Identity:
    host: str | None = None
    index: str | None = None
    uuid: str | None = None
    bus: str | None = None
    name: str | None = None


@dataclass(eq=False, repr=False)
class TimedLog:
    """Not yet joined with other logs, or cleaned."""

    name: str
    format: str
    gpus: list[Identity]
    tables: dict[str, pl.DataFrame]  # by Telemetry's names, those that have rows
    clock: Clock
    notes: list[Note] = field(default_factory=list)
    interval_s: float | None = None
    simulated: bool = False
    local_time: bool = False
    frames: dict[int, Stack] = field(default_factory=dict)
    exit_status: int | None = None

    def span_s(self) -> tuple[float, float]:
        times_s = next(self.tables[name] for name in GPU_TABLES if name in self.tables)["time_s"].to_numpy()
        return float(times_s.min()), float(times_s.max())

    def shift(self, offset_s: float) -> None:
        self.tables = {name: table.with_columns(pl.col("time_s") + offset_s) for name, table in self.tables.items()}


def with_only_gpus(tables: dict[str, pl.DataFrame], kept: list[int]) -> dict[str, pl.DataFrame]:
    """Without the rows of other GPUs, and with `gpu` as a position among those kept."""
    position = pl.col("gpu").replace_strict(kept, range(len(kept)), default=None, return_dtype=pl.UInt32)
    of_gpus = (name for name in GPU_TABLES if name in tables)
    return tables | {name: tables[name].with_columns(position).drop_nulls("gpu") for name in of_gpus}

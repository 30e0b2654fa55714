"""Telemetry: samples over time, whether recorded, imported or simulated."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from gpuwhy.model.result import Note
from gpuwhy.model.stacks import Stack

SAMPLE_KEYS: dict[str, Any] = {"gpu": pl.UInt32, "time_s": pl.Float64}
INSTANCE_KEYS: dict[str, Any] = {**SAMPLE_KEYS, "instance": pl.String, "profile": pl.String}
PROCESS_COLUMNS: dict[str, Any] = {
    **SAMPLE_KEYS,
    "pid": pl.Int64,
    "name": pl.String,
    "gpu_util_pct": pl.Float64,
    "mem_used_mib": pl.Float64,
    "in_job": pl.Boolean,  # null where no job is known, or its process ids cannot be matched
}
OWNER_KEYS: dict[str, Any] = {**SAMPLE_KEYS, "instance": pl.String}
STACK_COLUMNS: dict[str, Any] = {
    **SAMPLE_KEYS,
    "pid": pl.Int64,
    "rank": pl.Int64,
    "samples": pl.Int64,
    "span_s": pl.Float64,  # up to `time_s`
    "busy_s": pl.Float64,  # of it, with work in the default stream
    "stacks": pl.List(pl.Int64),  # keys of `Telemetry.frames`, for the rest of it
    "empty_s": pl.List(pl.Float32),  # each one's time with the stream empty
    "unsure_s": pl.List(pl.Float32),  # and with the stream unseen
}
# Telemetry's tables, with the columns that each always has.
TABLES: dict[str, dict[str, Any]] = {
    "samples": SAMPLE_KEYS,
    "instances": INSTANCE_KEYS,
    "processes": PROCESS_COLUMNS,
    "owners": OWNER_KEYS,
    "stacks": STACK_COLUMNS,
    "host": {"time_s": pl.Float64},
    "marks": {"time_s": pl.Float64, "name": pl.String},
}
GPU_TABLES = tuple(name for name, columns in TABLES.items() if "gpu" in columns)


@dataclass(frozen=True)
class Gpu:
    """One physical GPU, as far as its log names it."""

    id: str | None = None  # the index that the log gives it
    host: str | None = None
    name: str | None = None
    uuid: str | None = None


@dataclass(frozen=True, eq=False)
class Telemetry:
    """Readings of one or more GPUs. Missing is null, never zero.

    In every table `gpu` is a position in `gpus`, and `time_s` counts from the log's first sample.
    """

    gpus: tuple[Gpu, ...]
    # One row per GPU and poll, sorted by GPU and then by strictly rising time. After the keys come the catalogue
    # fields that have a reading: Int64 for states, Float64 for the rest. Counters stand as logged, resets included.
    samples: pl.DataFrame
    # MIG instances, sorted by GPU, instance and time, with the fields that are the instance's own.
    instances: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=INSTANCE_KEYS))
    processes: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=PROCESS_COLUMNS))
    # One row per poll and workload that held the GPU, with a text column for each label (pod, namespace, hpc_job).
    owners: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=OWNER_KEYS))
    # The recorded job's CPU and I/O: `time_s` and a Float64 column for each reading.
    host: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=TABLES["host"]))
    marks: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=TABLES["marks"]))
    notes: tuple[Note, ...] = ()
    source: str | None = None  # the files or server, for messages
    format: str | None = None
    start_unix_s: float | None = None  # when `time_s` was 0; a log without a time zone is taken as UTC
    interval_s: float | None = None  # the interval assumed or given for a log without timestamps
    simulated: bool = False
    local_time: bool = False  # the log's timestamps had no zone, so `start_unix_s` may be off by one
    # Where the recorded job's Python was: one row per process and stretch of time.
    stacks: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=STACK_COLUMNS))
    frames: Mapping[int, Stack] = field(default_factory=dict, repr=False)
    exit_status: int | None = None  # of the command under `gpuwhy run`, or minus the signal that ended it

    def samples_of(self, gpu: int) -> pl.DataFrame:
        """The rows of the GPU at this position in `gpus`, without copying them."""
        first, end = self._row_bounds[gpu], self._row_bounds[gpu + 1]
        return self.samples.slice(first, end - first)

    @cached_property
    def _row_bounds(self) -> list[int]:
        positions = pl.Series(range(len(self.gpus) + 1), dtype=pl.UInt32)
        return self.samples["gpu"].search_sorted(positions, side="left").to_list()


class Part(NamedTuple):
    """A stretch of a long log, with the whole log's GPUs and clock. Each GPU's samples follow those before."""

    telemetry: Telemetry
    share_read: float  # of the log, with this part

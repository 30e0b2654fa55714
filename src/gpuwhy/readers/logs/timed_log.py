"""One log on its way to Telemetry: it knows its GPUs and times, and is not yet joined with others or cleaned."""

from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from gpuwhy.model.result import Note

# What `time_s` counts from: 1970, the log's own start, or its first poll at an interval that was assumed or given.
Clock = Literal["unix", "relative", "polls"]
GPU_TABLES = ("samples", "instances", "processes", "owners")


@dataclass(frozen=True)
class Identity:
    host: str | None = None
    index: str | None = None
    uuid: str | None = None
    bus: str | None = None
    name: str | None = None


@dataclass
class TimedLog:
    name: str
    format: str
    gpus: list[Identity]
    tables: dict[str, pl.DataFrame]  # by Telemetry's names, those that have rows
    clock: Clock
    notes: list[Note] = field(default_factory=list)
    interval_s: float | None = None
    simulated: bool = False
    local_time: bool = False

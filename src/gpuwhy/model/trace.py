"""Trace: work as it really ran, with starts and streams."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from gpuwhy.model.result import Note

# A transfer is a copy to or from the host or another GPU; a copy stays in device memory.
ROLES = ("compute", "communication", "transfer", "copy", "fill")
ON_THE_GPU = pl.col("role").is_in(["compute", "copy", "fill"])  # as opposed to on a link
# A call is one to CUDA, an annotation a range that the program named, and `profiler` the profiler's own upkeep.
HOST_KINDS = pl.Enum(["call", "operator", "annotation", "python", "profiler"])

EVENT_COLUMNS: dict[str, Any] = {
    "start_ns": pl.Int64,
    "end_ns": pl.Int64,
    "stream": pl.Int64,
    "role": pl.Enum(ROLES),
    "name": pl.Categorical,
    "blocks": pl.Int64,  # thread blocks in a kernel's grid
    "direction": pl.String,  # of a copy or transfer: host_to_device, device_to_host, on_device or between_devices
    "process": pl.Int64,  # of the host call that launched it; null, like the next three, if that is not in the trace
    "thread": pl.Int64,
    "launch_start_ns": pl.Int64,
    "launch_end_ns": pl.Int64,
    "operator": pl.Categorical,
    "owner_id": pl.Int64,  # the same for all kernels of one call of an operator
    # As in a kernel table. An operator's shape is on its main kernel only.
    "op": pl.String,
    "dtype": pl.String,
    "batch": pl.Int64,
    "m": pl.Int64,
    "n": pl.Int64,
    "k": pl.Int64,
    "flops": pl.Float64,
    "bytes": pl.Float64,
    "skipped_share": pl.Float64,
    "layout": pl.String,
    "window": pl.Int64,
    "gradient": pl.String,
}

HOST_COLUMNS: dict[str, Any] = {
    "start_ns": pl.Int64,
    "end_ns": pl.Int64,
    "process": pl.Int64,
    "thread": pl.Int64,
    "name": pl.Categorical,
    "blocks_host": pl.Boolean,  # a call that waits for the GPU
    "kind": HOST_KINDS,
    "is_empty_graph": pl.Boolean,  # the launch of a graph whose kernels the profiler did not record
}


def conformed(rows: pl.DataFrame, schema: dict[str, Any]) -> pl.DataFrame:
    """Exactly the schema's columns, with null in those that `rows` lacks."""
    rows = rows.with_columns(pl.lit(None).alias(name) for name in schema if name not in rows)
    return rows.select(pl.col(name).cast(dtype) for name, dtype in schema.items())


def matching(records: pl.DataFrame, pattern: str) -> pl.Expr:
    """Whether each name matches. Names repeat thousands of times, so each is tested once."""
    distinct = records["name"].unique()
    return pl.col("name").is_in(distinct.filter(distinct.cast(pl.String).str.contains(pattern)).implode())


@dataclass(frozen=True, eq=False)
class TracedGpu:
    """One GPU in one trace file. Times count from `start_unix_ns`, or from an unknown moment if that is None."""

    id: str
    events: pl.DataFrame  # EVENT_COLUMNS: kernels, copies and fills, sorted by start; never empty
    host_events: pl.DataFrame  # HOST_COLUMNS, in no order
    source: str
    start_unix_ns: int | None = None
    name: str | None = None
    catalogue_name: str | None = None
    host: str | None = None
    uuid: str | None = None
    sms: int | None = None
    rank: int | None = None
    has_shapes: bool = False  # the profiler recorded them, at a cost to the host
    is_narrowed: bool = False  # parts are cut out, so its steps are not whole

    @property
    def empty_graphs_ns(self) -> pl.Series:
        """When this GPU's processes launched graphs whose kernels are not in the trace."""
        launches = self.host_events.filter("is_empty_graph")
        return launches.filter(pl.col("process").is_in(self.events["process"].unique().implode()))["start_ns"].sort()

    @property
    def first_ns(self) -> int:
        return int(self.events["start_ns"][0])

    @property
    def last_ns(self) -> int:
        return int(self.events["end_ns"].to_numpy().max())


@dataclass(frozen=True, eq=False)
class Trace:
    gpus: tuple[TracedGpu, ...]  # by rank, host and index
    source: str
    format: str
    notes: tuple[Note, ...] = ()

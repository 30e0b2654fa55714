"""Kernels: a sequence of work to be done."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from gpuwhy.model.result import Note

OPS = ("matmul", "conv", "attention", "elementwise", "softmax", "norm", "copy", "idle", "other")
DTYPES = ("fp64", "fp32", "tf32", "fp16", "bf16")
TIMINGS = ("loop", "burst", "sequence")

KERNEL_COLUMNS: dict[str, Any] = {
    "name": pl.String,
    "repeat": pl.Int64,
    "task": pl.String,
    "after": pl.List(pl.String),  # null: the row before; empty: nothing
    "op": pl.String,
    "dtype": pl.String,
    "batch": pl.Int64,
    "m": pl.Int64,  # a conv gives its implicit matmul, with groups as the batch
    "n": pl.Int64,
    "k": pl.Int64,
    "flops": pl.Float64,
    "bytes": pl.Float64,
    "latency_ms": pl.Float64,
    "timed": pl.String,
    "clock_mhz": pl.Float64,
    "compute_share": pl.Float64,
    "power_w": pl.Float64,
}


@dataclass(frozen=True, eq=False)
class Kernels:
    """A row a kernel, in order, with every column of KERNEL_COLUMNS. What is null comes from the device profile."""

    table: pl.DataFrame
    source: str | None = None
    measured_on: str | None = None  # the GPU that `latency_ms` was taken on, where that is known
    notes: tuple[Note, ...] = ()

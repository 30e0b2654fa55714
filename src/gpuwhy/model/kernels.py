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


@dataclass(frozen=True)
class Fault:
    """What is wrong with one cell. `row` counts from 0."""

    row: int
    column: str
    problem: str

    def describe(self, table: pl.DataFrame, line: int | None = None) -> str:
        name = table["name"][self.row] if "name" in table.columns else None
        labels = ", ".join(filter(None, (f"line {line}" if line else None, repr(name[:60]) if name else None)))
        return f"row {self.row + 1}{f' ({labels})' if labels else ''}, column {self.column}: {self.problem}"


_LARGEST = 1e24  # far above any kernel's flops; products of such values still fit a float
_RANGES = {
    "repeat": (0, 1e15, "a count of 0 or more"),
    **dict.fromkeys(("batch", "m", "n", "k"), (1, 1e12, "a size of 1 or more")),
    **dict.fromkeys(("flops", "bytes"), (0, _LARGEST, "an amount of 0 or more")),
    "latency_ms": (0, 1e12, "a time of 0 or more"),
    "clock_mhz": (50, 10_000, "a clock in MHz, from 50 to 10,000"),
    "compute_share": (0, 1, "a share from 0 to 1"),
    "power_w": (1, 10_000, "a draw in watts, from 1 to 10,000"),
}
_CHOICES = {"op": OPS, "dtype": DTYPES, "timed": TIMINGS}


def first_fault(table: pl.DataFrame) -> Fault | None:
    """The first value out of range, or else the first row that says too little to be costed."""
    rules = [
        (name, ~pl.col(name).is_between(low, high), f"Give {want}.") for name, (low, high, want) in _RANGES.items()
    ]
    rules += [
        (name, ~pl.col(name).is_in(known), f"Use one of: {', '.join(known)}.") for name, known in _CHOICES.items()
    ]
    if found := _first_broken(table, rules):
        value = table[found.column][found.row]
        shown = f"{value:g} is out of range" if isinstance(value, int | float) else f"{value[:60]!r} is unknown"
        return Fault(found.row, found.column, f"{shown}. {found.problem}")
    return _first_broken(table, _rules_of_costing())


def _rules_of_costing() -> list[tuple[str, pl.Expr, str]]:
    untimed = pl.col("latency_ms").is_null()
    without_work = untimed & pl.col("flops").is_null()
    sized = pl.any_horizontal(pl.col("m", "n", "k").is_not_null())
    multiplies = pl.col("op").is_in(("matmul", "conv", "attention")).fill_null(sized)
    advice = "it is empty, which leaves too little to cost the row. Give "
    return [
        ("latency_ms", untimed & (pl.col("op") == "idle"), "an idle row needs its length in milliseconds."),
        *(
            (size, without_work & multiplies & pl.col(size).is_null(), advice + "m, n and k, or flops, or latency_ms.")
            for size in "mnk"
        ),
        ("bytes", without_work & ~multiplies & pl.col("bytes").is_null(), advice + "bytes, or flops, or latency_ms."),
    ]


def _first_broken(table: pl.DataFrame, rules: list[tuple[str, pl.Expr, str]]) -> Fault | None:
    rows = table.select(broken.arg_true().first().alias(str(i)) for i, (_, broken, _) in enumerate(rules)).row(0)
    faults = [
        Fault(row, column, problem) for row, (column, _, problem) in zip(rows, rules, strict=True) if row is not None
    ]
    return min(faults, key=lambda fault: fault.row, default=None)

"""Kernels: a sequence of work to be done."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gpuwhy.model.memory import Memory
from gpuwhy.model.result import Note

# `reduce` makes few values of many: a sum, a maximum, pooling. A row is one operator: what cuBLAS or cuDNN launches
# around its main kernel, such as a convolution's reordering of channels or the sum after a split k, is in its cost.
OPS = ("matmul", "conv", "attention", "elementwise", "softmax", "norm", "copy", "idle", "other", "reduce")
MULTIPLYING_OPS = ("matmul", "conv", "attention")  # those that batch, m, n and k describe
DTYPES = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8")  # of the factors, where a product's result is wider
ELEMENT_BYTES = {"fp64": 8, "fp32": 4, "tf32": 4, "fp16": 2, "bf16": 2, "fp8": 1, "int8": 1}
# A matmul's layout has a letter for each factor of (m x k)(k x n): n if its rows are contiguous, t if its columns are.
# So nn.Linear is `nt` (the default), and its gradients are `nn` and `tn`.
MATMUL_LAYOUTS = ("nt", "nn", "tn", "tt")
# Of the image in a convolution (`nchw` by default), in pooling, and in a batch or group norm. `nhwc` is channels last.
IMAGE_LAYOUTS = ("nchw", "nhwc")
# Of any other row; by default all its operands lie alike and without gaps, so that it loads several elements at once.
# `strided`: one is broadcast, sliced, or has its outer dimensions permuted, so each element's address is worked out.
# `transposed`: one is read across its contiguous dimension, as in `x.T.contiguous()`, `x.sum(0)` or `x.softmax(0)`.
STREAM_LAYOUTS = ("strided", "transposed")
# Attention is `masked` if a tensor or dropout masks its scores. A causal mask is only a `skipped_share`.
LAYOUTS = (*MATMUL_LAYOUTS, *IMAGE_LAYOUTS, *STREAM_LAYOUTS, "masked")
GRADIENTS = ("input", "weight")
TIMINGS = ("loop", "burst", "sequence")

KERNEL_COLUMNS: dict[str, Any] = {
    "name": pl.String,
    "repeat": pl.Int64,
    "task": pl.String,
    "after": pl.List(pl.String),  # null: the row before; empty: nothing
    "op": pl.String,
    "dtype": pl.String,
    # A conv gives its implicit matmul, with groups as the batch.
    # Attention gives sequences x query heads, the queries of each (1 in decoding), the keys, and the head size.
    # Grouped-query heads show in `bytes` alone, which counts keys and values once for each of their own heads.
    # A softmax, norm or reduce may give m and n: it has m sums to make, each of n elements.
    # An elementwise row or a copy may give m: the elements that it writes.
    "batch": pl.Int64,
    "m": pl.Int64,
    "n": pl.Int64,
    "k": pl.Int64,
    "flops": pl.Float64,
    "bytes": pl.Float64,
    "skipped_share": pl.Float64,  # of `flops`, which the kernel leaves undone, as attention does under a causal mask
    "layout": pl.String,
    "window": pl.Int64,  # the positions under a convolution's or a pooling's window: 9 for 3 x 3
    # Marks a row of the backward pass of a conv, attention, norm or pooling. `input` includes one that gives both.
    # A conv's sizes are then those of that gradient's own matmul. Attention's stay, and `flops` is 2.5 times as much.
    "gradient": pl.String,
    # The host's work for each run of the row: the PyTorch operators (views too) and modules that it has called since
    # the row before, with this row's own. Null is a typical eager operator's, and 0 a row in a CUDA graph.
    "host_calls": pl.Float64,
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
    memory: Memory | None = None  # a table or a trace does not tell


class Fault(NamedTuple):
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
    **dict.fromkeys(("batch", "m", "n", "k", "window"), (1, 1e12, "a size of 1 or more")),
    **dict.fromkeys(("flops", "bytes"), (0, _LARGEST, "an amount of 0 or more")),
    "host_calls": (0, 1e9, "a count of 0 or more"),
    "latency_ms": (0, 1e12, "a time of 0 or more"),
    "clock_mhz": (50, 10_000, "a clock in MHz, from 50 to 10,000"),
    **dict.fromkeys(("skipped_share", "compute_share"), (0, 1, "a share from 0 to 1")),
    "power_w": (1, 10_000, "a draw in watts, from 1 to 10,000"),
}
_CHOICES = {"op": OPS, "dtype": DTYPES, "layout": LAYOUTS, "gradient": GRADIENTS, "timed": TIMINGS}


def first_fault(table: pl.DataFrame) -> Fault | None:
    """The first value out of range, or else the first row that says too little to be costed."""
    faults = []
    for name, (low, high, wanted) in _RANGES.items():
        values = table[name].to_numpy()
        if (bad := (values < low) | (values > high)).any():
            faults.append(Fault(int(bad.argmax()), name, f"{values[bad.argmax()]:g} is out of range. Give {wanted}."))
    for name, known in _CHOICES.items():
        for value in set(table[name].unique()) - {None, *known}:
            row = table[name].index_of(value) or 0
            faults.append(Fault(row, name, f"{value[:60]!r} is unknown. Use one of: {', '.join(known)}."))
    return min(faults or _too_little(table), key=lambda fault: fault.row, default=None)


def _too_little(table: pl.DataFrame) -> list[Fault]:
    empty = {name: np.isnan(table[name].to_numpy()) for name in ("latency_ms", "flops", "bytes", "m", "n", "k")}
    op = table["op"].fill_null("")
    sized = ~(empty["m"] & empty["n"] & empty["k"])
    multiplies = op.is_in(MULTIPLYING_OPS).to_numpy() | ((op == "").to_numpy() & sized)
    no_work = empty["latency_ms"] & empty["flops"]
    advice = "it is empty, which leaves too little to cost the row. Give "
    rules = [
        ("latency_ms", empty["latency_ms"] & (op == "idle").to_numpy(), "an idle row needs its length."),
        *(
            (size, no_work & multiplies & empty[size], advice + "m, n and k, or flops, or latency_ms.")
            for size in "mnk"
        ),
        ("latency_ms", no_work & ~multiplies & empty["bytes"], advice + "it, or bytes, or flops."),
    ]
    return [Fault(int(bad.argmax()), column, problem) for column, bad, problem in rules if bad.any()]

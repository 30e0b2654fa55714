"""Collects kernel rows, and finds what each depends on from the memory that it reads and writes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import polars as pl
import torch
from torch import Tensor

from gpuwhy.model.kernels import KERNEL_COLUMNS
from gpuwhy.readers.kernels.layouts import Strided
from gpuwhy.readers.kernels.pytorch.memory.allocations import Allocations

_DTYPES = {torch.float64: "fp64", torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
_NOT_IN_NAMES = re.compile(r"[^\w.]")


@dataclass
class Launch:
    """One row. Unless `columns` has `bytes`, it reads and writes its tensors once each."""

    name: str
    op: str
    reads: Sequence[Tensor]
    writes: Sequence[Tensor]
    columns: dict[str, Any] = field(default_factory=dict)
    workspace_bytes: int = 0
    sums_batch: bool = False  # as for a weight's gradient, whose size is the same at any batch


def strided(tensor: Tensor) -> Strided:
    return Strided(tensor.shape, tensor.stride())


def size_bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.element_size() * strided(tensor).stored_elements for tensor in tensors)


def factor_dtype(factor: Tensor, kind: str) -> str | None:
    """What a product is computed in. `kind` is matmul, conv or rnn, which each have a switch for TF32."""
    if factor.element_size() == 1:
        return "fp8" if factor.is_floating_point() else "int8"
    if (dtype := factor.dtype.to_real()) != torch.float32:
        return _DTYPES.get(dtype)
    return "tf32" if _allows_tf32(kind) else "fp32"


def _allows_tf32(kind: str) -> bool:
    """By default on in cuDNN and off for matmuls."""
    backends: Any = torch.backends
    if hasattr(backends.cudnn, "conv"):
        switches = backends.cuda.matmul if kind == "matmul" else getattr(backends.cudnn, kind)
        return bool(switches.fp32_precision == "tf32")
    return bool((backends.cuda.matmul if kind == "matmul" else backends.cudnn).allow_tf32)


class Rows:
    def __init__(self) -> None:
        self.allocations = Allocations()
        self.scopes = [""]  # the path of the running module comes last
        self.host_calls = 0.0  # since the last row
        self.unknown_operators: Counter[str] = Counter()
        self.has_recurrent_layers = False
        self._rows: list[dict[str, Any]] = []
        self._name_counts: Counter[str] = Counter()

    def add(self, *launches: Launch) -> None:
        """The rows of one operator, which share the host's work for it."""
        launches = tuple(launch for launch in launches if any(tensor.numel() for tensor in launch.writes))
        for launch in launches:
            tensors = (*launch.reads, *launch.writes)
            row = {
                "name": self._unique_name(launch.name),
                "repeat": 1,
                "after": [self._rows[index]["name"] for index in sorted(self._dependencies(launch))],
                "op": launch.op,
                "dtype": next((_DTYPES[tensor.dtype] for tensor in tensors if tensor.dtype in _DTYPES), None),
                "host_calls": self.host_calls / len(launches),
                **launch.columns,
            }
            row["bytes"] = float(row["bytes"] if "bytes" in row else size_bytes(tensors))
            self._rows.append(row | {size: None for size in ("batch", "m", "n", "k") if row.get(size) == 0})
            if launch.workspace_bytes:
                self.allocations.borrow(launch.workspace_bytes, grows=True, dtype=tensors[0].dtype)
        if launches:
            self.host_calls = 0.0

    def delay_last(self, host_calls: float) -> None:
        for row in self._rows[-1:]:
            row["host_calls"] += host_calls

    @contextmanager
    def as_one_call(self) -> Iterator[None]:
        """For the calls that stand in for one operator of CUDA's."""
        before = self.host_calls
        yield
        self.host_calls = before + 1

    def table(self) -> pl.DataFrame:
        return pl.DataFrame({name: [row.get(name) for row in self._rows] for name in KERNEL_COLUMNS}, KERNEL_COLUMNS)

    def _unique_name(self, operator: str) -> str:
        name = _NOT_IN_NAMES.sub("_", f"{self.scopes[-1]}.{operator.strip('_')}".lstrip("."))
        self._name_counts[name] += 1
        return name if self._name_counts[name] == 1 else f"{name}.{self._name_counts[name]}"

    def _dependencies(self, launch: Launch) -> set[int]:
        """A kernel follows the last writer of all it touches, and the readers of what it overwrites."""
        index = len(self._rows)
        read, written = [*map(self.allocations.of, launch.reads)], [*map(self.allocations.of, launch.writes)]
        earlier = {block.writer for block in (*read, *written) if block.writer is not None}
        earlier.update(reader for block in written for reader in block.readers)
        grows = any(block.grows for block in read)
        for block in read:
            block.readers.append(index)
            block.reads.append(self.allocations.moment)
        for block in written:
            block.writer, block.readers = index, []
            block.grows = not launch.sums_batch and (block.grows or (grows and block.part == "activations"))
        return earlier

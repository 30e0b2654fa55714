"""Collects kernel rows, and finds what each depends on from the memory that it reads and writes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl
import torch
from torch import Tensor

from gpuwhy.model.kernels import KERNEL_COLUMNS
from gpuwhy.readers.kernels.flops import Product

_DTYPES = {torch.float64: "fp64", torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
_NOT_IN_NAMES = re.compile(r"[^\w.]")


@dataclass
class Launch:
    """One kernel. Without `moved_bytes` it reads and writes its tensors once each."""

    name: str
    op: str
    reads: Sequence[Tensor]
    writes: Sequence[Tensor]
    product: Product | None = None
    moved_bytes: float | None = None
    tf32: bool = False
    skipped_share: float | None = None


@dataclass
class _Use:
    storage: Any  # held so that its address is not given to another
    writer: int | None = None
    readers: list[int] = field(default_factory=list)


def size_bytes(tensors: Iterable[Tensor]) -> int:
    """A broadcast dimension is read from the cache, so it counts once."""
    total = 0
    for tensor in tensors:
        size = tensor.element_size()
        for length, stride in zip(tensor.shape, tensor.stride(), strict=True):
            size *= length if stride else min(length, 1)
        total += size
    return total


class Rows:
    def __init__(self) -> None:
        self.scopes = [""]  # the path of the running module comes last
        self.unknown_operators: Counter[str] = Counter()
        self.has_recurrent_layers = False
        self._rows: list[dict[str, Any]] = []
        self._name_counts: Counter[str] = Counter()
        self._uses: dict[int, _Use] = {}

    def add(self, launch: Launch) -> None:
        if not any(tensor.numel() for tensor in launch.writes):
            return
        tensors = (*launch.reads, *launch.writes)
        dtype = next((_DTYPES[tensor.dtype] for tensor in tensors if tensor.dtype in _DTYPES), None)
        row = {
            "name": self._unique_name(launch.name),
            "repeat": 1,
            "after": [self._rows[index]["name"] for index in sorted(self._dependencies(launch))],
            "op": launch.op,
            "dtype": "tf32" if launch.tf32 and dtype == "fp32" else dtype,
            "bytes": float(size_bytes(tensors) if launch.moved_bytes is None else launch.moved_bytes),
            "skipped_share": launch.skipped_share,
        }
        self._rows.append(row | launch.product._asdict() if launch.product and launch.product.flops else row)

    def table(self) -> pl.DataFrame:
        return pl.DataFrame({name: [row.get(name) for row in self._rows] for name in KERNEL_COLUMNS}, KERNEL_COLUMNS)

    def _unique_name(self, operator: str) -> str:
        name = _NOT_IN_NAMES.sub("_", f"{self.scopes[-1]}.{operator.strip('_')}".lstrip("."))
        self._name_counts[name] += 1
        return name if self._name_counts[name] == 1 else f"{name}.{self._name_counts[name]}"

    def _dependencies(self, launch: Launch) -> set[int]:
        """A kernel follows the last writer of all it touches, and the readers of what it overwrites."""
        index = len(self._rows)
        read, written = [*map(self._use, launch.reads)], [*map(self._use, launch.writes)]
        earlier = {use.writer for use in (*read, *written) if use.writer is not None}
        earlier.update(reader for use in written for reader in use.readers)
        for use in read:
            use.readers.append(index)
        for use in written:
            use.writer, use.readers = index, []
        return earlier

    def _use(self, tensor: Tensor) -> _Use:
        storage = tensor.untyped_storage()
        return self._uses.setdefault(storage._cdata, _Use(storage))

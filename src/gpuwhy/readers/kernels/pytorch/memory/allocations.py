"""Every block of memory that a run uses: when it is taken, who touches it, and when it is given back."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

Part = Literal["weights", "gradients", "optimizer", "activations", "cache"]
_BLOCK_BYTES = 512  # CUDA's caching allocator rounds every request up to this


@dataclass(eq=False, slots=True)
class Allocation:
    """Times are moments: the number of operators run so far."""

    size_bytes: int
    taken: int
    given_back: int | None = None  # the first moment without it
    part: Part = "activations"
    dtype: torch.dtype | None = None
    grows: bool = False  # with the batch
    is_embedding: bool = False
    values: Literal["unknown", "known", "guessed"] = "unknown"
    reads: list[int] = field(default_factory=list)
    # The rows that a later kernel on this memory has to wait for.
    writer: int | None = None
    readers: list[int] = field(default_factory=list)


class Allocations:
    def __init__(self) -> None:
        self.all: list[Allocation] = []
        self.moment = 0
        self._alive: dict[int, tuple[Allocation, Any]] = {}

    def of(self, tensor: Tensor) -> Allocation:
        """Views share one. It is taken when it is first asked for, and given back when Python frees the storage."""
        storage = tensor.untyped_storage()
        if (found := self._alive.get(address := storage._cdata)) is not None:
            return found[0]
        allocation = Allocation(-(-storage.nbytes() // _BLOCK_BYTES) * _BLOCK_BYTES, self.moment, dtype=tensor.dtype)
        self._alive[address] = allocation, weakref.ref(storage, lambda _: self._give_back(address))
        self.all.append(allocation)
        return allocation

    def borrow(self, size_bytes: int, *, grows: bool, dtype: torch.dtype | None = None) -> None:
        """A workspace, for this moment alone."""
        self.all.append(Allocation(size_bytes, self.moment, self.moment + 1, dtype=dtype, grows=grows))

    def close(self) -> None:
        """What is left lives to the end."""
        self._alive.clear()

    def _give_back(self, address: int) -> None:
        if found := self._alive.pop(address, None):
            found[0].given_back = self.moment + 1


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items if not isinstance(item, int | float) for tensor in tensors_in(item)]
    return []


def named_tensors(value: Any, path: str = "", depth: int = 6) -> Iterator[tuple[str, Tensor]]:
    """As `tensors_in`, with the names that lead to each, and inside objects too."""
    if isinstance(value, Tensor):
        yield path, value
    elif depth and not isinstance(value, str | bytes) and not callable(value):
        named = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for name, item in enumerate(value) if isinstance(value, Sequence) else named.items():
            yield from named_tensors(item, f"{path}.{name}", depth - 1)

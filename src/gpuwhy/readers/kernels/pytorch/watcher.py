"""Sees every ATen operator that a run calls, and turns it into rows."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from gpuwhy.readers.kernels.pytorch import convolutions
from gpuwhy.readers.kernels.pytorch.fake_module import DEVICE
from gpuwhy.readers.kernels.pytorch.launches import formats_needed, launches
from gpuwhy.readers.kernels.pytorch.memory.allocations import tensors_in
from gpuwhy.readers.kernels.pytorch.operators import is_view, kind_of
from gpuwhy.readers.kernels.pytorch.rows import Rows
from gpuwhy.readers.kernels.pytorch.values import Values

_aten: Any = torch.ops.aten
_DEVICE_OF = torch.ops.prim.device.default


class Watcher(TorchDispatchMode):
    def __init__(self, rows: Rows, values: Values, batch: int | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._rows, self._values, self._batch = rows, values, batch

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and guarding against it would import the compiler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        if func is _DEVICE_OF:
            return DEVICE
        if func is not _aten.detach.default:  # autograd calls that only because it is watched
            self._rows.host_calls += 1 + self._has_autograd_node()
        with torch._C.DisableTorchFunction():
            return self._run(func, args, kwargs or {})

    @staticmethod
    def _has_autograd_node() -> bool:
        """Recording one, or running one, takes the host about as long as another call."""
        return torch.is_grad_enabled() or torch._C._current_graph_task_id() >= 0

    def _run(self, operator: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        kind, allocations = kind_of(operator), self._rows.allocations
        if kind and (needed := formats_needed(operator, arguments)):
            copies = {
                at: self._run(_aten.clone.default, (arguments[at],), {"memory_format": needed[at]}) for at in needed
            }
            arguments = tuple(copies.get(at, argument) for at, argument in enumerate(arguments))
        inputs = tensors_in((arguments, options))
        allocations.moment += 1
        result = self._values.run(operator, arguments, options, inputs)
        if is_view(operator):
            return result
        if kind == "conv":
            result = self._in_cudnns_format(result, operator.overloadpacket.__name__, arguments)
        grows = any(allocations.of(tensor).grows for tensor in inputs)
        for tensor in tensors_in(result):
            if (allocation := allocations.of(tensor)).taken == allocations.moment:
                allocation.grows = grows if inputs else tensor.shape[:1] == (self._batch,)
        if kind:
            self._rows.add(*launches(operator, arguments, options, result))
        if kind == "other" and tensors_in(result):
            self._rows.unknown_operators[operator.name()] += 1
        return result

    def _in_cudnns_format(self, result: Any, name: str, arguments: tuple[Any, ...]) -> Any:
        """Which format the CPU's convolution gives depends on the processor."""
        options = {"memory_format": convolutions.result_format(name, arguments)}

        def formatted(tensor: Tensor) -> Any:
            return (
                self._values.run(_aten.empty_like.default, (tensor,), options, [tensor]) if tensor.dim() > 2 else tensor
            )

        return tree_map_only(Tensor, formatted, result)

"""Runs each operator on fake tensors, and on real ones too where they are small and their values are known.

Models decide from positions, masks and lengths what to launch: whether attention is simply causal, for one.
"""

from collections import Counter
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
)
from torch.utils._pytree import tree_map_only

from gpuwhy.readers.kernels.pytorch.fake_module import MOST_KNOWN_ELEMENTS, fake_like
from gpuwhy.readers.kernels.pytorch.memory.allocations import tensors_in
from gpuwhy.readers.kernels.pytorch.operators import is_view, mutated
from gpuwhy.readers.kernels.pytorch.rows import Rows

MOST_ASSUMED_VALUES = 1000  # beyond this, a loop is waiting for a value that will never come
_MOST_EXPERTS = 1024  # a choice among more is not a router's
_MOST_ROUTING_ELEMENTS = 2**24  # a router's choices are often spread out one-hot
_aten: Any = torch.ops.aten
_GROUPED = _aten._grouped_mm.default if hasattr(_aten, "_grouped_mm") else None
_CHOICES = (_aten.topk.default, _aten.max.dim, _aten.argmax.default)
# The value of one operand that settles the result, whatever the other holds.
_SETTLING = dict.fromkeys((_aten.bitwise_or.Tensor, _aten.logical_or.default), True)
_SETTLING |= dict.fromkeys((_aten.bitwise_and.Tensor, _aten.logical_and.default), False)


class Values:
    def __init__(self, mode: FakeTensorMode, rows: Rows) -> None:
        self._mode, self._rows, self._allocation = mode, rows, rows.allocations.of
        self.assumed_in: Counter[str] = Counter()
        self.routes_evenly = False

    def run(self, operator: Any, arguments: tuple[Any, ...], options: dict[str, Any], inputs: list[Tensor]) -> Any:
        if operator is _aten.lift_fresh.default:  # torch.tensor, or from_numpy, whose array is not ours to change
            return self._marked(arguments[0].clone(), "known")
        if is_view(operator) and not any(isinstance(tensor, FakeTensor) for tensor in inputs):
            return operator(*arguments, **options)
        states = {"unknown" if isinstance(tensor, FakeTensor) else self._allocation(tensor).values for tensor in inputs}
        state = "unknown" if "unknown" in states or not _gives_values(operator) else min(states, default="known")
        if operator is _aten.index.Tensor:
            arguments = (arguments[0], [index for mask in arguments[1] for index in self._as_indices(mask)])
        try:
            result = self._on_fakes(operator, arguments, options, inputs)
        except (DataDependentOutputException, DynamicOutputShapeException) as error:
            if state != "unknown":
                self.routes_evenly |= state == "guessed"
                return self._marked(operator(*arguments, **options), state)
            if isinstance(error, DynamicOutputShapeException):
                raise
            return self._assumed(operator, arguments[0])
        most = _MOST_ROUTING_ELEMENTS if state == "guessed" else MOST_KNOWN_ELEMENTS
        if state != "unknown" and all(tensor.numel() <= most for tensor in tensors_in(result)):
            try:
                return self._marked(operator(*arguments, **options), state)
            except (RuntimeError, IndexError):
                pass  # the CPU lacks the operator, or the example's values were never meant to be used
        for tensor in mutated(operator, arguments, options):
            self._allocation(tensor).values = "unknown"
        if operator in _SETTLING:
            return self._settled(result, inputs, _SETTLING[operator])
        return self._routed(result, arguments, options) if operator in _CHOICES else result

    def read(self, tensor: Tensor) -> None:
        """Python is about to take all of its values."""
        state = self._allocation(tensor).values
        if state == "unknown" and not isinstance(tensor, FakeTensor):  # it still holds what it had before
            raise DataDependentOutputException(_aten._local_scalar_dense.default)
        self.routes_evenly |= state == "guessed"

    def _on_fakes(self, operator: Any, arguments: Any, options: dict[str, Any], inputs: list[Tensor]) -> Any:
        fakes = {id(tensor): fake_like(tensor, self._mode) for tensor in inputs if not isinstance(tensor, FakeTensor)}
        if fakes:
            arguments, options = tree_map_only(Tensor, lambda t: fakes.get(id(t), t), (arguments, options))
        with self._mode:
            result = _any_grouped_mm(*arguments, **options) if operator is _GROUPED else operator(*arguments, **options)
        # An operator that works in place returns the tensor that it was given.
        return next((tensor for tensor in inputs if id(tensor) in fakes and fakes[id(tensor)] is result), result)

    def _marked(self, result: Any, state: Any) -> Any:
        for tensor in tensors_in(result):
            self._allocation(tensor).values = state
        return result

    def _as_indices(self, index: Tensor | None) -> list[Tensor | None]:
        """A known mask picks a known number of rows, even of a fake tensor."""
        if index is None or index.dtype != torch.bool or not index.dim() or self._allocation(index).values == "unknown":
            return [index]
        self.read(index)
        return [*index.nonzero(as_tuple=True)]

    def _settled(self, result: Tensor, operands: list[Tensor], value: bool) -> Any:
        """So a loop that runs to a length or to an end token, as `generate` does, stops at the length."""
        known = (test for test in operands if test.dtype == torch.bool and self._allocation(test).values == "known")
        if result.numel() > MOST_KNOWN_ELEMENTS or not any((test == value).all() for test in known):
            return result
        settled = torch.empty_strided(result.shape, result.stride(), dtype=result.dtype, device="cpu")
        return self._marked(settled.fill_(value), "known")

    def _routed(self, result: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """The best of a few scores is taken as a router's choice of experts, which gives each an equal share."""
        scores, chosen = arguments[0], tensors_in(result)[-1]
        is_router = scores.is_floating_point() and scores.dim() > 1 and 0 < scores.shape[-1] <= _MOST_EXPERTS
        if not is_router or chosen.shape[: scores.dim() - 1] != scores.shape[:-1] or "out" in options:
            return result
        if chosen.numel() > MOST_KNOWN_ELEMENTS:
            return result
        turns = torch.arange(chosen.numel(), device="cpu").remainder_(scores.shape[-1]).view(chosen.shape)
        self._marked(turns, "guessed")
        return turns if isinstance(result, Tensor) else (result[0], turns)

    def _assumed(self, operator: Any, tensor: Tensor) -> bool | float:
        """A test or a logged number rarely decides the work. An integer is often a size, so none is guessed."""
        is_test = tensor.dtype == torch.bool or operator is not _aten._local_scalar_dense.default
        self.assumed_in[self._rows.scopes[-1]] += 1
        if not (is_test or tensor.is_floating_point()) or self.assumed_in.total() > MOST_ASSUMED_VALUES:
            raise DataDependentOutputException(operator)
        return False if is_test else 1.0


def _any_grouped_mm(left: Tensor, right: Tensor, *rest: Any, **options: Any) -> Any:
    """Fake tensors take only BF16 here, where CUDA takes FP16 and FP32 too."""
    if left.dtype != right.dtype or left.dtype not in (torch.float16, torch.float32):
        return _aten._grouped_mm(left, right, *rest, **options)
    factors = (
        factor.new_empty_strided(factor.shape, factor.stride(), dtype=torch.bfloat16) for factor in (left, right)
    )
    return _aten._grouped_mm(*factors, *rest[:2], **options | {"out_dtype": None}).to(left.dtype)


@cache
def _gives_values(operator: Any) -> bool:
    """Random numbers would use up the user's seed, and others' operators may do anything."""
    is_random = torch.Tag.nondeterministic_seeded in operator.tags
    return operator.namespace == "aten" and "empty" not in operator.name() and not is_random

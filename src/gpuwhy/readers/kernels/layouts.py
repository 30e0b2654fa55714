"""A row's `layout`, from how its tensors lie in memory. Traces and modules share these."""

from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple


class Strided(NamedTuple):
    """A tensor's sizes, and how many elements apart its neighbours lie along each."""

    shape: Sequence[int]
    strides: Sequence[int]

    @property
    def inward(self) -> list[int]:
        """The dimensions along which its data varies, from the outermost in memory to the innermost."""
        varying = (at for at, size in enumerate(self.shape) if size > 1 and self.strides[at])
        return sorted(varying, key=lambda at: -self.strides[at])

    @property
    def stored_elements(self) -> int:
        """A broadcast dimension is read from the cache, so it counts once."""
        return prod(size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def is_dense(self) -> bool:
        expected = 1
        for at in reversed(self.inward):
            if self.strides[at] != expected:
                return False
            expected *= self.shape[at]
        return expected == prod(self.shape)

    def broadcast_to(self, shape: Sequence[int]) -> "Strided":
        own = [stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True)]
        return Strided(shape, ([0] * len(shape) + own)[len(own) :])


def matmul_layout(left: Strided, right: Strided) -> str:
    """A vector lies either way, so it is given nn.Linear's."""

    def letter(factor: Strided, of_a_vector: str) -> str:
        if len(factor.shape) < 2 or 1 in factor.shape[-2:]:
            return of_a_vector
        return "t" if factor.strides[-2] == 1 != factor.strides[-1] else "n"

    return letter(left, "n") + letter(right, "t")


def image_layout(*tensors: Strided) -> str:
    """cuDNN works with channels last if the image or the weights have them so."""

    def has_channels_last(tensor: Strided) -> bool:
        shape, strides = tensor
        if len(shape) not in (4, 5) or not strides[1] or strides[1] == strides[0]:
            return False
        reach = 0
        for at in (1, *range(len(shape) - 1, 1, -1), 0):
            if strides[at] < reach:
                return False
            reach = strides[at] * shape[at]
        return True

    return "nhwc" if any(map(has_channels_last, tensors)) else "nchw"


def stream_layout(result: Strided, operands: Sequence[Strided]) -> str | None:
    """Of an elementwise kernel or a copy."""
    order, layout = result.inward, None if result.is_dense else "strided"
    for operand in operands:
        if operand == result or not order or not operand.shape:
            continue
        spread = operand.broadcast_to(result.shape)
        if spread.strides[order[-1]] and spread.inward[-1] != order[-1]:
            return "transposed"
        if spread.inward != order or not spread.is_dense:
            layout = "strided"
    return layout


def sums_along(source: Strided, dims: Collection[int]) -> tuple[int, int, str | None]:
    """How many sums there are, the length of each, and the layout. No dimension means all."""
    summed = {at % max(len(source.shape), 1) for at in dims} or set(range(len(source.shape)))
    length = prod(size for at, size in enumerate(source.shape) if at in summed)
    count = prod(size for at, size in enumerate(source.shape) if at not in summed)
    is_across = length > 1 and any(at not in summed for at in source.inward[-1:])
    return count, length, "transposed" if is_across else None

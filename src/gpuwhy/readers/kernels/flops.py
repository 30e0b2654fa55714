"""The matrix products inside PyTorch's operators, from shapes alone. Traces and modules share them."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

Shape = Sequence[int]

# The backward pass of fused attention makes five products, the scores again among them, where the forward makes two.
ATTENTION_BACKWARD_FACTOR = 2.5

# The matmul operators, with the position of the left factor among their inputs. The right one follows it.
LEFT_FACTORS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "_int_mm": 0, "_scaled_mm": 0, "_grouped_mm": 0}
LEFT_FACTORS |= {"addmm": 1, "baddbmm": 1, "addbmm": 1, "addmv": 1, "_addmm_activation": 1}


class Product(NamedTuple):
    """`batch` times (m x k)(k x n)."""

    batch: int
    m: int
    n: int
    k: int
    flops: float


def product(batch: int, m: int, n: int, k: int) -> Product:
    return Product(batch, m, n, k, 2.0 * batch * m * n * k)


def matmul_product(left: Shape, right: Shape) -> Product:
    """Of vectors, matrices or equal batches. One matrix against a batch is split among its members."""
    m = left[-2] if len(left) > 1 else 1
    n = right[-1] if len(right) > 1 else 1
    return product(prod(left[:-2]) if len(right) > 2 else 1, m, n, left[-1])


def conv_product(narrow: Shape, weight: Shape, groups: int) -> Product:
    """A convolution's implicit matmul. `narrow` is its output, or the input of a transposed one."""
    return product(groups, narrow[0] * prod(narrow[2:]), weight[0] // groups, prod(weight[1:]))


def input_gradient(forward: Product) -> Product:
    return product(forward.batch, forward.m, forward.k, forward.n)


def weight_gradient(forward: Product) -> Product:
    return product(forward.batch, forward.k, forward.n, forward.m)


def attention_product(query: Shape, key: Shape, value: Shape, *, backward: bool = False) -> Product:
    """The shape of the scores, with the FLOPs of the whole kernel. Shapes end in (length, head size)."""
    batch, m, n = prod(query[:-2]), query[-2], key[-2]
    flops = 2.0 * batch * m * n * (query[-1] + value[-1])
    return Product(batch, m, n, query[-1], flops * ATTENTION_BACKWARD_FACTOR if backward else flops)

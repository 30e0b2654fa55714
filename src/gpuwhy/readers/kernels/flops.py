"""The matrix products inside PyTorch's operators, from shapes alone. Traces and modules share them."""

from collections.abc import Sequence
from math import ceil, prod
from typing import NamedTuple

Shape = Sequence[int]

# The backward pass of fused attention makes five products, the scores again among them, where the forward makes two.
ATTENTION_BACKWARD_FACTOR = 2.5
_ATTENTION_BLOCK = 128  # queries that a fused kernel takes at once

# The matmul operators, with the position of the left factor among their inputs. The right one follows it.
GROUPED_MATMULS = ("_grouped_mm", "_scaled_grouped_mm", "_scaled_grouped_mm_v2")
LEFT_FACTORS = dict.fromkeys(("mm", "bmm", "mv", "dot", "_int_mm", "_scaled_mm", "_scaled_mm_v2", *GROUPED_MATMULS), 0)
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
    """Of vectors, matrices or equal batches."""
    m = left[-2] if len(left) > 1 else 1
    n = right[-1] if len(right) > 1 else 1
    return product(prod(left[:-2]), m, n, left[-1])


def grouped_product(left: Shape, right: Shape, groups: int) -> Product:
    """One matmul for each expert. A matrix among the factors is split between them, evenly for all that is known."""
    whole = {"m": left[-2], "n": right[-1], "k": left[-1]}
    split = {(2, 3): "m", (3, 2): "n", (2, 2): "k"}.get((len(left), len(right)))
    if split is None:
        return product(groups, **whole)
    used = max(1, round(groups * (1 - (1 - 1 / groups) ** whole[split])))  # a few tokens leave most experts unread
    return Product(used, **whole | {split: ceil(whole[split] / used)}, flops=2.0 * prod(whole.values()))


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


def causally_skipped(queries: int, keys: int) -> float:
    """The share of the scores that a causal kernel never computes. A block on the diagonal is computed whole."""
    starts = range(0, queries, _ATTENTION_BLOCK)
    computed = sum(min(_ATTENTION_BLOCK, queries - start) * min(start + _ATTENTION_BLOCK, keys) for start in starts)
    return 1 - computed / max(queries * keys, 1)

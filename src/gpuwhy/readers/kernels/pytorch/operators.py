"""What kind of work each ATen operator is."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from gpuwhy.readers.kernels.flops import LEFT_FACTORS
from gpuwhy.readers.kernels.pytorch.memory.allocations import tensors_in


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_UNTAGGED_VIEWS = names("_unsafe_view unsafe_split unsafe_chunk unsafe_split_with_sizes")
_FREE = names(
    """empty empty_like empty_strided empty_permuted new_empty new_empty_strided lift_fresh_copy scalar_tensor resize_
    set_ record_stream _local_scalar_dense"""
)
FILLS = names(
    """fill zero zeros zeros_like ones ones_like full full_like new_zeros new_ones new_full arange linspace eye rand
    rand_like randn randn_like randint randint_like uniform normal bernoulli exponential randperm"""
)
GATHERS = names(
    """embedding _embedding_bag _embedding_bag_forward_only index _unsafe_index index_select gather take
    nll_loss_forward nll_loss2d_forward"""
)
SCATTERS = names(
    "index_put _index_put_impl _unsafe_index_put index_add index_copy scatter scatter_add scatter_reduce masked_scatter"
)
# These fill their result, and then write a tensor into a part of it.
PADDINGS = names(
    "constant_pad_nd slice_backward select_backward diagonal_backward embedding_dense_backward _embedding_bag_backward"
)
REDUCTIONS = names(
    """sum nansum mean amax amin aminmax max min argmax argmin all any prod var std var_mean std_mean logsumexp norm
    linalg_vector_norm count_nonzero topk"""
)
_COPIES = names(
    "clone copy _to_copy cat stack repeat roll flip pixel_shuffle pixel_unshuffle channel_shuffle im2col col2im"
)
_ONE_PASS = names(
    """cumsum cumprod tril triu native_dropout glu hardswish hardsigmoid hardtanh leaky_relu elu gelu silu mish
    softplus _prelu_kernel log_sigmoid log_sigmoid_forward masked_fill floor_divide where mse_loss smooth_l1_loss
    huber_loss binary_cross_entropy binary_cross_entropy_with_logits nll_loss nll_loss2d unfold threshold complex polar
    rsub nonzero histc bincount bucketize searchsorted isin repeat_interleave grid_sampler_2d grid_sampler_3d sort"""
)
_ONE_PASS_FAMILIES = ("upsample", "_pad", "_foreach_")


@cache
def is_view(operator: Any) -> bool:
    is_tagged = operator.is_view or torch.Tag.inplace_view in operator.tags
    return bool(is_tagged or operator.overloadpacket.__name__ in _UNTAGGED_VIEWS)


@cache
def kind_of(operator: Any) -> str | None:
    """The `op` of an operator's rows; None if it launches nothing, and "other" if it is not known."""
    name: str = operator.overloadpacket.__name__
    stem = name.removesuffix("_").removesuffix("_backward")
    if is_view(operator) or operator.namespace in ("prim", "profiler"):
        return None
    if operator.namespace != "aten":
        return "other"
    if name in _FREE:
        return None
    if stem in LEFT_FACTORS:
        return "matmul"
    if stem in ("convolution", "_convolution"):
        return "conv"
    if "softmax" in name:
        return "softmax"
    if any(f"{layer}_norm" in name for layer in ("batch", "layer", "group", "rms", "weight")):
        return "norm"
    if stem in _COPIES or name in PADDINGS:
        return "copy"
    if torch.Tag.pointwise in operator.tags:
        return "elementwise"
    if stem in REDUCTIONS or "pool" in name:
        return "reduce"
    is_known = stem in FILLS | GATHERS | SCATTERS | _ONE_PASS or any(family in name for family in _ONE_PASS_FAMILIES)
    return "elementwise" if is_known else "other"


def mutated(operator: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> list[Tensor]:
    places = _written_places(operator)
    return tensors_in([arguments[at] if at < len(arguments) else options.get(name) for at, name in places])


@cache
def _written_places(operator: Any) -> list[tuple[int, str]]:
    declared = enumerate(operator._schema.arguments)
    return [(at, argument.name) for at, argument in declared if argument.alias_info and argument.alias_info.is_write]


def by_name(operator: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    """The arguments that were given. Those left at their defaults may be missing."""
    return dict(zip(_argument_names(operator), arguments, strict=False)) | options


@cache
def _argument_names(operator: Any) -> list[str]:
    return [argument.name for argument in operator._schema.arguments]

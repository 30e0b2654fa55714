"""The kernels that each ATen operator launches on CUDA."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor

from gpuwhy.readers.kernels.flops import LEFT_FACTORS, conv_product, input_gradient, matmul_product, weight_gradient
from gpuwhy.readers.kernels.pytorch.rows import Launch, size_bytes


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FREE = _names(
    """empty empty_like empty_strided empty_permuted new_empty new_empty_strided _unsafe_view unsafe_split unsafe_chunk
    unsafe_split_with_sizes lift_fresh lift_fresh_copy scalar_tensor resize_ set_ record_stream"""
)
_FILLS = _names(
    """fill zero zeros zeros_like ones ones_like full full_like new_zeros new_ones new_full arange linspace eye rand
    rand_like randn randn_like randint randint_like uniform normal bernoulli exponential"""
)
_GATHERS = _names("embedding index _unsafe_index index_select gather take nll_loss_forward nll_loss2d_forward")
_SCATTERS = _names("index_put_ _index_put_impl_ index_add_ index_copy_ scatter_ scatter_add_ scatter_reduce_")
_COPIES = _names("clone copy _to_copy cat stack repeat roll flip constant_pad_nd pixel_shuffle pixel_unshuffle")
_ONE_PASS = _names(
    """sum mean amax amin max min argmax argmin all any prod var std var_mean std_mean cumsum cumprod logsumexp norm
    linalg_vector_norm tril triu native_dropout glu hardswish hardsigmoid hardtanh leaky_relu elu gelu silu mish
    softplus _prelu_kernel log_sigmoid log_sigmoid_forward masked_fill floor_divide where mse_loss smooth_l1_loss
    huber_loss binary_cross_entropy binary_cross_entropy_with_logits nll_loss nll_loss2d embedding_dense index_put
    index_add index_copy scatter scatter_add select slice unfold im2col col2im threshold complex polar rsub"""
)
_ONE_PASS_FAMILIES = ("pool", "upsample", "_pad", "_foreach_")


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


@cache
def kind_of(operator: Any) -> str | None:
    """The `op` of an operator's rows; None if it launches nothing, and "other" if it is not known."""
    name: str = operator.overloadpacket.__name__
    stem = name.removesuffix("_").removesuffix("_backward")
    if operator.is_view or torch.Tag.inplace_view in operator.tags or operator.namespace in ("prim", "profiler"):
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
    if stem in _COPIES:
        return "copy"
    known = stem in _FILLS | _GATHERS | _ONE_PASS or name in _SCATTERS or torch.Tag.pointwise in operator.tags
    return "elementwise" if known or any(family in name for family in _ONE_PASS_FAMILIES) else "other"


def launches(operator: Any, arguments: tuple[Any, ...], options: dict[str, Any], result: Any) -> list[Launch]:
    name: str = operator.overloadpacket.__name__
    kind = kind_of(operator)
    if kind is None:
        return []
    if kind == "conv":
        return _conv_backward(arguments, result) if name.endswith("backward") else _conv(arguments, result)
    reads = [*tensors_in(arguments), *tensors_in({key: value for key, value in options.items() if key != "out"})]
    writes = [*tensors_in(result)] or [*tensors_in(_mutated(operator, arguments))]
    launch = Launch(name, kind, reads, writes)
    stem = name.removesuffix("_")
    if kind == "matmul":
        left, right = arguments[LEFT_FACTORS[stem] : LEFT_FACTORS[stem] + 2]
        launch.product, launch.tf32 = matmul_product(left.shape, right.shape), _allows_tf32("matmul")
    elif stem in _FILLS:
        launch.reads = []
    elif name == "copy_":
        launch.reads = reads[1:]
    elif stem in _GATHERS:  # reads only the rows that it picks
        launch.moved_bytes = size_bytes(reads[1:]) + 2 * size_bytes(writes)
    elif name in _SCATTERS:  # touches only the rows that it is given
        launch.moved_bytes = size_bytes(reads[1:]) + 2 * size_bytes(reads[1:][-1:])
    return [launch]


def _mutated(operator: Any, arguments: tuple[Any, ...]) -> list[Any]:
    declared = zip(operator._schema.arguments, arguments, strict=False)
    return [value for argument, value in declared if argument.alias_info and argument.alias_info.is_write]


def _allows_tf32(operator: str) -> bool:
    """PyTorch's own switches: by default on for convolutions and off for matmuls."""
    backends: Any = torch.backends
    if hasattr(backends.cudnn, "conv"):
        return bool((backends.cudnn.conv if operator == "conv" else backends.cuda.matmul).fp32_precision == "tf32")
    return bool((backends.cudnn if operator == "conv" else backends.cuda.matmul).allow_tf32)


def _is_depthwise(weight: Tensor, groups: int) -> bool:
    """These have a kernel of their own, which adds the bias itself and leaves the tensor cores alone."""
    return groups > 1 and weight.shape[1] == 1


def _conv(arguments: tuple[Any, ...], output: Tensor) -> list[Launch]:
    image, weight, bias, _, _, _, transposed, _, groups = arguments[:9]
    shape = conv_product((image if transposed else output).shape, weight.shape, groups)
    if _is_depthwise(weight, groups):
        return [Launch("conv", "conv", [*tensors_in([image, weight, bias])], [output], shape)]
    shape = input_gradient(shape) if transposed else shape
    conv = Launch("conv", "conv", [image, weight], [output], shape, tf32=_allows_tf32("conv"))
    return [conv] if bias is None else [conv, Launch("add_bias", "elementwise", [output, bias], [output])]


def _conv_backward(arguments: tuple[Any, ...], gradients: tuple[Tensor, ...]) -> list[Launch]:
    upstream, image, weight, _, _, _, _, transposed, _, groups, wanted = arguments
    shape = conv_product((image if transposed else upstream).shape, weight.shape, groups)
    tf32 = _allows_tf32("conv") and not _is_depthwise(weight, groups)
    to_image = shape if transposed else input_gradient(shape)
    parts: tuple[Callable[[Tensor], Launch], ...] = (
        lambda out: Launch("conv_input_grad", "conv", [upstream, weight], [out], to_image, tf32=tf32),
        lambda out: Launch("conv_weight_grad", "conv", [upstream, image], [out], weight_gradient(shape), tf32=tf32),
        lambda out: Launch("conv_bias_grad", "elementwise", [upstream], [out]),
    )
    return [part(gradient) for part, gradient, asked in zip(parts, gradients, wanted, strict=True) if asked]

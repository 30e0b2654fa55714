"""Convolutions as cuDNN runs them."""

from typing import Any

import torch
from torch import Tensor

from gpuwhy.readers.kernels.flops import Product, conv_product, input_gradient, weight_gradient
from gpuwhy.readers.kernels.layouts import image_layout, sums_along
from gpuwhy.readers.kernels.pytorch.memory.allocations import tensors_in
from gpuwhy.readers.kernels.pytorch.rows import Launch, factor_dtype, size_bytes, strided


def result_format(name: str, arguments: tuple[Any, ...]) -> torch.memory_format:
    image, weight = arguments[name.endswith("backward") :][:2]
    if image_layout(strided(image), strided(weight)) == "nchw":
        return torch.contiguous_format
    return torch.channels_last if image.dim() == 4 else torch.channels_last_3d


def formats(name: str, arguments: tuple[Any, ...]) -> dict[int, torch.memory_format]:
    """The image, the weights and any gradient are all brought into the format of the result."""
    return dict.fromkeys(range(2 + name.endswith("backward")), result_format(name, arguments))


def forward(arguments: tuple[Any, ...], output: Tensor) -> list[Launch]:
    image, weight, bias, stride, _, _, transposed, _, groups = arguments[:9]
    shape = conv_product((image if transposed else output).shape, weight.shape, groups)
    conv = Launch("conv", "conv", [image, weight], [output])
    _describe(conv, input_gradient(shape) if transposed else shape, image, weight, stride)
    if bias is None or _has_own_kernel(image, weight, stride, groups):
        conv.reads = tensors_in([image, weight, bias])
        return [conv]
    columns = {"m": output.numel(), "layout": "strided"}
    return [conv, Launch("add_bias", "elementwise", [output, bias], [output], columns)]


def backward(arguments: tuple[Any, ...], gradients: tuple[Tensor, ...]) -> list[Launch]:
    upstream, image, weight, _, stride, _, _, transposed, _, groups, wanted = arguments
    shape = conv_product((image if transposed else upstream).shape, weight.shape, groups)
    parts = {
        "input": (weight, shape if transposed else input_gradient(shape)),
        "weight": (image, weight_gradient(shape)),
    }
    launches = []
    for (gradient, (factor, own_shape)), result, is_wanted in zip(parts.items(), gradients, wanted, strict=False):
        if is_wanted:
            launches.append(
                Launch(f"conv_{gradient}_grad", "conv", [upstream, factor], [result], {"gradient": gradient})
            )
            launches[-1].sums_batch = gradient == "weight"
            _describe(launches[-1], own_shape, image, weight, stride)
    if wanted[2]:
        sums = sums_along(strided(upstream), [0, *range(2, upstream.dim())])
        columns = dict(zip(("m", "n", "layout"), sums, strict=True))
        launches.append(Launch("conv_bias_grad", "reduce", [upstream], [gradients[2]], columns))
    return launches


def _describe(launch: Launch, shape: Product, image: Tensor, weight: Tensor, stride: list[int]) -> None:
    layout, window = image_layout(strided(image), strided(weight)), weight.shape[2:].numel()
    dtype, is_depthwise = factor_dtype(image, "conv"), shape.batch > 1 and weight.shape[1] == 1
    dtype = "fp32" if is_depthwise and dtype == "tf32" else dtype  # these leave the tensor cores alone
    launch.columns |= shape._asdict() | {"dtype": dtype, "layout": layout, "window": window}
    # Tensor cores want channels last, so cuDNN keeps a reordered copy of each operand, but for a plain matmul's.
    if layout == "nchw" and dtype != "fp32" and not is_depthwise and window * max(stride) > 1:
        launch.workspace_bytes = size_bytes([*launch.reads, *launch.writes])


def _has_own_kernel(image: Tensor, weight: Tensor, stride: list[int], groups: int) -> bool:
    """PyTorch's own depthwise kernel adds the bias too. cuDNN takes channels last, and small FP16 windows."""
    if groups == 1 or weight.shape[1] > 1 or image_layout(strided(image), strided(weight)) == "nhwc":
        return False
    return not (image.dtype == torch.float16 and max(stride) == 1 and weight.shape[2:] in ((1, 1), (3, 3), (5, 5)))

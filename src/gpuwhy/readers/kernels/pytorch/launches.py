"""The rows that each ATen operator makes on CUDA, and the copies that it first needs of its operands."""

from math import prod
from typing import Any

import torch
from torch import Tensor

from gpuwhy.readers.kernels.flops import GROUPED_MATMULS, LEFT_FACTORS, grouped_product, matmul_product
from gpuwhy.readers.kernels.layouts import image_layout, matmul_layout, stream_layout, sums_along
from gpuwhy.readers.kernels.pytorch import convolutions
from gpuwhy.readers.kernels.pytorch.allocations import tensors_in
from gpuwhy.readers.kernels.pytorch.operators import FILLS, GATHERS, PADDINGS, SCATTERS, by_name, kind_of, mutated
from gpuwhy.readers.kernels.pytorch.rows import Launch, factor_dtype, size_bytes, strided

# The operands that an operator copies unless they are contiguous.
_CONTIGUOUS: dict[str, tuple[int, ...]] = {"embedding": (1,), "embedding_dense_backward": (0, 1)}
_CONTIGUOUS |= dict.fromkeys(("native_layer_norm", "_softmax", "_log_softmax", "_safe_softmax"), (0,))
_CONTIGUOUS |= dict.fromkeys(
    ("native_layer_norm_backward", "_softmax_backward_data", "_log_softmax_backward_data"), (0, 1)
)


def formats_needed(operator: Any, arguments: tuple[Any, ...]) -> dict[int, torch.memory_format]:
    """By position, the operands that CUDA's kernel cannot take as they lie, and how it wants them."""
    name = operator.overloadpacket.__name__
    if kind_of(operator) == "conv":
        wanted = convolutions.formats(name, arguments)
    elif name in ("mm", "bmm", "addmm", "baddbmm"):
        factors = (LEFT_FACTORS[name], LEFT_FACTORS[name] + 1)
        wanted = {at: torch.contiguous_format for at in factors if not _suits_cublas(arguments[at])}
    else:
        wanted = dict.fromkeys(_CONTIGUOUS.get(name, ()), torch.contiguous_format)
    return {at: form for at, form in wanted.items() if not arguments[at].is_contiguous(memory_format=form)}


def _suits_cublas(factor: Tensor) -> bool:
    (rows, columns), (down, across) = factor.shape[-2:], factor.stride()[-2:]
    return (across == 1 and (down >= columns or rows == 1)) or (down == 1 and (across >= rows or columns == 1))


def launches(operator: Any, arguments: tuple[Any, ...], options: dict[str, Any], result: Any) -> list[Launch]:
    name: str = operator.overloadpacket.__name__
    kind, stem = kind_of(operator) or "other", name.removesuffix("_")
    if kind == "conv":
        return (convolutions.backward if name.endswith("backward") else convolutions.forward)(arguments, result)
    reads = tensors_in([arguments, {key: value for key, value in options.items() if key != "out"}])
    launch = Launch(name, kind, reads, tensors_in(result) or mutated(operator, arguments, options))
    if not (launch.writes and reads) or stem in FILLS:
        return [Launch(name, kind, [], launch.writes)]
    if kind == "matmul":
        launch.columns = _matmul(stem, arguments, launch)
    elif "pool" in name:
        return _pooling(launch, by_name(operator, arguments, options))
    elif kind in ("reduce", "softmax", "norm"):
        launch.columns = _sums(launch, by_name(operator, arguments, options))
    elif stem in GATHERS:  # reads only the rows that it picks
        launch.columns = {"bytes": size_bytes(reads[1:]) + 2 * size_bytes(launch.writes)}
    elif stem in SCATTERS or name in PADDINGS or name.startswith("nll_loss"):
        return _in_part(launch)
    elif name in ("copy_", "clone", "_to_copy") or torch.Tag.pointwise in operator.tags:
        launch.reads = reads[1:] if name == "copy_" else reads
        launch.columns = {"layout": _stream_layout(launch)}
    elif name == "cat":
        launch.columns = {"layout": None if all(strided(part).is_dense for part in reads) else "strided"}
    elif name == "roll":  # a pass for each dimension
        return [launch] * max(len(by_name(operator, arguments, options).get("dims", ())), 1)
    return [launch]


def _stream_layout(launch: Launch) -> str | None:
    """Operands of different types take the kernel that works out each address, as strided ones do."""
    layout = stream_layout(strided(launch.writes[0]), [*map(strided, launch.reads)])
    floats = {tensor.dtype for tensor in launch.reads if tensor.is_floating_point() and tensor.dim()}
    return layout or ("strided" if len(floats) > 1 else None)


def _matmul(name: str, arguments: tuple[Any, ...], launch: Launch) -> dict[str, Any]:
    left, right = arguments[LEFT_FACTORS[name] : LEFT_FACTORS[name] + 2]
    columns = {"dtype": factor_dtype(left, "matmul"), "layout": matmul_layout(strided(left), strided(right))}
    if name not in GROUPED_MATMULS:
        return columns | matmul_product(left.shape, right.shape)._asdict()
    of_experts = next(tensor for tensor in (right, left, *launch.writes) if tensor.dim() == 3)
    shape = grouped_product(left.shape, right.shape, len(of_experts))
    unread_bytes = size_bytes([of_experts]) * (1 - shape.batch / len(of_experts))
    return columns | shape._asdict() | {"bytes": size_bytes([*launch.reads, *launch.writes]) - unread_bytes}


def _sums(launch: Launch, given: dict[str, Any]) -> dict[str, Any]:
    """How many sums a reduction, softmax or norm makes, and of how many elements each."""
    source = strided(given.get("input", launch.reads[0]))
    columns: dict[str, Any] = {"gradient": "input" if launch.op == "norm" and "backward" in launch.name else None}
    if given.get("half_to_float"):
        columns["dtype"] = "fp32"
    if "batch_norm" in launch.name:
        channels = source.shape[1]
        is_training = given.get("training", given.get("train"))
        sums = {"m": channels, "n": prod(source.shape) // max(channels, 1)} if is_training else {}
        return columns | sums | {"layout": image_layout(source)}
    if "group_norm" in launch.name:
        groups = given["N"] * given["group"]
        return columns | {"m": groups, "n": prod(source.shape) // max(groups, 1), "layout": "nchw"}
    dims = range(-len(given["normalized_shape"]), 0) if "normalized_shape" in given else given.get("dim")
    count, length, layout = sums_along(source, [dims] if isinstance(dims, int) else dims or ())
    return columns | {"m": count, "n": length, "layout": layout}


def _pooling(launch: Launch, given: dict[str, Any]) -> list[Launch]:
    image, is_backward = given["self"], "backward" in launch.name
    pooled = launch.reads[0] if is_backward else launch.writes[0]
    sides = given.get("kernel_size") or [-(-image.numel() // max(pooled.numel(), 1)), 1]
    window = prod(sides) if len(sides) > 1 else sides[0] ** (3 if "3d" in launch.name else 2)
    launch.columns = {"layout": image_layout(strided(image)), "window": max(window, 1)}
    if not is_backward:
        return [launch]
    launch.reads = [tensor for tensor in launch.reads if tensor is not image]  # it is there for its shape
    launch.columns["gradient"] = "input"
    return [Launch("fill", "elementwise", [], launch.writes), launch] if "max" in launch.name else [launch]


def _in_part(launch: Launch) -> list[Launch]:
    """Operators that write only a part of their result, having filled or copied the whole unless they work in place."""
    name, reads, result = launch.name, launch.reads, launch.writes
    if name.startswith("nll_loss"):
        launch.columns = {"bytes": 2 * size_bytes(reads[2:])}
    elif name in PADDINGS:
        launch.columns = {"bytes": 2 * size_bytes(reads), "layout": None if "embedding" in name else "strided"}
    else:
        launch.columns = {"bytes": size_bytes(reads[1:]) + 2 * size_bytes(reads[1:][-1:])}
        return [launch] if name.endswith("_") else [Launch("clone", "copy", reads[:1], result), launch]
    return [Launch("fill", "elementwise", [], result), launch]

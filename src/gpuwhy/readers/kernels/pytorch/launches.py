"""The rows that each ATen operator makes on CUDA, and the copies that it first needs of its operands."""

from dataclasses import replace
from math import prod
from typing import Any

import torch
from torch import Tensor

from gpuwhy.readers.kernels.flops import GROUPED_MATMULS, LEFT_FACTORS, grouped_product, matmul_product
from gpuwhy.readers.kernels.layouts import image_layout, matmul_layout, stream_layout, sums_along
from gpuwhy.readers.kernels.pytorch import convolutions
from gpuwhy.readers.kernels.pytorch.autocast import HALF
from gpuwhy.readers.kernels.pytorch.memory.allocations import tensors_in
from gpuwhy.readers.kernels.pytorch.operators import FILLS, GATHERS, PADDINGS, SCATTERS, by_name, kind_of, mutated
from gpuwhy.readers.kernels.pytorch.rows import Launch, factor_dtype, size_bytes, strided

# The operands that an operator copies unless they are contiguous.
_CONTIGUOUS: dict[str, tuple[int, ...]] = {"embedding": (1,), "embedding_dense_backward": (0, 1)}
_CONTIGUOUS |= dict.fromkeys(("native_layer_norm", "_softmax", "_log_softmax", "_safe_softmax", "roll"), (0,))
_CONTIGUOUS |= dict.fromkeys(
    ("native_layer_norm_backward", "_softmax_backward_data", "_log_softmax_backward_data"), (0, 1)
)
# These work out the address of each element that they read.
_ADDRESSED = ("upsample", "_pad", "roll", "flip", "repeat", "shuffle", "im2col", "col2im", "tri", "glu", "grid_sampler")
_WHOLE_ROWS = ("embedding", "index_select")
_LONGEST_SORT_IN_PLACE = 4096  # one block of threads sorts up to this many
_HOST_CALLS_AN_EXPERT = 4  # its matmul, and a view of each operand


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
    given = by_name(operator, arguments, options)
    if not (launch.writes and reads) or stem in FILLS:
        return [Launch(name, kind, [], launch.writes)]
    if kind == "matmul":
        return (_grouped if stem in GROUPED_MATMULS else _matmul)(launch, arguments, given)
    if "pool" in name:
        return _pooling(launch, given)
    if kind in ("reduce", "softmax", "norm"):
        launch.columns = _sums(launch, given)
        return _in_several_passes(launch) if name in ("_safe_softmax", "logsumexp") else [launch]
    if stem in GATHERS:
        return [_gather(launch, given)]
    if name == "constant_pad_nd" and max(given["pad"], default=0) <= 0:  # it only crops, if that
        return [_streaming(Launch("clone", "copy", reads, launch.writes))]
    if stem in SCATTERS or name in PADDINGS or name.startswith("nll_loss"):
        return _in_part(launch)
    return [launch] if kind == "other" else _streams(launch, given, torch.Tag.pointwise in operator.tags)


def _streams(launch: Launch, given: dict[str, Any], is_pointwise: bool) -> list[Launch]:
    name, reads, result = launch.name, launch.reads, launch.writes
    if name == "masked_fill":  # copies, and fills the copy in place
        steps = Launch("clone", "copy", reads[:1], result), replace(launch, reads=[*result, *reads[1:]])
        return [*map(_streaming, steps)]
    if name == "pow" and isinstance(given["exponent"], int | float) and given["exponent"] == 1:
        return [_streaming(Launch("clone", "copy", reads, result))]  # in the gradient of every square
    if is_pointwise or name in ("copy_", "clone", "_to_copy"):
        return [_streaming(replace(launch, reads=reads[1:]) if name == "copy_" else launch)]
    if name in ("cat", "stack"):
        is_strided = not all(strided(part).is_dense for part in reads if part.numel())
    else:
        is_strided = any(family in name for family in _ADDRESSED)
    launch.columns = _stream_columns(result[0], "strided" if is_strided else None)
    if name == "roll":  # a pass for each dimension
        return [launch] * max(len(given.get("dims", ())), 1)
    if name == "sort" and reads[0].dim() and reads[0].shape[given.get("dim", -1)] > _LONGEST_SORT_IN_PLACE:
        return [launch] * reads[0].element_size()  # a radix sort takes a byte at a time
    return [launch]


def _streaming(launch: Launch) -> Launch:
    """Operands of different types take the kernel that works out each address, as strided ones do."""
    result = launch.writes[0]
    layout = stream_layout(strided(result), [*map(strided, launch.reads)])
    types = {tensor.dtype for tensor in launch.reads if tensor.is_floating_point() and tensor.dim()}
    if launch.op == "copy" and not (types == {torch.float32} and result.dtype in HALF):  # those have their own kernel
        types = {launch.reads[0].dtype, result.dtype}
    return replace(launch, columns=_stream_columns(result, layout or ("strided" if len(types) > 1 else None)))


def _stream_columns(written: Tensor, layout: str | None) -> dict[str, Any]:
    return {"m": written.numel(), "layout": layout}


def _gather(launch: Launch, given: dict[str, Any]) -> Launch:
    """Reads only the rows that it picks."""
    picked = launch.writes[0]
    if "embedding_bag" in launch.name:
        picked_bytes = given["indices"].numel() * size_bytes([picked]) / max(len(picked), 1)
    else:
        picked_bytes = size_bytes([picked])
    columns = _stream_columns(picked, None if launch.name in _WHOLE_ROWS or "bag" in launch.name else "strided")
    return replace(launch, columns=columns | {"bytes": size_bytes([*launch.reads[1:], picked]) + picked_bytes})


def _in_several_passes(launch: Launch) -> list[Launch]:
    """Operators that PyTorch writes as several others. Their temporaries are as large as the input."""
    source, result = launch.reads[:1], launch.writes
    count, whole_bytes = source[0].numel(), size_bytes(source)

    def step(name: str, op: str, moved_bytes: int, layout: str | None = None) -> Launch:
        columns = launch.columns if op != "elementwise" else _stream_columns(source[0], layout)
        return Launch(name, op, source, result, columns | {"bytes": moved_bytes})

    if launch.name == "logsumexp":
        steps = [step("amax", "reduce", whole_bytes), step("sub", "elementwise", 2 * whole_bytes, "strided")]
        steps += [step("exp", "elementwise", 2 * whole_bytes), step("sum", "reduce", whole_bytes)]
    else:  # a softmax that gives zeros where a whole row is masked
        steps = [step("softmax", "softmax", 2 * whole_bytes), step("isneginf", "elementwise", whole_bytes + count)]
        steps += [step("all", "reduce", count), step("where", "elementwise", 2 * whole_bytes, "strided")]
    steps[-1].workspace_bytes = whole_bytes + count * (launch.name != "logsumexp")
    return steps


def _matmul(launch: Launch, arguments: tuple[Any, ...], given: dict[str, Any]) -> list[Launch]:
    name = launch.name.removesuffix("_")
    left, right = arguments[LEFT_FACTORS[name] :][:2]
    launch.columns = _factors(left, right) | matmul_product(left.shape, right.shape)._asdict()
    launch.columns["flops"] *= 4 if left.is_complex() else 1  # each product is four real ones
    launch.sums_batch = name == "mm" and launch.columns["layout"] == "tn"
    if launch.name not in ("addmm", "baddbmm") or not given.get("beta", 1):
        return [launch]
    if name == "addmm" and arguments[0].shape in (right.shape[-1:], (1, right.shape[-1])):
        return [launch]  # cuBLAS adds a bias as it writes
    launch.reads = [*launch.writes, left, right]
    return [_streaming(Launch("copy", "copy", arguments[:1], launch.writes)), launch]


def _grouped(launch: Launch, arguments: tuple[Any, ...], _: dict[str, Any]) -> list[Launch]:
    left, right = arguments[:2]
    of_experts = next(tensor for tensor in (right, left, *launch.writes) if tensor.dim() == 3)
    shape = grouped_product(left.shape, right.shape, len(of_experts))
    unread_bytes = size_bytes([of_experts]) * (1 - shape.batch / len(of_experts))
    moved_bytes = size_bytes([*launch.reads, *launch.writes]) - unread_bytes
    launch.columns = _factors(left, right) | shape._asdict() | {"bytes": moved_bytes}
    launch.sums_batch = left.dim() == right.dim() == 2
    if left.dtype not in (torch.float16, torch.float32):
        return [launch]
    # CUDA has no grouped kernel for these, and loops over the experts.
    launch.columns |= {"batch": 1, "flops": shape.flops / shape.batch, "bytes": moved_bytes / shape.batch}
    launch.columns["host_calls"] = _HOST_CALLS_AN_EXPERT
    return [launch] * shape.batch


def _factors(left: Tensor, right: Tensor) -> dict[str, Any]:
    return {"dtype": factor_dtype(left, "matmul"), "layout": matmul_layout(strided(left), strided(right))}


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
    launch.columns = {"layout": image_layout(strided(image)), "window": max(window, 1), "m": pooled.numel()}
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
        launch.columns = _stream_columns(reads[0], None if "embedding" in name else "strided")
        launch.columns["bytes"], launch.sums_batch = 2 * size_bytes(reads), "embedding" in name
        if "bag" in name:  # a bag's gradient is added to the row of each of its ids
            launch.columns["bytes"] = 2 * reads[1].numel() * size_bytes(result) / len(result[0])
    else:
        launch.columns = {"bytes": size_bytes(reads[1:]) + 2 * size_bytes(reads[1:][-1:])}
        return [launch] if name.endswith("_") else [Launch("clone", "copy", reads[:1], result), launch]
    return [Launch("fill", "elementwise", [], result), launch]

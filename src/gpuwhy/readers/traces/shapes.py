"""The work of each kernel, from the input shapes that the profiler recorded for its operator."""

import re
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from gpuwhy.model.kernels import MULTIPLYING_OPS
from gpuwhy.readers.kernels.flops import (
    LEFT_FACTORS,
    Product,
    attention_product,
    causally_skipped,
    conv_product,
    input_gradient,
    matmul_product,
    weight_gradient,
)
from gpuwhy.readers.kernels.layouts import Strided, image_layout, matmul_layout, stream_layout

# The JSON of `Input Dims`, `Input type`, `Concrete Inputs` and `Input Strides`.
RecordedInputs = tuple[bytes, bytes, bytes, bytes]

# Their shapes describe every kernel launched inside them, however deep.
MULTI_KERNEL_OPERATORS = (
    r"^aten::(convolution|convolution_backward|_scaled_dot_product_(flash|efficient|cudnn)_attention(_backward)?)$"
)

_FLOATS = {"double": "fp64", "float": "fp32", "c10::Half": "fp16", "c10::BFloat16": "bf16"}
_ELEMENT_BYTES = {"double": 8, "float": 4, "c10::Half": 2, "c10::BFloat16": 2, "long int": 8, "long": 8, "int": 4}
_ELEMENT_BYTES |= {"short int": 2, "bool": 1, "unsigned char": 1, "signed char": 1}
_EIGHT_BIT = (
    r"c10::Float8_|signed char"  # the factors of `_scaled_mm` and `_int_mm`, whose float inputs are only scales
)
_LONGEST_SEQUENCE = 10**8
_POINTWISE = re.compile(
    r"(add|sub|rsub|mul|div|neg|abs|pow|sqrt|rsqrt|exp|log|sin|cos|reciprocal|relu|gelu|silu|sigmoid|tanh|threshold"
    r"|leaky_relu|elu|hardtanh|hardswish|hardsigmoid|clamp|clamp_min|clamp_max|addcmul|addcdiv|lerp|where|masked_fill"
    r"|maximum|minimum|native_dropout)(_|_backward)?"
)
_NORMALIZING = re.compile(r"softmax|(layer|batch|group|rms)_norm")
_WORK_COLUMNS: dict[str, Any] = {
    "op": pl.String,
    "dtype": pl.String,
    **dict.fromkeys(("batch", "m", "n", "k"), pl.Int64),
    "flops": pl.Float64,
    "bytes": pl.Float64,
    "skipped_share": pl.Float64,
    "layout": pl.String,
    "window": pl.Int64,
    "gradient": pl.String,
}
# The place of `dropout_p` and `is_causal` among the inputs of each fused attention, forward and backward.
_MASKING_PLACES = {"flash": ((3, 4), (10, 11)), "efficient": ((5, 6), (9, 11)), "cudnn": ((5, 6), (13, 14))}


class _Call(NamedTuple):
    """One operator's inputs. What is no tensor has the shape []."""

    name: str
    dims: list[Any]
    types: list[str]
    values: list[str]
    strides: list[Any]

    def tensors(self, *positions: int) -> list[Strided]:
        """None from a profiler that records no strides."""
        return [Strided(self.dims[at], self.strides[at]) for at in positions] if self.strides else []

    def image(self, *positions: int) -> dict[str, Any]:
        return {"layout": image_layout(*self.tensors(*positions)) if self.strides else None}

    def is_set(self, position: int) -> bool:
        return position < len(self.values) and self.values[position] not in ("", "False", "0.", "0")

    def value(self, position: int) -> Any:
        return msgspec.json.decode(self.values[position].lower())

    def size_bytes(self, position: int) -> int:
        size = _ELEMENT_BYTES.get(self.types[position], 0)
        return int(prod(self.dims[position]) * size) if size else 0

    def work(self, op: str, moved_bytes: float, product: Product | None = None) -> dict[str, Any]:
        dtype = next((_FLOATS[name] for name in self.types if name in _FLOATS), None)
        return {"op": op, "dtype": dtype, "bytes": moved_bytes or None, **(product._asdict() if product else {})}

    def product_work(self, op: str, product: Product, *shapes: Sequence[int]) -> dict[str, Any]:
        element_bytes = next((_ELEMENT_BYTES[name] for name in self.types if name in _ELEMENT_BYTES), 0)
        return self.work(op, element_bytes * sum(map(prod, shapes)), product)


@lru_cache(maxsize=4096)
def is_costed(operator: str) -> bool:
    """Whether its shapes are worth keeping. Most operators in a trace are views and wrappers."""
    name = operator.removeprefix("aten::")
    is_named = name.removesuffix("_") in (*LEFT_FACTORS, "copy", "fill", "sum", "mean")
    is_matched = re.match(MULTI_KERNEL_OPERATORS, operator) or _POINTWISE.fullmatch(name) or _NORMALIZING.search(name)
    return name != operator and bool(is_named or is_matched)


def with_shapes(work: pl.DataFrame, inputs: Sequence[RecordedInputs]) -> pl.DataFrame:
    """Puts each operator's work on its main kernel. Its helper kernels keep only what their names say."""
    candidates = work.with_row_index("row").filter(pl.col("role") == "compute", pl.col("inputs").is_not_null())
    rows = [
        {"owner": owner, "inputs": position, "part": part, "parts": len(parts), **columns}
        for owner, position in candidates.select("owner", "inputs").unique().iter_rows()
        for parts in [_work_of(owner, inputs[position])]
        for part, columns in enumerate(parts)
    ]
    keys: dict[str, Any] = {"owner": pl.Categorical, "inputs": pl.Int64, "part": pl.Int64, "parts": pl.Int64}
    shapes = pl.DataFrame(rows, {**keys, **_WORK_COLUMNS}, strict=False)
    counts = shapes.select("owner", "inputs", "parts", wanted_op="op").unique()
    main = _main_kernels(candidates.join(counts, on=["owner", "inputs"]))
    shaped = main.join(shapes, on=["owner", "inputs", "part"]).select("row", *_WORK_COLUMNS)
    joined = work.with_row_index("row").join(shaped, on="row", how="left", suffix="_shaped", maintain_order="left")
    # Only a kernel's name tells whether FP32 tensors were multiplied as TF32.
    dtype = pl.when(pl.col("dtype") == "tf32").then("dtype").otherwise(pl.coalesce("dtype_shaped", "dtype"))
    return joined.with_columns(
        op=pl.coalesce("op_shaped", "op"), dtype=dtype, bytes=pl.coalesce("bytes_shaped", "bytes")
    )


def _main_kernels(kernels: pl.DataFrame) -> pl.DataFrame:
    """The longest kernels of the right kind, one for each part of the operator's work, in the order that they ran."""
    likely = pl.col("op").is_in(MULTIPLYING_OPS) | (pl.col("op") == pl.col("wanted_op"))
    is_helper = pl.col("wanted_op").is_in(MULTIPLYING_OPS) & pl.col("op").is_in(["elementwise", "copy"])
    ranked = kernels.filter(~is_helper).sort(likely, pl.col("end_ns") - pl.col("start_ns"), "row", descending=True)
    chosen = ranked.filter(pl.int_range(pl.len()).over("owner_id") < pl.col("parts")).sort("row")
    return chosen.select("row", "owner", "inputs", part=pl.int_range(pl.len()).over("owner_id"))


def _work_of(operator: str, recorded: RecordedInputs) -> list[dict[str, Any]]:
    try:
        call = _Call(operator.removeprefix("aten::"), *(msgspec.json.decode(text or b"[]") for text in recorded))
        parts = _products(call) or _passes(call)
    except (msgspec.DecodeError, LookupError, TypeError, ValueError, ArithmeticError, AttributeError):
        return []  # older profilers recorded less; such a kernel is scaled instead of costed
    return [part for part in parts if 0 < part.get("flops", 1) < 2**63]


def _products(call: _Call) -> list[dict[str, Any]]:
    if call.name.removesuffix("_") in LEFT_FACTORS:
        at = LEFT_FACTORS[call.name.removesuffix("_")]
        left, right = call.dims[at:][:2]
        shape, layout = matmul_product(left, right), matmul_layout(*call.tensors(at, at + 1)) if call.strides else None
        if re.match(_EIGHT_BIT, call.types[0]):
            is_int = call.types[0] == "signed char"
            moved_bytes = prod(left) + prod(right) + shape.batch * shape.m * shape.n * (4 if is_int else 2)
            return [call.work("matmul", moved_bytes, shape) | {"dtype": "int8" if is_int else "fp8"}]
        return [call.product_work("matmul", shape, left, right, (shape.batch, shape.m, shape.n)) | {"layout": layout}]
    if call.name == "convolution":
        return [_conv(call)]
    if call.name == "convolution_backward":
        upstream, image, weight = call.dims[:3]
        transposed, groups, wanted = call.value(7), call.value(9), call.value(10)
        shape = conv_product(image if transposed else upstream, weight, groups)
        gradients = {"input": shape if transposed else input_gradient(shape), "weight": weight_gradient(shape)}
        kind = call.image(1, 2) | {"window": prod(weight[2:])}
        return [
            call.product_work("conv", gradient, upstream, image, weight) | kind | {"gradient": name}
            for (name, gradient), is_wanted in zip(gradients.items(), wanted, strict=False)
            if is_wanted
        ]
    if call.name.startswith("_scaled_dot_product_") and not call.name.endswith("math"):
        return [_attention(call)]
    return []


def _attention(call: _Call) -> dict[str, Any]:
    backward = call.name.endswith("backward")
    query, key, value = call.dims[int(backward) :][:3]
    touched = [query, key, value, query] * (2 if backward else 1)
    drops, is_causal = map(call.is_set, _MASKING_PLACES[call.name.split("_")[4]][backward])
    return call.product_work("attention", attention_product(query, key, value, backward=backward), *touched) | {
        "skipped_share": causally_skipped(query[-2], key[-2]) if is_causal and query[-2] < _LONGEST_SEQUENCE else None,
        "layout": "masked" if drops else None,
        "gradient": "input" if backward else None,
    }


def _conv(call: _Call) -> dict[str, Any]:
    image, weight = call.dims[:2]
    stride, padding, dilation = (np.array(call.value(position)) for position in (3, 4, 5))
    transposed, groups = call.value(6), call.value(8)
    reach = dilation * (np.array(weight[2:]) - 1) + 1 - 2 * padding
    if transposed:
        output = [image[0], weight[1] * groups, *((np.array(image[2:]) - 1) * stride + reach).tolist()]
        shape = input_gradient(conv_product(image, weight, groups))
    else:
        output = [image[0], weight[0], *((np.array(image[2:]) - reach) // np.maximum(stride, 1) + 1).tolist()]
        shape = conv_product(output, weight, groups)
    return call.product_work("conv", shape, image, weight, output) | call.image(0, 1) | {"window": prod(weight[2:])}


def _passes(call: _Call) -> list[dict[str, Any]]:
    """Operators that read each input once and write a result as large as the largest."""
    sizes = [call.size_bytes(position) for position in range(len(call.types))]
    if call.name in ("sum", "mean"):  # the result is small beside the input
        return [call.work("elementwise", sizes[0])]
    if _NORMALIZING.search(call.name):
        return [call.work("softmax" if "softmax" in call.name else "norm", sum(sizes) + max(sizes)) | _sums(call)]
    is_written_only = call.name in ("copy_", "fill_")
    if not (is_written_only or _POINTWISE.fullmatch(call.name)):
        return []
    largest = 0 if is_written_only else sizes.index(max(sizes))
    operands = call.tensors(*(at for at, size in enumerate(sizes) if size))
    layout = stream_layout(results[0], operands) if (results := call.tensors(largest)) else None
    moved_bytes = sum(sizes) + (0 if is_written_only else max(sizes))
    work = call.work("copy" if call.name == "copy_" else "elementwise", moved_bytes)
    return [work | {"m": prod(call.dims[largest]) or None, "layout": layout}]


def _sums(call: _Call) -> dict[str, Any]:
    """A norm or softmax is taken to run along the last dimension, and a batch norm across all but the second."""
    shape, backward = call.dims[0], "backward" in call.name
    columns: dict[str, Any] = {"gradient": "input" if backward and "norm" in call.name else None}
    if not (elements := prod(shape)) or not shape or "group" in call.name:
        return columns
    if "batch" not in call.name:
        return columns | {"m": elements // shape[-1], "n": shape[-1]}
    has_own_statistics = backward or call.is_set(5)
    return columns | call.image(0) | ({"m": shape[1], "n": elements // shape[1]} if has_own_statistics else {})

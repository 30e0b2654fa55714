"""The operators in our H100's traces of whole models, with their shapes and the time of their kernels.

They show what single operators do not: backward passes, batch norms, pooling, and what the kernel before left in L2.
"""

import json
from collections import defaultdict
from functools import cache
from math import prod

import polars as pl
from xopen import xopen

from fitting.measurements import H100, table_of
from fitting.model_runs import runs_of
from fitting.operators import attention_row, conv_row

_DTYPES = {"float": ("fp32", 4), "c10::BFloat16": ("bf16", 2), "c10::Half": ("fp16", 2)}
_TOP_CLOCK_MHZ = 1850  # under this, a run was throttled, and its kernels' clocks are not known
_POINTWISE = ("add", "add_", "mul", "gelu", "silu", "clamp_min", "pow", "copy_", "threshold_backward", "gelu_backward")


@cache
def traced_operators() -> pl.DataFrame:
    """The rows of one `operator` share its `latency_ms`: the mean of its kernels' time, with the gaps between them."""
    times_us = defaultdict(list)
    for run in runs_of("h100"):
        if run.measured["reported_clock_mhz"] >= _TOP_CLOCK_MHZ:
            for operator, kernels in _operators(run.name):
                if rows := _rows(operator["name"].removeprefix("aten::"), operator["args"], kernels):
                    times_us[json.dumps(rows)].append(sum(kernel["dur"] + 1 for kernel in kernels))
    rows = [
        row | {"operator": number, "latency_ms": sum(us) / len(us) / 1e3}
        for number, (text, us) in enumerate(times_us.items())
        for row in json.loads(text)
    ]
    return table_of(rows).with_columns(operator=pl.Series([row["operator"] for row in rows]))


def _operators(model: str) -> list[tuple[dict, list[dict]]]:
    with xopen(H100 / f"models/{model}.trace.json.zst", "rb", threads=0) as file:
        events = json.load(file)["traceEvents"]
    kernels = defaultdict(list)
    for event in events:
        if event.get("cat") == "kernel":
            kernels[event["args"].get("External id")].append(event)
    operators = (event for event in events if event.get("cat") == "cpu_op")
    return [(operator, own) for operator in operators if (own := kernels.get(operator["args"].get("External id")))]


def _rows(name: str, inputs: dict, kernels: list[dict]) -> list[dict]:
    dims, values = inputs["Input Dims"], inputs["Concrete Inputs"]
    if not dims or inputs["Input type"][0] not in _DTYPES or not dims[0]:
        return []
    dtype, size = _DTYPES[inputs["Input type"][0]]
    shape, backward, count = dims[0], "backward" in name, prod(dims[0])
    image = "nhwc" if inputs["Input Strides"][0][1:2] == [1] else "nchw"
    passes = {"dtype": dtype, "bytes": (2 + backward) * size * count, "gradient": "input" if backward else None}
    if "convolution" in name:
        return [row | {"dtype": dtype.replace("fp32", "tf32"), "layout": image} for row in _convs(dims, values, size)]
    if "attention" in name:
        return [_attention(name, dims[backward:], values, size)]
    if (name in ("mm", "addmm") and dtype != "fp32") or (
        name in ("mm", "addmm") and "sgemm" not in kernels[0]["name"] and "f32f32_f32f32" not in kernels[0]["name"]
    ):
        (m, k), (_, n) = dims[name == "addmm" :][:2]
        layout = "".join("n" if strides[1] == 1 else "t" for strides in inputs["Input Strides"][name == "addmm" :][:2])
        return [{"op": "matmul", "dtype": dtype.replace("fp32", "tf32"), "layout": layout, "m": m, "n": n, "k": k}]
    if "batch_norm" in name:
        sums = {"m": shape[1], "n": count // shape[1]} if backward or values[5] == "True" else {}
        return [{"op": "norm", "layout": image, **passes, **sums}]
    if "softmax" in name or "_norm" in name:
        return [{"op": "norm" if "_norm" in name else "softmax", "m": count // shape[-1], "n": shape[-1], **passes}]
    if name.startswith("max_pool2d"):  # 3 x 3 with a stride of 2, and an index for each output
        outputs = count if backward else count // 4
        return [
            passes | {"op": "reduce", "layout": image, "window": 9, "m": outputs, "bytes": outputs * (5 * size + 8)}
        ]
    if name == "mean" and values[1] == "[-1]":
        return [passes | {"op": "reduce", "m": count // shape[-1], "n": shape[-1], "bytes": size * count}]
    if name == "sum" and values[1] == "[0]" and len(shape) == 2:
        return [passes | {"op": "reduce", "layout": "transposed", "m": shape[1], "n": shape[0], "bytes": size * count}]
    return _pointwise(name, inputs, kernels[0]["name"], passes) if name in _POINTWISE else []


def _convs(dims: list, values: list[str], size: int) -> list[dict]:
    if not dims[2]:
        stride = json.loads(values[3])[0]
        return [conv_row(dims[0], dims[1], (-(-dims[0][2] // stride)) ** 2, size)]
    row = conv_row(dims[1], dims[2], prod(dims[0][2:]), size)
    to_input = row | {"gradient": "input", "n": row["k"], "k": row["n"]}
    to_weight = row | {"gradient": "weight", "m": row["k"], "k": row["m"]}
    return [to_input, to_weight] if values[-1].startswith("[True") else [to_weight]


def _attention(name: str, dims: list, values: list[str], size: int) -> dict:
    heads, length = (2, 1) if "efficient" in name else (1, 2)
    query, key = dims[:2]
    dropout_at = {"_cudnn_attention_forward": 9, "_cudnn_attention_backward": 13}.get(name)
    drops = any(value.startswith("0.1000") for value in values)
    sizes = query[length], key[length], query[3]
    causal = dropout_at is not None and values[dropout_at + 1] == "True"
    row = attention_row(
        (query[0] * query[heads], key[0] * key[heads]), sizes, size, causal=causal, backward="backward" in name
    )
    return row | {"layout": "masked" if drops else None}


def _pointwise(name: str, inputs: dict, kernel: str, passes: dict) -> list[dict]:
    operands = [
        (prod(dims), _DTYPES[kind][1])
        for dims, kind in zip(inputs["Input Dims"], inputs["Input type"], strict=True)
        if dims and kind in _DTYPES
    ]
    elements = max(count for count, _ in operands)
    written = 0 if name == "copy_" else elements * max(size for _, size in operands)
    crosses = any(strides and strides[-1] > 1 for strides in inputs["Input Strides"])
    layout = None if "vectorized" in kernel else "transposed" if crosses else "strided"
    moved = sum(count * size for count, size in operands) + written
    return [{"op": "elementwise", "dtype": passes["dtype"], "m": elements, "layout": layout, "bytes": moved}]

"""The operators that launched kernels in a PyTorch trace, and those of a kernel table, under the same names.

FLOPs and bytes are worked out here from the recorded shapes, apart from gpuwhy's own arithmetic, so as to check it.
"""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
from xopen import xopen

# All that is launched inside one of these is its own. Other kernels belong to the innermost operator.
WHOLE = re.compile(
    r"convolution(_backward)?|_scaled_dot_product_(flash|efficient|cudnn)_attention(_backward)?"
    r"|(native|cudnn)_batch_norm(_backward)?|_foreach_\w+|_fused_(adamw?|sgd)_"
)
SAME = {
    "conv": r"convolution",
    "conv_backward": r"convolution_backward|conv_(input|weight)_grad",
    "attention": r"scaled_dot_product_\w+_attention",
    "attention_backward": r"scaled_dot_product_\w+_attention_backward",
    "batch_norm": r"(native|cudnn)_batch_norm",
    "batch_norm_backward": r"(native|cudnn)_batch_norm_backward",
    "copy": r"to_copy|clone|constant_pad_nd|(slice|select)_backward",
    "fill": r"zero|(new_)?(zeros|ones|full)(_like)?",
    "gather": r"embedding|index_select",
    "optimizer": r"foreach_\w+|fused_(adamw?|sgd)",
    "relu": r"clamp_min",
    "rms_norm": r"fused_rms_norm",
    "rms_norm_backward": r"fused_rms_norm_backward",
    "add": r"add_bias",
    "sum": r"conv_bias_grad",
    "sub": r"rsub",
}
ELEMENT_BYTES = {"double": 8, "long int": 8, "float": 4, "int": 4, "c10::Half": 2, "c10::BFloat16": 2, "bool": 1}
POINTWISE = re.compile(
    r"copy|add|sub|mul|div|neg|pow|rsqrt|sin|cos|where|masked_fill|(tanh|relu|gelu|silu|threshold)(_backward)?"
    r"|native_dropout_backward"
)
NORMALIZING = re.compile(r"(log_)?softmax(_backward_data)?|(batch|native_layer|rms)_norm(_backward)?")


@dataclass
class Work:
    count: int = 0
    flops: float = 0.0
    bytes: float = 0.0  # in a trace, 0 where the recorded shapes do not tell
    unvectorized: int = 0  # the calls whose kernel works out each element's address
    time_ms: float = 0.0


def common_name(operator: str) -> str:
    name = operator.strip("_")
    return next((common for common, pattern in SAME.items() if re.fullmatch(pattern, name)), name)


def in_table(table) -> dict[str, Work]:
    found = defaultdict(Work)
    for name, flops, moved, layout in table["name", "flops", "bytes", "layout"].iter_rows():
        operator = common_name(re.sub(r"\.\d+$", "", name).rpartition(".")[2])
        work = found["optimizer" if name.startswith("optimizer.") else operator]
        work.unvectorized += bool(layout and POINTWISE.fullmatch(operator))
        work.count, work.flops, work.bytes = work.count + 1, work.flops + (flops or 0), work.bytes + moved
    return dict(found)


def in_trace(path: Path) -> dict[str, Work]:
    """Empty for a CUDA graph, whose kernels have no operators."""
    with xopen(path) as file:
        events = json.load(file)["traceEvents"]
    owners, found, seen = _owners(events), defaultdict(Work), set()
    for kernel in events:
        if kernel.get("cat") not in ("kernel", "gpu_memcpy", "gpu_memset") or re.search("DtoH|HtoD", kernel["name"]):
            continue
        if operator := owners.get(kernel["args"].get("External id")):
            name = common_name(operator["name"].removeprefix("aten::"))
            work = found[name]
            work.time_ms += kernel["dur"] / 1e3
            if id(operator) not in seen:
                seen.add(id(operator))
                work.unvectorized += bool(
                    POINTWISE.fullmatch(name) and not re.search("vectorized|Memcpy", kernel["name"])
                )
                count, flops, moved = _work(name, operator["args"])
                work.count, work.flops, work.bytes = work.count + count, work.flops + flops, work.bytes + moved
    return dict(found)


def _owners(events: list[dict]) -> dict[int, dict]:
    operators = [event for event in events if event.get("cat") == "cpu_op" and event["name"].startswith("aten::")]
    owners, running = {}, []
    for operator in sorted(operators, key=lambda event: (event["tid"], event["ts"], -event["dur"])):
        running = [o for o in running if o["tid"] == operator["tid"] and o["ts"] + o["dur"] > operator["ts"]]
        running.append(operator)
        whole = (outer for outer in running if WHOLE.fullmatch(outer["name"].removeprefix("aten::")))
        owners[operator["args"]["External id"]] = next(whole, operator)
    return owners


def _work(name: str, recorded: dict) -> tuple[int, float, float]:
    """How many rows one call should make, with their FLOPs and bytes."""
    shapes, values = recorded["Input Dims"], recorded["Concrete Inputs"]
    widths = [ELEMENT_BYTES.get(kind, 0) for kind in recorded["Input type"]]
    sizes = [
        width and width * prod(size for size, step in zip(shape, strides, strict=True) if step)
        for width, shape, strides in zip(widths, shapes, recorded["Input Strides"], strict=True)
    ]
    if name in ("mm", "bmm", "addmm", "baddbmm"):
        left, right = shapes[name.endswith(("addmm", "addbmm")) :][:2]
        result = prod(left[:-1]) * right[-1]
        return 1, 2 * result * left[-1], sum(sizes) + result * widths[0]
    if name == "conv" and values[6] == "False":
        (batch, _, *sides), (channels, *kernel) = shapes[:2]
        stride, padding, dilation = (np.array(json.loads(text)) for text in values[3:6])
        reach = dilation * (np.array(kernel[1:]) - 1) + 1
        result = batch * channels * int(prod((np.array(sides) + 2 * padding - reach) // stride + 1))
        return 1, 2 * result * prod(kernel), sum(sizes[:2]) + result * widths[0]
    if name == "conv_backward" and values[7] == "False":
        wanted = sum(json.loads(values[10].lower())[:2])
        return wanted, wanted * 2 * prod(shapes[0]) * prod(shapes[2][1:]), wanted * sum(sizes[:3])
    if name == "attention":
        return 1, 4 * prod(shapes[0]) * shapes[1][-2], sum(sizes[:4]) + sizes[0]
    if name == "attention_backward":
        return 1, 10 * prod(shapes[1]) * shapes[2][-2], 2 * sum(sizes[:4])
    if name in ("copy", "fill"):
        return 1, 0, sum(sizes)
    if name in ("sum", "mean"):
        summed = prod(shapes[0][at] for at in json.loads(values[1] or "[]") or range(len(shapes[0])))
        return 1, 0, sizes[0] + prod(shapes[0]) / summed * widths[0]
    if name == "native_dropout":
        return 1, 0, 2 * sizes[0] + prod(shapes[0])
    if POINTWISE.fullmatch(name) or NORMALIZING.fullmatch(name):
        tensors = [(shape, width) for shape, width in zip(shapes, widths, strict=True) if width and shape]
        largest = max((prod(shape) for shape, _ in tensors), default=1)
        return (
            1,
            0,
            sum(sizes) + largest * max((width for shape, width in tensors if prod(shape) == largest), default=0),
        )
    return 1, 0, 0

"""The cost of kernels that pass over their operands without the tensor cores.

PyTorch has another kernel for each of the kinds here. A kind's constants in `Profile.library` are named KIND.CONSTANT:

    traffic         DRAM traffic for each byte of operands (1 if absent; the others are 0)
    cycles          of one SM, for each element
    row_cycles      more, for each of the m sums
    serial_cycles   for each of the n elements of one sum, which one block of threads makes however many SMs are free
    serial_limit    the most elements that it leaves to one block
    reread          more traffic where the sums in progress overflow L2
    rows_at_once    on each SM
    start_us        of its further kernels, or of its longer prologue
"""

import numpy as np

from gpuwhy.simulator.cost.demand import Flags, Floats
from gpuwhy.simulator.cost.shapes import Shapes, given_or
from gpuwhy.simulator.cost.work import Work, cycles_ms, issuing_mj, past_l2
from gpuwhy.simulator.profiles.profile import Profile

_WIDEST_WARP_SOFTMAX = 2048  # up to here a warp keeps its row in registers, padded to a power of two
_TYPICAL_WIDTH = 1024.0


def stream_kinds(shapes: Shapes) -> dict[str, Flags]:
    """The first that holds is a row's kind."""
    norm, reduce, softmax = shapes.is_op("norm"), shapes.is_op("reduce"), shapes.is_op("softmax")
    backward, across = ~np.isnan(shapes.gradient), shapes.has("layout", "transposed")
    kinds = {}
    for layout in ("nchw", "nhwc"):
        of_image = norm & shapes.has("layout", layout)
        kinds[f"{layout}_norm_gradient"] = of_image & backward
        kinds[f"{layout}_norm"] = of_image & ~np.isnan(shapes.n)
        kinds[f"{layout}_scaling"] = of_image  # by stored statistics
    pools = reduce & ~np.isnan(shapes.window)
    return kinds | {
        "norm_gradient": norm & backward,
        "norm": norm,
        "wide_softmax": softmax & (shapes.n > _WIDEST_WARP_SOFTMAX),
        "softmax": softmax,
        "pooling_gradient": pools & backward,
        "pooling": pools,
        "column_sum": reduce & across,
        "sum": reduce,
        "transposed": across,
        "strided": shapes.has("layout", "strided"),
        "plain": np.ones(len(norm), dtype=bool),
    }


def stream_work(shapes: Shapes, profile: Profile) -> Work:
    kinds, operand_bytes, element_bytes = stream_kinds(shapes), shapes.operand_bytes, shapes.element_bytes
    kind = np.argmax(list(kinds.values()), axis=0)

    def constant(name: str, absent: float = 0.0) -> Floats:
        return np.asarray(np.array([profile.library.get(f"{each}.{name}", absent) for each in kinds])[kind])

    def is_kind(name: str) -> Flags:
        return np.asarray(kind == list(kinds).index(name))

    touched = operand_bytes / element_bytes
    width = given_or(shapes.n, np.where(shapes.is_op("softmax", "norm", "reduce"), _TYPICAL_WIDTH, 1.0))
    width = np.where(is_kind("pooling"), shapes.window, width)
    sums = given_or(shapes.batch * shapes.m, touched / np.where(shapes.is_op("reduce"), 1, 2) / width)
    elements = sums * np.where(is_kind("softmax"), 2 ** np.ceil(np.log2(width)), width)
    elements = np.where(is_kind("pooling_gradient"), touched, elements)
    issuing_ms = cycles_ms(profile, elements * constant("cycles") + sums * constant("row_cycles"))
    loading_cycles = operand_bytes * profile.cycles_per_byte
    loading_cycles += shapes.is_op("softmax", "norm") * touched * profile.reduction_cycles
    serial_elements = np.minimum(given_or(shapes.n, 0.0), constant("serial_limit", np.inf))
    serial_ms = serial_elements * constant("serial_cycles") / (profile.top_clock_mhz * 1e3)

    fp32, fp64, flops = profile.pipes["fp32"], profile.pipe_for("fp64"), given_or(shapes.flops, 0.0)
    double = shapes.has("dtype", "fp64")
    tflops = np.where(double, fp64.peak_tflops * fp64.efficiency, fp32.peak_tflops * fp32.efficiency)
    parallel_ms = np.maximum(np.maximum(flops / tflops / 1e9, cycles_ms(profile, loading_cycles)), issuing_ms)

    passes = constant("traffic", 1.0) * np.where(is_kind("norm"), profile.norm_traffic, 1.0)
    passes *= np.where(shapes.is_op("softmax"), profile.softmax_traffic, 1.0)
    open_bytes = np.minimum(sums, constant("rows_at_once") * profile.sms) * width * element_bytes
    passes += constant("reread") * open_bytes**2 / (open_bytes**2 + (profile.l2_mb * 2**20) ** 2)
    return Work(
        compute_ms=np.hypot(parallel_ms, serial_ms),
        core_mj=flops * np.where(double, fp64.pj_per_flop, fp32.pj_per_flop) * 1e-9 + issuing_mj(profile, issuing_ms),
        dram_bytes=passes * past_l2(profile, operand_bytes),
        start_ms=constant("start_us") / 1e3,
    )

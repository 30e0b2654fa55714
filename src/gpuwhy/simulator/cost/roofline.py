"""A kernel's demand from its shape: a roofline with tiles, waves and energy for each flop and byte."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gpuwhy.model.kernels import DTYPES, MULTIPLYING_OPS, OPS
from gpuwhy.simulator.cost.demand import Demand, Flags, Floats
from gpuwhy.simulator.cost.tiling import tiled_matmul
from gpuwhy.simulator.profiles.profile import Pipe, Profile

SHAPE_COLUMNS = ("op", "dtype", "batch", "m", "n", "k", "flops", "bytes", "skipped_share")
_ENUMS = {"op": pl.Enum(OPS), "dtype": pl.Enum(DTYPES)}
_ELEMENT_BYTES = np.array(
    [{"fp64": 8.0, "fp32": 4.0, "tf32": 4.0, "fp8": 1.0, "int8": 1.0}.get(dtype, 2.0) for dtype in DTYPES]
)

_ATTENTION_EFFICIENCY = 0.65  # fused attention stops its matmuls for the softmax
_DIRECT_EFFICIENCY = 0.08  # depthwise and thin convolutions, done without tiles on the FP32 lanes
_DIRECT_ENERGY = 3.0  # they spend more on addressing than on arithmetic
_L2_HIT_SHARE = 0.5  # of a streaming kernel that fits in L2, about half was left there by the one before
_THINNEST_TILE = 16
_ROWS_AT_ONCE = 20_000  # bounds the memory of trying every tile


def numbers(table: pl.DataFrame, column: str) -> Floats:
    """NaN where null."""
    return table[column].to_numpy().astype(float)


@dataclass(frozen=True)
class Shapes:
    """The shape columns as arrays. NaN is missing; `op` and `dtype` are positions in OPS and DTYPES."""

    op: Floats
    dtype: Floats
    batch: Floats
    m: Floats
    n: Floats
    k: Floats
    flops: Floats
    bytes: Floats
    skipped_share: Floats

    @classmethod
    def of(cls, table: pl.DataFrame) -> "Shapes":
        sizes = {name: numbers(table, name) for name in SHAPE_COLUMNS[2:]}
        op, dtype = (table[name].cast(kind).to_physical().to_numpy().astype(float) for name, kind in _ENUMS.items())
        unnamed_op = np.where(np.isnan(sizes["k"]), OPS.index("other"), OPS.index("matmul"))
        sizes["batch"] = np.nan_to_num(sizes["batch"], nan=1.0)
        return cls(np.where(np.isnan(op), unnamed_op, op), np.nan_to_num(dtype, nan=DTYPES.index("fp32")), **sizes)

    def is_op(self, *ops: str) -> Flags:
        return np.logical_or.reduce([self.op == OPS.index(op) for op in ops])  # type: ignore[no-any-return]

    def take(self, rows: np.ndarray) -> "Shapes":
        return Shapes(*(getattr(self, column)[rows] for column in SHAPE_COLUMNS))

    def as_op(self, op: str, rows: Flags | bool = True) -> "Shapes":
        return replace(self, op=np.where(rows, float(OPS.index(op)), self.op))

    @property
    def multiplies(self) -> Flags:
        return self.is_op(*MULTIPLYING_OPS)

    @property
    def has_sizes(self) -> Flags:
        return self.multiplies & (self.batch * self.m * self.n * self.k > 0)

    @property
    def costable(self) -> Flags:
        """A matmul's bytes alone say too little about its time."""
        has_work = ~np.isnan(self.flops) | (~self.multiplies & ~np.isnan(self.bytes))
        return (self.has_sizes | has_work) & ~self.is_op("idle")


def demand_of(shapes: Shapes, profile: Profile) -> Demand:
    """Rows that are not `costable` get only a kernel's fixed cost."""
    element_bytes = _ELEMENT_BYTES[shapes.dtype.astype(int)]
    operand_bytes = np.nan_to_num(np.where(np.isnan(shapes.bytes), _elements(shapes) * element_bytes, shapes.bytes))
    compute_ms, core_mj, dram_bytes = _streamed(shapes, profile, operand_bytes, element_bytes)
    batched = shapes.is_op("matmul") & (shapes.batch > 1)
    kinds = np.where(shapes.multiplies, 2 * shapes.dtype + batched, -1)
    for kind in np.unique(kinds[kinds >= 0]):
        pipe = pipe_for(profile, DTYPES[int(kind // 2)], batched=bool(kind % 2))
        positions = np.flatnonzero(kinds == kind)
        for rows in np.array_split(positions, 1 + len(positions) // _ROWS_AT_ONCE):
            part = shapes.take(rows)
            compute_ms[rows], core_mj[rows] = _arithmetic(part, pipe, profile, operand_bytes[rows])
            dram_bytes[rows] = _matmul_traffic(part, pipe, profile, operand_bytes[rows], element_bytes[rows])
    demand = Demand(
        fixed_ms=np.full(len(kinds), profile.kernel_start_ms),
        memory_ms=dram_bytes / (profile.dram_gb_s * 1e6),
        compute_ms=compute_ms,
        dram_mj=dram_bytes * profile.dram_pj_per_byte * 1e-9,
        core_mj=core_mj + operand_bytes * profile.core_pj_per_byte * 1e-9,
        resting_scale=np.ones(len(kinds)),
    )
    return replace(demand, core_mj=demand.core_mj + profile.busy_w * demand.latency_ms(profile, profile.top_clock_mhz))


def pipe_for(profile: Profile, dtype: str, *, batched: bool = False) -> Pipe:
    """Without a unit for this precision, 8-bit factors are widened to 16, and else the FP32 lanes do the work."""
    if dtype in ("fp8", "int8") and dtype not in profile.pipes:
        dtype = "fp16"
    dtype = dtype if dtype in profile.pipes else "fp32"
    return profile.pipes.get(f"{dtype}_batched" if batched else dtype) or profile.pipes[dtype]


def _elements(shapes: Shapes) -> Floats:
    """Operand elements. Attention reads Q, K and V and writes O; a convolution reads each input once, not k times."""
    m, n, k = shapes.m, shapes.n, shapes.k
    inputs = np.where(shapes.is_op("conv"), m * np.minimum(k, n), m * k)
    return np.where(shapes.is_op("attention"), 2 * k * (m + n), inputs + k * n + m * n) * shapes.batch


def _share_fitting_l2(profile: Profile, size_bytes: Floats) -> Floats:
    return 1 / (1 + (size_bytes / (profile.l2_mb * 2**20)) ** 4)


def _streamed(
    shapes: Shapes, profile: Profile, operand_bytes: Floats, element_bytes: Floats
) -> tuple[Floats, Floats, Floats]:
    """Arithmetic time, its energy and DRAM traffic of kernels that pass over their operands, off the tensor cores."""
    fp32, fp64, flops = profile.pipes["fp32"], pipe_for(profile, "fp64"), np.nan_to_num(shapes.flops)
    double = shapes.dtype == DTYPES.index("fp64")
    arithmetic_ms = (
        flops / np.where(double, fp64.peak_tflops * fp64.efficiency, fp32.peak_tflops * fp32.efficiency) / 1e9
    )
    reducing_cycles = shapes.is_op("softmax", "norm") * profile.reduction_cycles / element_bytes
    issuing_ms = (
        operand_bytes * (profile.cycles_per_byte + reducing_cycles) / (profile.sms * profile.top_clock_mhz * 1e3)
    )
    passes = np.where(shapes.is_op("norm"), profile.norm_traffic, 1.0)
    passes = np.where(shapes.is_op("softmax"), profile.softmax_traffic, passes)
    return (
        np.maximum(arithmetic_ms, issuing_ms),
        flops * np.where(double, fp64.pj_per_flop, fp32.pj_per_flop) * 1e-9,
        operand_bytes * passes * (1 - _L2_HIT_SHARE * _share_fitting_l2(profile, operand_bytes)),
    )


def _matmul_traffic(
    shapes: Shapes, pipe: Pipe, profile: Profile, operand_bytes: Floats, element_bytes: Floats
) -> Floats:
    weight_bytes = shapes.k * shapes.n * element_bytes
    rereads = np.maximum(shapes.m / pipe.reuse_rows - 1, 0) * (1 - _share_fitting_l2(profile, weight_bytes))
    again = shapes.batch * (weight_bytes * rereads + shapes.m * shapes.k * element_bytes * (pipe.input_traffic - 1))
    reordered = shapes.is_op("conv") & (shapes.n > 1)
    return operand_bytes * np.where(reordered, pipe.conv_traffic, 1.0) + np.nan_to_num(again) * shapes.is_op("matmul")


def _arithmetic(shapes: Shapes, pipe: Pipe, profile: Profile, operand_bytes: Floats) -> tuple[Floats, Floats]:
    """Milliseconds at the top clock and millijoules at the top voltage, of matmuls, convolutions and attention."""
    attends, convolves, sized = shapes.is_op("attention"), shapes.is_op("conv"), shapes.has_sizes
    batch, m, n, k = (np.where(sized, size, 1.0) for size in (shapes.batch, shapes.m, shapes.n, shapes.k))
    product_flops = 2 * batch * m * n * k
    flops = np.where(np.isnan(shapes.flops), product_flops * (1 + attends), shapes.flops)
    flops *= 1 - np.nan_to_num(shapes.skipped_share)
    # Fused attention keeps a tile of queries and walks along the keys, like a matmul with n and k exchanged.
    tiled_ms, tiled_mj = tiled_matmul(pipe, profile.sms, (batch, m, np.where(attends, k, n), np.where(attends, n, k)))
    compute_ms = flops * np.where(sized, tiled_ms / product_flops, 1e-9 / (pipe.peak_tflops * pipe.efficiency))
    compute_ms /= np.where(attends, _ATTENTION_EFFICIENCY, np.where(convolves, pipe.conv_efficiency, 1.0))
    core_mj = flops * np.where(sized, tiled_mj / product_flops, pipe.pj_per_flop * 1e-9)
    core_mj *= 1 + convolves * pipe.conv_spill * operand_bytes / (operand_bytes + pipe.conv_spill_mb * 1e6)

    fp32 = profile.pipes["fp32"]
    direct_ms = flops / (fp32.peak_tflops * 1e9 * _DIRECT_EFFICIENCY)
    thin = sized & (np.minimum(m, n) < _THINNEST_TILE) & (shapes.dtype != DTYPES.index("fp64"))
    direct = thin & (direct_ms < compute_ms)
    direct_mj = flops * fp32.pj_per_flop * 1e-9 * _DIRECT_ENERGY
    return np.where(direct, direct_ms, compute_ms), np.where(direct, direct_mj, core_mj)

"""A kernel's demand from its shape: a roofline with tiles, waves and energy for each flop and byte."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gpuwhy.governor.demand import Demand, Flags, Floats
from gpuwhy.governor.profile import Pipe, Profile
from gpuwhy.governor.tiling import tiled_matmul
from gpuwhy.model.kernels import DTYPES, OPS

SHAPE_COLUMNS = ("op", "dtype", "batch", "m", "n", "k", "flops", "bytes")
_ELEMENT_BYTES = np.array([{"fp64": 8.0, "fp32": 4.0, "tf32": 4.0}.get(dtype, 2.0) for dtype in DTYPES])

_ATTENTION_EFFICIENCY = 0.65  # fused attention stops its matmuls for the softmax
_DIRECT_EFFICIENCY = 0.08  # depthwise and thin convolutions, done without tiles on the FP32 lanes
_DIRECT_ENERGY = 3.0  # they spend more on addressing than on arithmetic
_CONV_TRAFFIC = 2.0  # convolutions on tensor cores reorder their channels on the way in and out
_L2_HIT_SHARE = 0.5  # of a streaming kernel that fits in L2, about half was left there by the one before
_ROWS_AT_ONCE = 20_000  # bounds the memory of trying every tile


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

    @classmethod
    def of(cls, table: pl.DataFrame) -> "Shapes":
        unnamed_op = pl.when(pl.col("k").is_not_null()).then(pl.lit("matmul")).otherwise(pl.lit("other"))
        numbers = table.select(
            pl.col("op").fill_null(unnamed_op).cast(pl.Enum(OPS)).to_physical(),
            pl.col("dtype").fill_null("fp32").cast(pl.Enum(DTYPES)).to_physical(),
            pl.col("batch").fill_null(1),
            *SHAPE_COLUMNS[3:],
        )
        return cls(*(column.cast(pl.Float64).to_numpy() for column in numbers))

    def is_op(self, *ops: str) -> Flags:
        return np.logical_or.reduce([self.op == OPS.index(op) for op in ops])  # type: ignore[no-any-return]

    def as_op(self, op: str, rows: Flags | bool = True) -> "Shapes":
        return replace(self, op=np.where(rows, float(OPS.index(op)), self.op))

    @property
    def multiplies(self) -> Flags:
        return self.is_op("matmul", "conv", "attention")

    @property
    def has_sizes(self) -> Flags:
        return self.multiplies & (self.batch * self.m * self.n * self.k > 0)

    @property
    def costable(self) -> Flags:
        """A matmul's bytes alone say too little about its time."""
        has_work = ~np.isnan(self.flops) | (~self.multiplies & ~np.isnan(self.bytes))
        return (self.has_sizes | has_work) & ~self.is_op("idle")


def pipe_for(profile: Profile, dtype: str) -> Pipe:
    """Without a unit for this precision, the FP32 lanes do the work."""
    return profile.pipes.get(dtype) or profile.pipes["fp32"]


def demand_of(shapes: Shapes, profile: Profile) -> Demand:
    """Rows that are not `costable` get only a kernel's fixed cost."""
    element_bytes = _ELEMENT_BYTES[shapes.dtype.astype(int)]
    operand_bytes = np.nan_to_num(np.where(np.isnan(shapes.bytes), _elements(shapes) * element_bytes, shapes.bytes))
    compute_ms, core_mj = _arithmetic(shapes, profile)
    cycles = np.where(shapes.is_op("softmax", "norm"), profile.reduction_cycles, profile.elementwise_cycles)
    issuing_ms = operand_bytes / element_bytes * cycles / (profile.sms * profile.top_clock_mhz * 1e3)
    dram_bytes = operand_bytes * _traffic(shapes, profile, operand_bytes)
    demand = Demand(
        fixed_ms=np.full(len(cycles), profile.kernel_start_ms),
        memory_ms=dram_bytes / (profile.dram_gb_s * 1e6),
        compute_ms=np.where(shapes.multiplies, compute_ms, np.maximum(compute_ms, issuing_ms)),
        dram_mj=dram_bytes * profile.dram_pj_per_byte * 1e-9,
        core_mj=core_mj + operand_bytes * profile.core_pj_per_byte * 1e-9,
        resting_scale=np.ones(len(cycles)),
    )
    return replace(demand, core_mj=demand.core_mj + profile.busy_w * demand.latency_ms(profile, profile.top_clock_mhz))


def _elements(shapes: Shapes) -> Floats:
    """Operand elements. Attention reads Q, K and V and writes O; a convolution reads each input once, not k times."""
    m, n, k = shapes.m, shapes.n, shapes.k
    inputs = np.where(shapes.is_op("conv"), m * np.minimum(k, n), m * k)
    return np.where(shapes.is_op("attention"), 2 * k * (m + n), inputs + k * n + m * n) * shapes.batch


def _traffic(shapes: Shapes, profile: Profile, operand_bytes: Floats) -> Floats:
    """DRAM traffic for each byte of operands."""
    fits_in_l2 = 1 / (1 + (operand_bytes / (profile.l2_mb * 2**20)) ** 4)
    passes = np.where(
        shapes.is_op("softmax"), profile.softmax_traffic, np.where(shapes.is_op("norm"), profile.norm_traffic, 1.0)
    )
    reordered = shapes.is_op("conv") & (shapes.dtype > DTYPES.index("fp32")) & (shapes.n > 1)
    return np.where(
        shapes.multiplies, np.where(reordered, _CONV_TRAFFIC, 1.0), passes * (1 - _L2_HIT_SHARE * fits_in_l2)
    )


def _arithmetic(shapes: Shapes, profile: Profile) -> tuple[Floats, Floats]:
    """Milliseconds at the top clock and millijoules at the top voltage."""
    attends, has_sizes = shapes.is_op("attention"), shapes.has_sizes
    sized_flops = np.where(attends, 4, 2) * shapes.batch * shapes.m * shapes.n * shapes.k
    flops = np.nan_to_num(np.where(np.isnan(shapes.flops), sized_flops, shapes.flops))
    compute_ms, core_mj = np.zeros(len(flops)), np.zeros(len(flops))
    # Only matmuls reach the tensor cores.
    units = np.where(shapes.multiplies, shapes.dtype, np.minimum(shapes.dtype, DTYPES.index("fp32")))
    for unit in np.unique(units):
        pipe, rows = pipe_for(profile, DTYPES[int(unit)]), units == unit
        compute_ms[rows] = flops[rows] / (pipe.peak_tflops * 1e9 * pipe.efficiency)
        core_mj[rows] = flops[rows] * pipe.pj_per_flop * 1e-9
        # The batched constants describe the library's bmm alone, not grouped convolutions or fused attention.
        unbatched = replace(pipe, batched_tile=None, batched_efficiency=1.0, batched_energy=1.0)
        for tiled, tiling_pipe in ((shapes.is_op("matmul"), pipe), (~shapes.is_op("matmul"), unbatched)):
            positions = np.flatnonzero(rows & has_sizes & tiled)
            for start in range(0, len(positions), _ROWS_AT_ONCE):
                part = positions[start : start + _ROWS_AT_ONCE]
                compute_ms[part], core_mj[part] = _tiled(shapes, part, tiling_pipe, profile.sms, flops[part])
    compute_ms = np.where(attends, compute_ms / _ATTENTION_EFFICIENCY, compute_ms)
    fp32 = profile.pipes["fp32"]
    direct_ms = flops / (fp32.peak_tflops * 1e9 * _DIRECT_EFFICIENCY)
    direct = (
        has_sizes & (direct_ms < compute_ms) & (np.minimum(shapes.m, shapes.n) < 16) & (units > DTYPES.index("fp64"))
    )
    direct_mj = flops * fp32.pj_per_flop * 1e-9 * _DIRECT_ENERGY
    return np.where(direct, direct_ms, compute_ms), np.where(direct, direct_mj, core_mj)


def _tiled(shapes: Shapes, rows: np.ndarray, pipe: Pipe, sms: int, flops: Floats) -> tuple[Floats, Floats]:
    """Scaled to `flops`, which differ from the sizes' under a causal mask or in a backward pass."""
    batch, m, n, k = shapes.batch[rows], shapes.m[rows], shapes.n[rows], shapes.k[rows]
    attends = shapes.op[rows] == OPS.index("attention")
    # Fused attention keeps a tile of queries and walks along the keys, like a matmul with n and k exchanged.
    compute_ms, energy_mj = tiled_matmul(pipe, sms, (batch, m, np.where(attends, k, n), np.where(attends, n, k)))
    scale = flops / (2 * batch * m * n * k)
    return compute_ms * scale, energy_mj * scale

"""A kernel's demand from its shape: a roofline, with an energy for each flop and byte."""

from dataclasses import replace

import numpy as np

from gpuwhy.model.kernels import DTYPES, OPS
from gpuwhy.simulator.cost.attention import attention_work
from gpuwhy.simulator.cost.convolutions import convolution_work
from gpuwhy.simulator.cost.demand import Demand
from gpuwhy.simulator.cost.matmuls import matmul_work
from gpuwhy.simulator.cost.shapes import Shapes, given_or
from gpuwhy.simulator.cost.streams import stream_work
from gpuwhy.simulator.cost.work import Work
from gpuwhy.simulator.profiles.profile import Pipe, Profile

_PRODUCTS = {"matmul": matmul_work, "conv": convolution_work, "attention": attention_work}
_ROWS_AT_ONCE = 20_000  # bounds the memory of trying every tile


def demand_of(shapes: Shapes, profile: Profile) -> Demand:
    """Rows that are not `costable` get only a kernel's fixed cost."""
    # Fused attention has no TF32 kernel of its own. A batch of matmuls runs the same kernels as the `nn` layout.
    dtype = np.where(shapes.is_op("attention") & shapes.has("dtype", "tf32"), DTYPES.index("fp32"), shapes.dtype)
    batched = shapes.is_op("matmul") & ((shapes.batch > 1) | shapes.has("layout", "nn"))
    kinds = np.where(shapes.multiplies, ((shapes.op * len(DTYPES) + dtype) * 2 + batched) * 2 + shapes.has_sizes, -1)
    columns = np.zeros((len(Work._fields), len(kinds)))
    for kind in np.unique(kinds):
        positions = np.flatnonzero(kinds == kind)
        pipe = profile.pipe_for(DTYPES[int(dtype[positions[0]])], batched=batched[positions[0]])
        for rows in np.array_split(positions, 1 + len(positions) // _ROWS_AT_ONCE):
            for column, values in zip(columns, _work(shapes.take(rows), pipe, profile), strict=True):
                column[rows] = values
    work, bytes_a_ms = Work(*columns), profile.dram_gb_s * 1e6
    loaded_bytes = shapes.operand_bytes - work.skipped_bytes + work.extra_bytes
    demand = Demand(
        fixed_ms=profile.kernel_start_ms + work.start_ms + work.extra_bytes / bytes_a_ms,
        memory_ms=work.dram_bytes / bytes_a_ms,
        compute_ms=work.compute_ms,
        dram_mj=(work.dram_bytes + work.extra_bytes) * profile.dram_pj_per_byte * 1e-9,
        core_mj=work.core_mj + loaded_bytes * profile.core_pj_per_byte * 1e-9,
        resting_scale=np.ones(len(kinds)),
    )
    return replace(demand, core_mj=demand.core_mj + profile.busy_w * demand.latency_ms(profile, profile.top_clock_mhz))


def _work(alike: Shapes, pipe: Pipe, profile: Profile) -> Work:
    if not alike.multiplies[0]:
        return stream_work(alike, profile)
    op = OPS[int(alike.op[0])]
    if alike.has_sizes[0]:
        return _PRODUCTS[op](alike, pipe, profile)
    flops = given_or(alike.flops, 0.0) * (1 - given_or(alike.skipped_share, 0.0))
    efficiency = {"attention": pipe.attention_efficiency, "conv": pipe.efficiency * pipe.conv_efficiency}
    tflops = pipe.peak_tflops * efficiency.get(op, pipe.efficiency)
    return Work(flops / tflops / 1e9, flops * pipe.pj_per_flop * 1e-9, alike.operand_bytes)

"""Each row's demand and characteristic clock: what the table gives, with the rest from the profile."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gpuwhy.model.kernels import DTYPES
from gpuwhy.simulator.cost.demand import Demand, Flags, Floats
from gpuwhy.simulator.cost.roofline import demand_of
from gpuwhy.simulator.cost.shapes import SHAPE_COLUMNS, Shapes, numbers
from gpuwhy.simulator.governors import governor_of
from gpuwhy.simulator.profiles.profile import Profile

AT_LIMIT = 0.97  # within this of the held power or the top clock, a kernel is taken to be there
# Stand-ins for timed rows without a shape: a large matmul, or a stream too long for any cache.
TYPICAL_SIZE, TYPICAL_BYTES = 4096.0, 1e9
UNKNOWN_COMPUTE_SHARE = 0.5  # of a row that names no kind of work
_SLOW_STREAM = 1.1  # a looped timing this many times what its bytes take is more than an error of the model
_FEW_ROWS = 2000  # under this, finding the distinct shapes takes longer than costing them all


@dataclass(frozen=True)
class Rows:
    demand: Demand
    clock_mhz: Floats
    highest_mhz: Floats
    shapes: Shapes
    from_shape_ms: Floats  # the looped latency that the shape alone gives; NaN without one


def rows_of(table: pl.DataFrame, profile: Profile) -> Rows:
    """On the GPU as shipped, taking every `latency_ms` as a looped timing."""
    if len(table) > _FEW_ROWS:
        keys = pl.struct(*SHAPE_COLUMNS, "latency_ms", "timed", "clock_mhz", "compute_share", "power_w")
        firsts = table.with_row_index().select(pl.col("index").min().over(keys)).to_series().to_numpy()
        distinct, back = np.unique(firsts, return_inverse=True)
        rows = _rows_of(table[distinct], profile)
        clocks_mhz = rows.clock_mhz[back], rows.highest_mhz[back]
        return Rows(rows.demand.take(back), *clocks_mhz, Shapes.of(table), rows.from_shape_ms[back])
    return _rows_of(table, profile)


def _rows_of(table: pl.DataFrame, profile: Profile) -> Rows:
    shapes = Shapes.of(table)
    latency_ms, given_mhz, share, power_w = (
        numbers(table, c) for c in ("latency_ms", "clock_mhz", "compute_share", "power_w")
    )
    idle, top_mhz = shapes.is_op("idle"), top_clocks_mhz(shapes, profile)
    held_w = profile.held_share * profile.power_limit_w

    demand = demand_of(shapes, profile)
    if not shapes.costable.all():
        demand = demand.where(shapes.costable, _typical(shapes, profile, latency_ms, share))
    settled_mhz = np.minimum(demand.settled_clock_mhz(profile, profile.power_limit_w), top_mhz)
    from_shape_ms = np.where(shapes.costable, demand.latency_ms(profile, settled_mhz), np.nan)
    streams = ~shapes.multiplies & ~shapes.is_op("copy") & (table["timed"] == "loop").fill_null(False).to_numpy()
    if (slow := streams & (latency_ms > _SLOW_STREAM * from_shape_ms)).any():
        demand = demand.where(~slow, _with_work_on_chip(demand, profile, latency_ms))
        settled_mhz = np.minimum(demand.settled_clock_mhz(profile, profile.power_limit_w), top_mhz)
    clock_mhz = np.where(idle | (power_w < AT_LIMIT * held_w), top_mhz, settled_mhz)
    clock_mhz = np.where(np.isnan(given_mhz), clock_mhz, given_mhz)

    modelled_ms = demand.latency_ms(profile, clock_mhz)
    demand = demand.scaled(np.where(np.isnan(latency_ms), 1.0, latency_ms / np.maximum(modelled_ms, 1e-30)))
    demand = _with_share(demand, profile, clock_mhz, np.where(idle, 0.0, share))

    # Only the power limit holds a kernel under the top clock, so one that is said to settle there draws the limit.
    at_given_clock_w = np.where(
        given_mhz < AT_LIMIT * top_mhz, held_w, np.minimum(demand.power_w(profile, clock_mhz), held_w)
    )
    power_w = np.where(np.isnan(power_w) & ~np.isnan(given_mhz) & ~idle, at_given_clock_w, power_w)
    demand = demand.where(~idle, replace(demand, dram_mj=0 * latency_ms, core_mj=0 * latency_ms))
    if not np.isnan(power_w).all():
        demand = demand.where(np.isnan(power_w), demand.drawing(profile, clock_mhz, power_w))
    return Rows(demand, clock_mhz, _highest_mhz(demand, clock_mhz, top_mhz, profile), shapes, from_shape_ms)


def top_clocks_mhz(shapes: Shapes, profile: Profile) -> Floats:
    """The clock of each row where power does not hold it down."""
    on_tensor_cores = np.array([profile.pipe_for(dtype).on_tensor_cores for dtype in DTYPES])[shapes.dtype.astype(int)]
    share = governor_of(profile).droop.tensor_clock_share
    return profile.top_clock_mhz * np.where(shapes.multiplies & on_tensor_cores, share, 1.0)


def _highest_mhz(demand: Demand, clock_mhz: Floats, top_mhz: Floats, profile: Profile) -> Floats:
    """Only a kernel that the power limit holds down runs faster for a while."""
    peak_w = governor_of(profile).droop.peak_w
    if peak_w == np.inf:
        return np.maximum(clock_mhz, top_mhz)
    is_held = demand.power_w(profile, clock_mhz) >= AT_LIMIT * profile.held_share * profile.power_limit_w
    at_peak_mhz = np.minimum(demand.settled_clock_mhz(profile, peak_w / profile.held_share), top_mhz)
    return np.maximum(clock_mhz, is_held * at_peak_mhz)


def _with_work_on_chip(demand: Demand, profile: Profile, latency_ms: Floats) -> Demand:
    """The time that a row's bytes do not explain passes at the SMs' clock, and takes no energy for moving them."""
    moving_ms = demand.latency_ms(profile, profile.top_clock_mhz)
    on_chip_ms = latency_ms - moving_ms
    core_mj = demand.core_mj + profile.busy_w * on_chip_ms
    return replace(demand, fixed_ms=moving_ms, memory_ms=0 * moving_ms, compute_ms=on_chip_ms, core_mj=core_mj)


def _typical(shapes: Shapes, profile: Profile, latency_ms: Floats, share: Floats) -> Demand:
    """A blend of a matmul and a stream that lasts about `latency_ms`, of which a kernel's fixed cost draws little."""
    multiplying = shapes.standing_in("matmul", m=TYPICAL_SIZE, n=TYPICAL_SIZE, k=TYPICAL_SIZE)
    streaming = shapes.standing_in("elementwise", bytes=TYPICAL_BYTES)
    matmul_part = np.where(shapes.is_op("other"), UNKNOWN_COMPUTE_SHARE, shapes.multiplies)
    matmul_part = np.where(np.isnan(share), matmul_part, share)
    fixed_ms = np.minimum(np.nan_to_num(latency_ms), profile.kernel_start_ms)
    working_ms = np.nan_to_num(latency_ms) - fixed_ms
    parts = []
    for stand_in, part in ((multiplying, matmul_part), (streaming, 1 - matmul_part)):
        demand = demand_of(stand_in, profile)
        demand = _with_share(
            demand, profile, profile.top_clock_mhz, demand.compute_share(profile, profile.top_clock_mhz)
        )
        parts.append(demand.scaled(part * working_ms / demand.latency_ms(profile, profile.top_clock_mhz)))
    matmul, stream = parts
    return Demand(
        fixed_ms=fixed_ms + matmul.fixed_ms + stream.fixed_ms,
        memory_ms=np.zeros(len(fixed_ms)),
        compute_ms=matmul.compute_ms + stream.compute_ms,
        dram_mj=matmul.dram_mj + stream.dram_mj,
        core_mj=matmul.core_mj + stream.core_mj + profile.busy_w * fixed_ms,
        resting_scale=np.ones(len(fixed_ms)),
    )


def _with_share(demand: Demand, profile: Profile, clock_mhz: Floats | float, share: Floats) -> Demand:
    """Where `share` is not NaN, that share of the latency at `clock_mhz` scales with the clock, and no more."""
    unchanged: Flags = np.isnan(share)
    latency_ms = demand.latency_ms(profile, clock_mhz)
    compute_ms = latency_ms * share * clock_mhz / profile.top_clock_mhz
    return demand.where(
        unchanged, replace(demand, fixed_ms=latency_ms * (1 - share), memory_ms=0 * share, compute_ms=compute_ms)
    )

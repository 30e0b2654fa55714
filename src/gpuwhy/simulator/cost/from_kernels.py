"""From Kernels to Costs: undoes how rows were timed, moves them to another GPU, and applies the user's settings."""

from dataclasses import replace

import numpy as np
import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import MULTIPLYING_OPS, TIMINGS, Kernels, first_fault
from gpuwhy.simulator.cost.costs import AS_SHIPPED, ORIGINS, Costs, Settings
from gpuwhy.simulator.cost.demand import Demand, Flags, Floats
from gpuwhy.simulator.cost.host import launch_ms_of
from gpuwhy.simulator.cost.row_demand import AT_LIMIT, TYPICAL_BYTES, TYPICAL_SIZE, UNKNOWN_COMPUTE_SHARE, Rows, rows_of
from gpuwhy.simulator.cost.shapes import numbers
from gpuwhy.simulator.governors import governor_of
from gpuwhy.simulator.profiles.profile import Profile
from gpuwhy.simulator.simulate import looped_latency_ms, most_ticks

_SHAPES, _MEASURED, _SCALED, _IDLE = (ORIGINS.index(name) for name in ("shapes", "measured", "scaled", "idle"))
BURST_RUNS = 5  # a burst timing is taken as the mean of the fastest five runs, which from rest are the first
_SHORTEST_CHORD = 1.02
_PULLED_DOWN_TO = 0.75  # of its own clock, by heavy neighbours
_SLOWER_THAN_DRAM = 5.0  # a copy this many times too slow went to or from the host, which another GPU does not change


def cost_kernels(
    kernels: Kernels,
    profile: Profile,
    settings: Settings = AS_SHIPPED,
    *,
    timed: str | None = None,
    measured_on: Profile | None = None,
) -> Costs:
    """A row of Costs for each row of the table. `measured_on` is the GPU that timed it, if not `profile`'s."""
    table = kernels.table
    if fault := first_fault(table):
        raise GpuwhyError(f"{kernels.source or 'The kernels'}: {fault.describe(table)}")
    table = table.with_columns(timed=timings_of(table, timed))
    plain_ms = numbers(table, "latency_ms")
    rows = _looped_rows(table, measured_on or profile, settings.start_clock_mhz)
    origin = _origins(rows, plain_ms)
    if measured_on is not None and measured_on != profile:
        rows, origin = _moved(table, rows, origin, (measured_on, profile))
        plain_ms = np.full(len(table), np.nan)
    costs = _costs(table, rows, origin, profile, settings)
    looped_ms = rows.demand.latency_ms(profile, rows.clock_mhz) + (costs.launch_ms > 0) * profile.launch_gap_ms
    return replace(costs, plain_ms=np.where(np.isnan(plain_ms), looped_ms, plain_ms))


def check_timed(timed: str | None) -> None:
    if timed not in (None, *TIMINGS):
        raise GpuwhyError(f"Unknown timing {timed!r}. Use one of: {', '.join(TIMINGS)}.")


def timings_of(table: pl.DataFrame, timed: str | None) -> pl.Series:
    """The `timed` column wins over the option, but for a trace's, which is `sequence` throughout by default."""
    column = table["timed"]
    if timed and (column.drop_nulls() == "sequence").all():
        column = column.clear(len(column))
    return column.fill_null(timed or "loop")


def _origins(rows: Rows, latency_ms: Floats) -> np.ndarray:
    return np.where(rows.shapes.is_op("idle"), _IDLE, np.where(np.isnan(latency_ms), _SHAPES, _MEASURED)).astype(
        np.int8
    )


def _looped_rows(table: pl.DataFrame, profile: Profile, start_clock_mhz: float | None) -> Rows:
    """Rows whose demand is that of the kernel itself, whatever clock it was timed at."""
    rows, latency_ms = rows_of(table, profile), numbers(table, "latency_ms")
    origin = _origins(rows, latency_ms)
    burst, in_sequence = ((table["timed"] == how).to_numpy() & (origin == _MEASURED) for how in ("burst", "sequence"))
    if burst.any():
        rows = replace(rows, demand=_looped_from_burst(table, rows, profile).where(burst, rows.demand))

    def replay(demand: Demand) -> Demand:
        as_run = _costs(table, rows, origin, profile, Settings(start_clock_mhz=start_clock_mhz))
        most_ticks(as_run, 1)
        looped_ms = looped_latency_ms(replace(as_run, dram_mj=demand.dram_mj, core_mj=demand.core_mj), in_sequence)
        return rows.demand.scaled(looped_ms / np.maximum(as_run.latency_ms, 1e-300))

    return replace(rows, demand=governor_of(profile).undo_sequence(rows.demand, replay)) if in_sequence.any() else rows


def _looped_from_burst(table: pl.DataFrame, rows: Rows, profile: Profile) -> Demand:
    """The same kernels, of the length that they would have in a loop.

    A real burst seldom starts from full rest, so the looped time lies between the timing itself and what a start from
    rest implies. Where the row has a shape, the shape's cost says where in this range.
    """
    demand, burst_ms = rows.demand, numbers(table, "latency_ms")
    own_ms = np.maximum(demand.latency_ms(profile, rows.clock_mhz), 1e-30)
    from_rest_mhz = governor_of(profile).burst_clock_mhz(rows.clock_mhz, rows.highest_mhz, burst_ms, BURST_RUNS)
    from_rest_ms = burst_ms * own_ms / np.maximum(demand.latency_ms(profile, from_rest_mhz), 1e-30)
    # A row that states its own clock or share is not the library's kernel, so its shape tells nothing of the burst.
    stated = ~np.isnan(numbers(table, "clock_mhz")) | ~np.isnan(numbers(table, "compute_share"))
    from_shape_ms = np.where(stated, np.nan, rows.from_shape_ms)
    return demand.scaled(np.fmin(np.maximum(from_shape_ms, burst_ms), from_rest_ms) / own_ms)


def _moved(
    table: pl.DataFrame, rows: Rows, origin: np.ndarray, gpus: tuple[Profile, Profile]
) -> tuple[Rows, np.ndarray]:
    """Timed rows on another GPU, by the ratio of their shape's costs on the two, or else of a typical kernel's.

    A ratio keeps what the timing knew and the shape does not, such as a slow implementation or overlap.
    """
    source, target = gpus
    table = table.with_columns(pl.lit(None, pl.Float64).alias(column) for column in ("clock_mhz", "power_w"))
    looped_ms = rows.demand.latency_ms(source, rows.clock_mhz)
    by_shape_ms = looped_ms * rows_of(table, target).from_shape_ms / np.maximum(rows.from_shape_ms, 1e-30)
    scaled: Flags = (origin == _MEASURED) & ~rows.shapes.costable
    moved_ms = np.where(scaled, _scaled_ms(table, looped_ms, source, target), by_shape_ms)
    over_a_link = rows.shapes.is_op("copy") & (looped_ms > _SLOWER_THAN_DRAM * rows.from_shape_ms)
    moved_ms = np.where(over_a_link | (origin == _IDLE), looped_ms, moved_ms)
    moved = table.with_columns(latency_ms=pl.Series(np.where(origin == _SHAPES, np.nan, moved_ms), nan_to_null=True))
    return rows_of(moved, target), np.where(scaled, _SCALED, np.where(origin == _IDLE, _IDLE, _SHAPES)).astype(np.int8)


def _scaled_ms(table: pl.DataFrame, looped_ms: Floats, source: Profile, target: Profile) -> Floats:
    by_op = pl.when(pl.col("op").fill_null("other") == "other").then(UNKNOWN_COMPUTE_SHARE)
    part = pl.col("compute_share").fill_null(by_op.otherwise(pl.col("op").is_in(MULTIPLYING_OPS)))
    matmul_part = table.select(part).to_series().to_numpy()
    bare = table.clear(len(table)).with_columns(dtype=table["dtype"])
    typical = (
        bare.with_columns(op=pl.lit("matmul"), m=TYPICAL_SIZE, n=TYPICAL_SIZE, k=TYPICAL_SIZE),
        bare.with_columns(op=pl.lit("elementwise"), bytes=TYPICAL_BYTES),
    )
    matmul, stream = (rows_of(rows, target).from_shape_ms / rows_of(rows, source).from_shape_ms for rows in typical)
    fixed_ms = np.minimum(looped_ms, source.kernel_start_ms)
    return np.asarray(fixed_ms + (looped_ms - fixed_ms) * (matmul_part * matmul + (1 - matmul_part) * stream))


def _costs(table: pl.DataFrame, rows: Rows, origin: np.ndarray, profile: Profile, settings: Settings) -> Costs:
    launch_ms = launch_ms_of(table, rows.shapes, profile, settings)
    demand = replace(rows.demand, fixed_ms=rows.demand.fixed_ms + (launch_ms > 0) * profile.launch_gap_ms)
    under_limit_mhz = _clock_under(demand, rows.clock_mhz, profile, settings.power_limit_w)
    clock_mhz = np.where(origin == _IDLE, rows.clock_mhz, np.minimum(under_limit_mhz, rows.highest_mhz))
    ceiling_mhz = np.minimum(rows.highest_mhz, settings.lock_clock_mhz or np.inf)
    latency_ms, compute_share = _straightened(demand, profile, clock_mhz, ceiling_mhz)
    return Costs(
        profile=profile,
        settings=settings,
        latency_ms=latency_ms,
        clock_mhz=clock_mhz,
        highest_mhz=rows.highest_mhz,
        compute_share=compute_share,
        power_w=demand.power_w(profile, clock_mhz),
        repeat=np.nan_to_num(numbers(table, "repeat"), nan=1.0),
        launch_ms=launch_ms,
        dram_mj=demand.dram_mj,
        core_mj=demand.core_mj,
        resting_scale=demand.resting_scale,
        plain_ms=latency_ms,
        origin=origin,
    )


def _straightened(demand: Demand, profile: Profile, clock_mhz: Floats, ceiling_mhz: Floats) -> tuple[Floats, Floats]:
    """Latency and compute share of the simulator's law, which is straight in 1/f where the roofline is curved.

    It is made exact at the kernel's own clock and halfway to its highest, where lighter neighbours usually lift it.
    Its slope is bounded so that no kernel outruns DRAM at the top. A kernel at its highest clock can only be pulled
    down, and while DRAM still sets its pace it loses nothing: an H100's ReLU takes as long at 1,400 MHz as at 1,980.
    """
    low_mhz = np.minimum(clock_mhz, ceiling_mhz)
    high_mhz = np.maximum((low_mhz + ceiling_mhz) / 2, _SHORTEST_CHORD * low_mhz)
    low_ms, high_ms = demand.latency_ms(profile, low_mhz), demand.latency_ms(profile, high_mhz)
    slope = (low_ms - high_ms) / (1 / low_mhz - 1 / high_mhz)
    steepest = (low_ms - demand.fixed_ms - demand.memory_ms) / (1 / low_mhz - 1 / np.maximum(ceiling_mhz, high_mhz))
    pulled_mhz = _PULLED_DOWN_TO * low_mhz
    slow_ms, fast_ms = (
        np.maximum(demand.memory_ms, demand.compute_ms * profile.top_clock_mhz / mhz) for mhz in (pulled_mhz, low_mhz)
    )
    steepest = np.where(low_mhz < ceiling_mhz, steepest, (slow_ms - fast_ms) / (1 / pulled_mhz - 1 / low_mhz))
    scaling_ms = np.minimum(slope, steepest) / clock_mhz
    latency_ms = low_ms - scaling_ms * (clock_mhz / low_mhz - 1)
    return latency_ms, np.clip(np.round(scaling_ms / np.maximum(latency_ms, 1e-300), 12), 0, 1)


def _clock_under(demand: Demand, clock_mhz: Floats, profile: Profile, limit_w: float | None) -> Floats:
    """A lower limit can only lower a kernel's clock, and a higher one raises only those that the limit held."""
    if limit_w is None or limit_w == profile.power_limit_w:
        return clock_mhz
    settled_mhz = demand.settled_clock_mhz(profile, limit_w)
    if limit_w < profile.power_limit_w:
        return np.minimum(clock_mhz, settled_mhz)
    was_held = demand.power_w(profile, clock_mhz) >= AT_LIMIT * profile.held_share * profile.power_limit_w
    return np.where(was_held, np.maximum(clock_mhz, settled_mhz), clock_mhz)

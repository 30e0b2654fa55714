"""The simulator's inner loop, compiled. `simulate.simulate` is the way in."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numba import njit

from gpuwhy.simulator.compiling import allow_interrupt, compiled
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.governors import KINDS, governor_class

LAUNCH_QUEUE = 1024  # kernels that the host can launch ahead of the GPU
WINDOWS_OWED = 2  # a load that stays over the limit is held at it, so only a passing excess is carried on
_TICKS_BETWEEN_INTERRUPTS = 1 << 20  # some hundredths of a second of stepping
_SAME_TIME_MS = 1e-9  # a kernel that ends this close to a tick ends on it


class Rows(NamedTuple):
    latency_ms: Floats
    clock_mhz: Floats
    compute_share: Floats
    repeat: Floats
    launch_ms: Floats
    dram_mj: Floats
    core_mj: Floats
    resting_scale: Floats
    highest_mhz: Floats
    origin: Any
    pinned: Any  # rows that take `latency_ms` at any clock; empty if there are none


class Board(NamedTuple):
    governor: int  # a position in KINDS
    idle_origin: int
    tick_ms: float
    phase_ms: float
    top_mhz: float
    start_mhz: float
    ceiling_mhz: float
    knee_mhz: float
    floor_voltage: float
    voltage_bend: float
    idle_w: float
    clock_w: float
    most_w: float
    most_owed_mj: float
    queue_ms: float


# Columns of the two output tables, and positions in the totals.
ROW_MS, ROW_MJ, ROW_MHZ_MS, ROW_WORK_MS, ROW_COLUMNS = range(5)
BIN_MS, BIN_MJ, BIN_MHZ_MS, BIN_BUSY_MS, BIN_DRAM_MJ, BIN_HELD_MS, BIN_FIRST_MHZ, BIN_COLUMNS = range(8)


_inlined = njit(error_model="numpy", forceinline=True)


def _by_kind(steps: Sequence[Any]) -> Any:
    """One function that takes a position in `steps` first, since Numba cannot cache a loop that is given a function."""
    first = _inlined(steps[0])
    if len(steps) == 1:
        return _inlined(lambda kind, *arguments: first(*arguments))
    others = _by_kind(steps[1:])
    return _inlined(lambda kind, *arguments: first(*arguments) if kind == 0 else others(kind - 1, *arguments))


_clock_for_kernel = _by_kind([governor_class(kind).clock_for_kernel for kind in KINDS])
_clock_at_tick = _by_kind([governor_class(kind).clock_at_tick for kind in KINDS])


@compiled
def _electrics(board: Board, clock_mhz: float) -> tuple[float, float]:
    """`demand.voltage_squared` and `demand.resting_power_w`, for one clock."""
    rise = max(clock_mhz - board.knee_mhz, 0.0) / (board.top_mhz - board.knee_mhz)
    bent = rise * (1 - board.voltage_bend + board.voltage_bend * math.sqrt(rise))
    voltage_squared = (board.floor_voltage + (1 - board.floor_voltage) * bent) ** 2
    return voltage_squared, board.idle_w + board.clock_w * clock_mhz / board.top_mhz * voltage_squared


@compiled
def _within_limit(board: Board, tick_mj: float, owed_mj: float, tick_ms: float, busy_ms: float) -> tuple[float, float]:
    """The tick's energy, and what is owed after it. Energy over the limit is drawn in later busy ticks, not lost."""
    room_mj = board.most_w * tick_ms - tick_mj
    paid_mj = room_mj if room_mj <= 0 else min(owed_mj, room_mj * busy_ms / tick_ms)
    return tick_mj + paid_mj, min(owed_mj - paid_mj, board.most_owed_mj)


@compiled
def _add_tick(bins: Floats, position: int, sums: tuple[float, ...], first_mhz: float) -> None:
    if position < len(bins):
        if bins[position, BIN_MS] == 0:
            bins[position, BIN_FIRST_MHZ] = first_mhz
        for column in range(BIN_FIRST_MHZ):
            bins[position, column] += sums[column]


@compiled
def step_through(
    rows: Rows, loops: int, board: Board, state: Floats, by_row: Floats, bins: Floats, ticks_in_bin: int
) -> tuple[float, ...]:
    """Run the rows, filling `by_row` and `bins` unless `by_row` is empty. `state` is the governor's, and is changed.

    A row's repeats flow as one stream of work, so a step ends only at a tick, at the row's end, or where the GPU
    catches up with the host. All else stays in local variables of one function, which is what makes it fast.
    """
    clock = min(board.start_mhz, board.ceiling_mhz)
    voltage_squared, resting_w = _electrics(board, clock)
    any_pinned, in_detail = len(rows.pinned) > 0, len(by_row) > 0
    until_tick, wanted_mhz_ms = board.tick_ms - board.phase_ms, board.start_mhz * board.phase_ms
    tick = 0
    tick_ms = tick_mj = tick_mhz_ms = tick_busy_ms = tick_dram_mj = tick_held_ms = first_mhz = host_lead_ms = 0.0
    total_ms = total_mj = total_mhz_ms = total_mhz2_ms = total_busy_ms = highest_mhz = last_mhz = 0.0
    lowest_mhz, owed_mj = math.inf, 0.0
    for _ in range(loops):
        for row in range(len(rows.latency_ms)):
            own_mhz, share, launch_ms = rows.clock_mhz[row], rows.compute_share[row], rows.launch_ms[row]
            idle = rows.origin[row] == board.idle_origin
            next_mhz = _clock_for_kernel(board.governor, state, clock, own_mhz, rows.highest_mhz[row])
            if next_mhz != clock:
                clock = min(next_mhz, board.ceiling_mhz)
                voltage_squared, resting_w = _electrics(board, clock)
            runs_left = rows.repeat[row] if rows.latency_ms[row] > 0 else 0.0
            while runs_left > 0:
                stretch = 1 - share + share * own_mhz / clock
                run_ms = rows.latency_ms[row] * (1.0 if any_pinned and rows.pinned[row] else stretch)
                waits_for_host = run_ms < launch_ms and host_lead_ms <= _SAME_TIME_MS
                pace_ms = launch_ms if waits_for_host else run_ms
                runs = runs_left
                if pace_ms < launch_ms:
                    runs = min(runs, host_lead_ms / (launch_ms - pace_ms))
                if runs * pace_ms > until_tick + _SAME_TIME_MS:
                    runs = until_tick / pace_ms
                runs_left -= runs
                step_ms, running_ms = runs * pace_ms, runs * run_ms
                host_lead_ms = 0.0 if idle else min(host_lead_ms + step_ms - runs * launch_ms, board.queue_ms)

                step_mj = runs * (rows.dram_mj[row] + rows.core_mj[row] * voltage_squared)
                step_mj += step_ms * resting_w * rows.resting_scale[row]
                if in_detail:
                    by_row[row, ROW_MS] += step_ms
                    by_row[row, ROW_MJ] += step_mj
                    by_row[row, ROW_MHZ_MS] += clock * step_ms
                    by_row[row, ROW_WORK_MS] += running_ms / stretch
                    first_mhz = clock if tick_ms == 0 else first_mhz
                    tick_dram_mj += runs * rows.dram_mj[row]
                    free_mhz = min(board.top_mhz, board.ceiling_mhz, rows.highest_mhz[row])
                    tick_held_ms += step_ms if clock < free_mhz - 1 else 0.0
                tick_ms += step_ms
                tick_mj += step_mj
                tick_mhz_ms += clock * step_ms
                tick_busy_ms += 0.0 if idle else running_ms
                total_mhz2_ms += clock * clock * step_ms
                lowest_mhz, highest_mhz, last_mhz = min(lowest_mhz, clock), max(highest_mhz, clock), clock
                wanted_mhz_ms += own_mhz * running_ms + board.top_mhz * (step_ms - running_ms)

                until_tick -= step_ms
                if until_tick <= _SAME_TIME_MS:
                    next_mhz = _clock_at_tick(board.governor, state, clock, wanted_mhz_ms, tick_mj)
                    if next_mhz != clock:
                        clock = min(next_mhz, board.ceiling_mhz)
                        voltage_squared, resting_w = _electrics(board, clock)
                    tick_mj, owed_mj = _within_limit(board, tick_mj, owed_mj, tick_ms, tick_busy_ms)
                    sums = (tick_ms, tick_mj, tick_mhz_ms, tick_busy_ms, tick_dram_mj, tick_held_ms)
                    _add_tick(bins, tick // ticks_in_bin, sums, first_mhz)
                    total_ms, total_mj = total_ms + tick_ms, total_mj + tick_mj
                    total_mhz_ms, total_busy_ms = total_mhz_ms + tick_mhz_ms, total_busy_ms + tick_busy_ms
                    tick, until_tick = tick + 1, board.tick_ms
                    if tick % _TICKS_BETWEEN_INTERRUPTS == 0:
                        allow_interrupt()
                    tick_ms = tick_mj = tick_mhz_ms = tick_busy_ms = tick_dram_mj = tick_held_ms = wanted_mhz_ms = 0.0
    tick_mj, _ = _within_limit(board, tick_mj, owed_mj, tick_ms, tick_busy_ms)
    if tick_ms > _SAME_TIME_MS or tick == 0:
        sums = (tick_ms, tick_mj, tick_mhz_ms, tick_busy_ms, tick_dram_mj, tick_held_ms)
        _add_tick(bins, tick // ticks_in_bin, sums, first_mhz)
    return (
        total_ms + tick_ms,
        total_mj + tick_mj,
        total_mhz_ms + tick_mhz_ms,
        total_mhz2_ms,
        total_busy_ms + tick_busy_ms,
        lowest_mhz,
        highest_mhz,
        last_mhz,
    )

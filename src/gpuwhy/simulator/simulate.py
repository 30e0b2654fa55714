"""Runs costed kernels under a clock governor."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.simulator import loop
from gpuwhy.simulator.cost.costs import ORIGINS, Costs
from gpuwhy.simulator.cost.demand import Flags, Floats
from gpuwhy.simulator.governors import KINDS, governor_of

_IDLE = ORIGINS.index("idle")
_NO_TABLE = np.zeros((0, 0))
_NONE_PINNED = np.zeros(0, dtype=np.bool_)
_STEPS_TO_STEADY = 5e7
_SETTLINGS_TO_SUSTAIN = 25  # for the start to wear off, and as many again to average over the phases of the tick
_SHORTEST_ROW_MS = 0.002  # on average; bounds the steps that those take
_UNTRIMMED_W = 1e30  # finite, since it is multiplied by zero
_MOST_TICKS = 3e8  # some ten seconds of stepping
_DAY_MS = 86_400_000


@dataclass(frozen=True)
class Run:
    """Totals. Clocks are weighted by time, idle time included."""

    latency_ms: float
    energy_j: float
    busy_ms: float
    mean_clock_mhz: float
    clock_std_mhz: float
    lowest_clock_mhz: float
    highest_clock_mhz: float
    final_clock_mhz: float


@dataclass(frozen=True, eq=False)
class RowTotals:
    """What each row came to, over all its repeats and loops."""

    time_ms: Floats  # with any wait for the host
    energy_j: Floats
    mean_clock_mhz: Floats


@dataclass(frozen=True, eq=False)
class Series:
    """The run in consecutive bins of whole ticks."""

    t_ms: Floats  # when each starts
    length_ms: Floats
    first_clock_mhz: Floats  # at its start
    clock_mhz: Floats  # the mean
    power_w: Floats
    dram_w: Floats
    busy_share: Floats
    throttled_share: Floats


def simulate(costs: Costs, *, loops: int = 1, phase_ms: float = 0.0) -> Run:
    """Totals only, with little overhead. `phase_ms` is how long before the start the last tick fell."""
    stepped = _loops_to_step(costs, loops)
    return _stretched(_run(costs, stepped, phase_ms, (_NO_TABLE, _NO_TABLE, 1)), loops / stepped)


def simulate_in_detail(
    costs: Costs, *, loops: int = 1, phase_ms: float = 0.0, most_bins: int | None = None
) -> tuple[Run, RowTotals, Series]:
    """Totals, each row's part, and a series with a bin for each tick, or for several if that makes too many."""
    stepped = _loops_to_step(costs, loops) if most_bins else loops
    ticks, factor = most_ticks(costs, stepped), loops / stepped
    ticks_in_bin = math.ceil(ticks / most_bins) if most_bins else 1
    by_row = np.zeros((len(costs), loop.ROW_COLUMNS))
    bins = np.zeros((math.ceil(ticks / ticks_in_bin), loop.BIN_COLUMNS))
    run = _stretched(_run(costs, stepped, phase_ms, (by_row, bins, ticks_in_bin)), factor)
    row_ms, row_mj = by_row[:, loop.ROW_MS], by_row[:, loop.ROW_MJ]
    rows = RowTotals(
        time_ms=row_ms * factor,
        energy_j=row_mj * (run.energy_j / max(row_mj.sum(), 1e-300)),  # the power limit trimmed the ticks' energy
        mean_clock_mhz=np.divide(by_row[:, loop.ROW_MHZ_MS], row_ms, out=costs.clock_mhz.copy(), where=row_ms > 0),
    )
    bins[:, : loop.BIN_FIRST_MHZ] *= factor
    return run, rows, _series(bins[bins[:, loop.BIN_MS] > 0])


def simulate_sustained(costs: Costs, *, loops: int = 1) -> Run:
    """The loops in the midst of a long run. The clock's spread and extremes still include that run's start."""
    loop_ms = max(simulate(costs).latency_ms, len(costs) * _SHORTEST_ROW_MS)
    settling = math.ceil(_SETTLINGS_TO_SUSTAIN * governor_of(costs.profile).settling_ms / loop_ms)
    start, whole = simulate(costs, loops=settling), simulate(costs, loops=2 * settling)
    latency_ms = whole.latency_ms - start.latency_ms
    rest = replace(
        whole,
        latency_ms=latency_ms,
        energy_j=whole.energy_j - start.energy_j,
        busy_ms=whole.busy_ms - start.busy_ms,
        mean_clock_mhz=(whole.mean_clock_mhz * whole.latency_ms - start.mean_clock_mhz * start.latency_ms) / latency_ms,
    )
    return _stretched(rest, loops / settling)


def _loops_to_step(costs: Costs, loops: int) -> int:
    """After so many steps the start no longer shows, and further loops cost what the average one did."""
    if loops == 1:
        return 1
    return min(loops, math.ceil(_STEPS_TO_STEADY / (len(costs) + most_ticks(costs, 1))))


def _stretched(run: Run, factor: float) -> Run:
    if factor == 1:
        return run
    return replace(
        run, latency_ms=run.latency_ms * factor, energy_j=run.energy_j * factor, busy_ms=run.busy_ms * factor
    )


def looped_latency_ms(costs: Costs, pinned: Flags) -> Floats:
    """What `latency_ms` must be for each pinned row to take the time that it now states, in this sequence."""
    by_row = np.zeros((len(costs), loop.ROW_COLUMNS))
    _run(costs, 1, 0.0, (by_row, _NO_TABLE, 1), pinned)
    return np.where(pinned, by_row[:, loop.ROW_WORK_MS] / np.maximum(costs.repeat, 1), costs.latency_ms)


def most_ticks(costs: Costs, loops: int) -> int:
    """An upper bound on the ticks of a run. Refuses a run that is too long to step through."""
    settings = costs.settings
    slowest_mhz = min(settings.lock_clock_mhz or math.inf, settings.start_clock_mhz or math.inf)
    own_mhz = costs.clock_mhz.min(initial=costs.profile.top_clock_mhz)
    slowest_mhz = min(slowest_mhz, governor_of(costs.profile).slowest_mhz(own_mhz))
    stretch = 1 - costs.compute_share + costs.compute_share * costs.clock_mhz / slowest_mhz
    longest_ms = loops * float(costs.repeat @ np.maximum(costs.latency_ms * np.maximum(stretch, 1), costs.launch_ms))
    if not longest_ms / costs.profile.tick_ms < _MOST_TICKS:
        raise GpuwhyError(
            f"These kernels could take over {_MOST_TICKS * costs.profile.tick_ms / _DAY_MS:.0f} days, which is the "
            "limit. Check that `latency_ms` is in milliseconds, and `repeat`; or predict one step, with `--loops`."
        )
    return math.ceil(longest_ms / costs.profile.tick_ms) + 2


def _run(
    costs: Costs, loops: int, phase_ms: float, outputs: tuple[Floats, Floats, int], pinned: Flags = _NONE_PINNED
) -> Run:
    numbers = (getattr(costs, name) for name in loop.Rows._fields[:-2])
    # One array type for all callers, since each other type would compile the loop again.
    columns = [a if a.flags.carray and a.dtype == np.float64 else np.array(a, dtype=np.float64) for a in numbers]
    rows = loop.Rows._make((*columns, costs.origin, pinned))
    state = governor_of(costs.profile).first_state(costs.settings)
    totals = loop.step_through(rows, int(loops), board_of(costs, phase_ms), state, *outputs)
    total_ms, total_mj, mhz_ms, mhz2_ms, busy_ms, lowest_mhz, highest_mhz, final_mhz = totals
    if total_ms == 0:
        top_mhz = costs.profile.top_clock_mhz
        return Run(0.0, 0.0, 0.0, top_mhz, 0.0, top_mhz, top_mhz, top_mhz)
    mean_mhz = min(max(mhz_ms / total_ms, lowest_mhz), highest_mhz)
    std_mhz = math.sqrt(max(mhz2_ms / total_ms - mean_mhz**2, 0.0)) if highest_mhz > lowest_mhz else 0.0
    return Run(total_ms, total_mj / 1e3, busy_ms, mean_mhz, std_mhz, lowest_mhz, highest_mhz, final_mhz)


def board_of(costs: Costs, phase_ms: float) -> loop.Board:
    profile, settings = costs.profile, costs.settings
    most_w = float(max(settings.power_limit_w or profile.power_limit_w, costs.power_w.max(initial=0.0)))
    most_w = _UNTRIMMED_W if governor_of(profile).holds_power_itself else most_w
    return loop.Board(
        governor=KINDS.index(profile.governor),
        idle_origin=_IDLE,
        tick_ms=float(profile.tick_ms),
        phase_ms=float(phase_ms % profile.tick_ms),
        top_mhz=float(profile.top_clock_mhz),
        start_mhz=float(settings.start_clock_mhz or profile.top_clock_mhz),
        ceiling_mhz=float(settings.lock_clock_mhz or math.inf),
        knee_mhz=float(profile.knee_mhz),
        floor_voltage=float(profile.floor_voltage),
        voltage_bend=float(profile.voltage_bend),
        idle_w=float(profile.idle_w),
        clock_w=float(profile.clock_w),
        most_w=most_w,
        most_owed_mj=loop.WINDOWS_OWED * most_w * profile.window_ticks * profile.tick_ms,
        queue_ms=float(loop.LAUNCH_QUEUE * settings.launch_ms(profile)),
    )


def _series(bins: Floats) -> Series:
    length_ms = bins[:, loop.BIN_MS]
    return Series(
        t_ms=np.round(np.cumsum(length_ms) - length_ms, 6),
        length_ms=length_ms,
        first_clock_mhz=bins[:, loop.BIN_FIRST_MHZ],
        clock_mhz=bins[:, loop.BIN_MHZ_MS] / length_ms,
        power_w=bins[:, loop.BIN_MJ] / length_ms,
        dram_w=bins[:, loop.BIN_DRAM_MJ] / length_ms,
        busy_share=bins[:, loop.BIN_BUSY_MS] / length_ms,
        throttled_share=bins[:, loop.BIN_HELD_MS] / length_ms,
    )

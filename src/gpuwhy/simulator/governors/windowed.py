"""Undoes the governor for a kernel that was timed in a short run from rest."""

import numpy as np

from gpuwhy.simulator.cost.demand import Demand, Floats
from gpuwhy.simulator.cost.row_demand import Rows
from gpuwhy.simulator.profiles.profile import Profile

RUNS_KEPT = 5  # a burst timing is taken as the mean of the fastest five runs, which from rest are the first


def burst_clock_mhz(profile: Profile, clock_mhz: Floats, burst_ms: Floats) -> Floats:
    """The mean clock over those runs. The window starts full of the top clock and fills with the kernel's own."""
    if not profile.windowed:
        return clock_mhz
    ticks = np.maximum(RUNS_KEPT * burst_ms / profile.tick_ms, 1e-30)
    window = profile.window_ticks
    headroom = sum((1 - tick / window) * np.clip(ticks - tick, 0, 1) for tick in range(window)) / ticks
    return np.asarray(clock_mhz + (profile.top_clock_mhz - clock_mhz) * headroom)


def looped_from_burst(rows: Rows, profile: Profile, burst_ms: Floats) -> Demand:
    """The same kernels, of the length that they would have in a loop.

    A real burst seldom starts from full rest, so the looped time lies between the timing itself and what a start from
    rest implies. Where the row has a shape, the shape's cost says where in this range.
    """
    demand, clock_mhz = rows.demand, rows.clock_mhz
    own_ms = np.maximum(demand.latency_ms(profile, clock_mhz), 1e-30)
    from_rest_mhz = burst_clock_mhz(profile, clock_mhz, burst_ms)
    from_rest_ms = burst_ms * own_ms / np.maximum(demand.latency_ms(profile, from_rest_mhz), 1e-30)
    return demand.scaled(np.fmin(np.maximum(rows.from_shape_ms, burst_ms), from_rest_ms) / own_ms)

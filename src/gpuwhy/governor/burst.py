"""Undoes the governor for a kernel that was timed in a short run from rest."""

import numpy as np

from gpuwhy.governor.demand import Demand, Floats
from gpuwhy.governor.profile import Profile

RUNS_KEPT = 5  # a burst timing is taken as the mean of the fastest five runs, which from rest are the first


def burst_clock_mhz(profile: Profile, clock_mhz: Floats, burst_ms: Floats) -> Floats:
    """The mean clock over those runs. The window starts full of the top clock and fills with the kernel's own."""
    if not profile.windowed:
        return clock_mhz
    ticks = np.maximum(RUNS_KEPT * burst_ms / profile.tick_ms, 1e-30)
    window = profile.window_ticks
    headroom = sum((1 - tick / window) * np.clip(ticks - tick, 0, 1) for tick in range(window)) / ticks
    return np.asarray(clock_mhz + (profile.top_clock_mhz - clock_mhz) * headroom)


def looped_from_burst(demand: Demand, profile: Profile, clock_mhz: Floats, burst_ms: Floats) -> Demand:
    """The same kernels, of the length that gives `burst_ms` at the clock of a burst."""
    at_burst_ms = demand.latency_ms(profile, burst_clock_mhz(profile, clock_mhz, burst_ms))
    return demand.scaled(burst_ms / np.maximum(at_burst_ms, 1e-30))

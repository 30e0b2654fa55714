"""Undoes the governor for a kernel that was timed in a short run from rest."""

import numpy as np

from gpuwhy.governor.demand import Demand, Floats
from gpuwhy.governor.profile import Profile
from gpuwhy.governor.rows import Rows

RUNS_KEPT = 5  # a burst timing is taken as the mean of the fastest five runs, which from rest are the first
_SHAPE_ERROR = 0.08  # how far a single kernel is from its shape's cost on T4 and L4, on average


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

    A real burst seldom starts from full rest, so its clock lies anywhere from the kernel's own to the top. Where the
    row has a shape, that says where in this range; the two estimates are weighed by their variances.
    """
    demand, clock_mhz = rows.demand, rows.clock_mhz
    own_ms = np.maximum(demand.latency_ms(profile, clock_mhz), 1e-30)

    def looped_if_timed_at(timed_mhz: Floats | float) -> Floats:
        return burst_ms * own_ms / np.maximum(demand.latency_ms(profile, timed_mhz), 1e-30)

    from_rest_ms = looped_if_timed_at(burst_clock_mhz(profile, clock_mhz, burst_ms))
    longest_ms = np.maximum(looped_if_timed_at(profile.top_clock_mhz), burst_ms)
    with np.errstate(divide="ignore", invalid="ignore"):
        clock_variance = np.log(longest_ms / burst_ms) ** 2 / 12  # of a uniform spread
        weight = clock_variance / (clock_variance + _SHAPE_ERROR**2) * profile.windowed
        weighed_ms = from_rest_ms ** (1 - weight) * np.clip(rows.from_shape_ms, burst_ms, longest_ms) ** weight
    return demand.scaled(np.where(np.isfinite(weighed_ms), weighed_ms, from_rest_ms) / own_ms)

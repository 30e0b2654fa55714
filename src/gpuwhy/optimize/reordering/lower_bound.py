"""A latency that no order of the tasks can beat, at any phase of the tick, if the constants are right.

A windowed governor only delays clock, it makes none: over a run, the integral of the clock f is at most that of the
kernels' own clocks c, plus what the window held at the start. So for any price p of a MHz,

    latency >= integral of (1 + p (f - c)) dt - p * start's surplus,

and each kernel's part of that integral is least at one clock, found in closed form. The price zero gives the plain
bound of every kernel at the top clock. Waits for the host count as c = top, and add nothing negative while
p <= 1 / (top - lowest clock).
"""

import numpy as np

from gpuwhy.optimize.reordering.workload import Workload

_PRICES = 17


def lower_bound_ms(workload: Workload) -> float:
    costs, profile = workload.costs, workload.costs.profile
    repeat = np.append(costs.repeat[:-1], len(workload.tasks) - 1)  # the fewest switches
    host_ms = float((costs.launch_ms * repeat).sum())
    if not profile.windowed:
        return max(float((costs.latency_ms * repeat).sum()), host_ms)
    own_mhz, top_mhz = costs.clock_mhz, profile.top_clock_mhz
    lowest_mhz, highest_mhz = min(own_mhz.min(), top_mhz), max(own_mhz.max(), top_mhz)
    fixed_ms = costs.latency_ms * (1 - costs.compute_share) * repeat
    cycles = costs.latency_ms * costs.compute_share * own_mhz * repeat
    # The first clock lingers for half a window and half a tick, and for up to a tick more by the phase.
    surplus = (top_mhz - lowest_mhz) * (profile.window_ms / 2 + 1.5 * profile.tick_ms)
    bounds_ms = [host_ms, float((fixed_ms + cycles / highest_mhz).sum())]
    for price in np.linspace(0, 1, _PRICES)[1:] / max(highest_mhz - lowest_mhz, 1.0):
        kept = 1 - price * own_mhz
        best_mhz = np.sqrt(np.maximum(cycles * kept, 0.0) / np.maximum(fixed_ms * price, 1e-100))
        best_mhz = np.clip(best_mhz, lowest_mhz, highest_mhz)
        bounds_ms.append(float(((fixed_ms + cycles / best_mhz) * (kept + price * best_mhz)).sum() - price * surplus))
    return max(bounds_ms)

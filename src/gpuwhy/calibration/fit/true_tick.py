"""The governor's tick, from the true clock: spins of known cycles, timed while the clock rises after a load."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpuwhy.calibration.fit.step_response import LEAST_HEIGHT_MHZ
from gpuwhy.calibration.measure.measurements import Trial
from gpuwhy.simulator.cost.demand import Floats

_TICKS_MS = np.arange(5, 60.25, 0.5)
_PHASES = np.arange(40) / 40
_RISEN = 0.95  # of the way to the top
_LEAST_RISES, _LEAST_SPINS = 3, 20
_AS_GOOD = 1.5  # short stairs also fit the spins that a step falls in, and so leave a little less
_ON_GRID = 0.7  # of what stairs of a tenth more or less leave


def tick_ms_of(loads: Sequence[Trial]) -> float | None:
    """The length of stair that fits the rises best, or None if they are no even stairs."""
    rises = [rise for load in loads for rise in _rises(load)]
    if len(rises) < _LEAST_RISES:
        return None
    spins, spent_ms = sum(len(mhz) for _, mhz in rises), sum(edges_ms[-1] for edges_ms, _ in rises)
    left = np.array([sum(_left_by_stairs(*rise, tick_ms) for rise in rises) for tick_ms in _TICKS_MS])
    # Half the tick fits as well as the tick, so each stair has a price.
    best = int(np.argmin(spins * np.log(np.maximum(left, 1e-9)) + np.log(spins) * spent_ms / _TICKS_MS))
    multiples = np.flatnonzero((_TICKS_MS % _TICKS_MS[best] == 0) & (left <= _AS_GOOD * left[best]))
    best = int(multiples.max(initial=best))
    others = np.abs(_TICKS_MS / _TICKS_MS[best] - 1)
    near = left[(others > 0.1) & (others < 0.3)]
    return float(_TICKS_MS[best]) if len(near) and left[best] < _ON_GRID * near.min() else None


def _rises(load: Trial) -> Iterator[tuple[Floats, Floats]]:
    """For each short rest, the edges of its spins and their clocks, until the top."""
    positions, runs = load.positions_and_runs
    cycles = np.array([kernel.m * (kernel.op == "spin") for kernel in load.kernels])[positions] * runs
    cycles[: load.settling_blocks] = 0
    for first, last in np.flatnonzero(np.diff(cycles > 0, prepend=False, append=False)).reshape(-1, 2):
        edges_ms = load.edges_ms[first : last + 1] - load.edges_ms[first]
        clocks_mhz = cycles[first:last] / np.diff(edges_ms) / 1e3
        low_mhz, high_mhz = np.median(clocks_mhz[:3]), np.median(clocks_mhz[-_LEAST_SPINS:])
        count = int(np.count_nonzero(clocks_mhz < low_mhz + _RISEN * (high_mhz - low_mhz))) + _LEAST_SPINS // 4
        if high_mhz - low_mhz > 2 * LEAST_HEIGHT_MHZ and _LEAST_SPINS <= count <= len(clocks_mhz):
            yield edges_ms[: count + 1], clocks_mhz[:count]


def _left_by_stairs(edges_ms: Floats, clocks_mhz: Floats, tick_ms: float) -> float:
    """The squared error that stairs of this length leave, at their best phase."""
    lengths_ms, rises_mhz = np.diff(edges_ms), clocks_mhz - clocks_mhz.mean()
    bounds_ms = ((np.arange(-1, edges_ms[-1] / tick_ms + 1) + _PHASES[:, None]) * tick_ms).clip(0, edges_ms[-1])
    sums = np.diff(np.interp(bounds_ms, edges_ms, np.append(0, np.cumsum(rises_mhz * lengths_ms))))
    return float(rises_mhz**2 @ lengths_ms - (sums**2 / np.maximum(np.diff(bounds_ms), 1e-9)).sum(axis=1).max())

"""One run of the step experiment, and what can be measured on it."""

from dataclasses import dataclass

import numpy as np

from gpuwhy.calibration.measure.measurements import Trial
from gpuwhy.simulator.cost.demand import Floats

LEAST_STEPS = 3
SETTLED_MS = 150.0  # the end of each part, taken as settled
AT_ONCE_MS = 8.0  # well under any tick that readings can resolve to a window
RAMP = (0.08, 0.92)  # progress outside this is lost in the hunting of the settled clock
LONGEST_DELAY_MS = 60


@dataclass(frozen=True)
class Step:
    """ReLU until `down_ms`, timed blocks of the matmul until `up_ms`, and ReLU again."""

    trial: Trial
    down_ms: float
    up_ms: float
    low_mhz: float
    high_mhz: float

    @property
    def rise_ms(self) -> float:
        """From the matmul's end until a reading is nearly at ReLU's clock."""
        polled_ms, clock_mhz = self.trial.readings
        risen = (polled_ms > self.up_ms) & (self.progress(clock_mhz) >= RAMP[1])
        return float(polled_ms[np.argmax(risen)] - self.up_ms)

    def progress(self, clock_mhz: Floats) -> Floats:
        """0 at the matmul's clock and 1 at ReLU's."""
        return (clock_mhz - self.low_mhz) / (self.high_mhz - self.low_mhz)

    @property
    def descent(self) -> tuple[Floats, Floats]:
        """The edges of the matmul's blocks, and each one's time relative to a settled one's."""
        edges_ms = self.trial.edges_ms[1:-1]
        lengths_ms = np.diff(edges_ms)
        return edges_ms, lengths_ms / lengths_ms[edges_ms[1:] > self.up_ms - SETTLED_MS].mean()

    @property
    def late_drift(self) -> float:
        """How much the matmul still slows during the part that is taken as settled, as a share of the height."""
        edges_ms, times = self.descent
        earlier, later = np.array_split(times[edges_ms[1:] > self.up_ms - SETTLED_MS].repeat(2), 2)
        return float((later.mean() - earlier.mean()) / (1 - self.low_mhz / self.high_mhz))

    @property
    def head_start(self) -> float:
        edges_ms, times = self.descent
        early = max(int((edges_ms[1:] <= self.down_ms + AT_ONCE_MS).sum()), 1)
        return float(1 / times[:early].mean() - 1)

    def changes(self) -> tuple[Floats, Floats, Floats]:
        """When the reading changed, from what, and to what."""
        polled_ms, clock_mhz = self.trial.readings
        at = np.flatnonzero(np.diff(clock_mhz))
        return (polled_ms[at] + polled_ms[at + 1]) / 2, clock_mhz[at], clock_mhz[at + 1]

    def periods_and_times(self, delay_ms: float) -> Floats:
        """For each block of the matmul, one over its mean clock as read `delay_ms` later, and its relative time."""
        polled_ms, clock_mhz = self.trial.readings
        bounds_ms = np.concatenate((polled_ms[:1], (polled_ms[1:] + polled_ms[:-1]) / 2, polled_ms[-1:]))
        cycles = np.concatenate(([0.0], np.cumsum(clock_mhz * np.diff(bounds_ms))))
        edges_ms, times = self.descent
        block_cycles = np.diff(np.interp(edges_ms + delay_ms, bounds_ms, cycles))
        inside = (edges_ms[1:] + LONGEST_DELAY_MS < self.up_ms) & (block_cycles > 0)
        return np.array([np.diff(edges_ms)[inside] / block_cycles[inside], times[inside]])


def step_of(trial: Trial) -> Step | None:
    if len(trial.blocks) < 3:
        return None
    down_ms, up_ms, end_ms = trial.edges_ms[[1, -2, -1]].tolist()
    low, high = (trial.clocks_between(to_ms - SETTLED_MS, to_ms) for to_ms in (up_ms, end_ms))
    return Step(trial, down_ms, up_ms, float(low.mean()), float(high.mean())) if len(low) and len(high) else None

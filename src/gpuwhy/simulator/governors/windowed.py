"""At each tick, the clock is set to the time-weighted mean of the kernels' own clocks over a window of ticks."""

from collections.abc import Callable, Iterator

import numpy as np

from gpuwhy.model.result import Note
from gpuwhy.simulator.cost.costs import Costs, Settings
from gpuwhy.simulator.cost.demand import Demand, Floats
from gpuwhy.simulator.governors import NO_DROOP, Governor

# Positions in the state. From the last one on, it has each tick's integral of the kernels' own clocks.
_WINDOW_MS, _OLDEST_TICK, _TICKS = range(3)
_PRICES = 17


class Windowed(Governor):
    holds_power_itself = False
    droop = NO_DROOP

    @property
    def description(self) -> str:
        return (
            f"Every {self.profile.tick_ms:g} ms it sets the clock to the mean of the kernels' own clocks over the last "
            f"{self.profile.window_ms:g} ms, so a kernel whose own clock is low slows its neighbours."
        )

    @property
    def settling_ms(self) -> float:
        return self.profile.window_ms

    def first_state(self, settings: Settings) -> Floats:
        tick_ms, ticks = self.profile.tick_ms, self.profile.window_ticks
        start_mhz = settings.start_clock_mhz or self.profile.top_clock_mhz
        return np.array([ticks * tick_ms, _TICKS, *[start_mhz * tick_ms] * ticks], dtype=float)

    @staticmethod
    def clock_for_kernel(state: Floats, clock_mhz: float, own_mhz: float, highest_mhz: float) -> float:
        return clock_mhz

    @staticmethod
    def clock_at_tick(state: Floats, clock_mhz: float, wanted_mhz_ms: float, drawn_mj: float) -> float:
        oldest = int(state[_OLDEST_TICK])
        state[oldest] = wanted_mhz_ms
        state[_OLDEST_TICK] = oldest + 1 if oldest + 1 < len(state) else _TICKS
        total = 0.0
        for tick in range(_TICKS, len(state)):  # a slice would cost a fifth of the tick's time
            total += state[tick]
        return float(total / state[_WINDOW_MS])

    def slowest_mhz(self, own_mhz: float) -> float:
        return own_mhz

    def burst_clock_mhz(self, own_mhz: Floats, highest_mhz: Floats, run_ms: Floats, runs: int) -> Floats:
        """The window starts full of the top clock, and fills with the kernel's own."""
        ticks, window = np.maximum(runs * run_ms / self.profile.tick_ms, 1e-30), self.profile.window_ticks
        headroom = sum((1 - tick / window) * np.clip(ticks - tick, 0, 1) for tick in range(window)) / ticks
        return np.asarray(own_mhz + (self.profile.top_clock_mhz - own_mhz) * headroom)

    def undo_sequence(self, as_timed: Demand, replay: Callable[[Demand], Demand]) -> Demand:
        """The clock follows from the kernels' own clocks and their durations alone, so one pass is exact."""
        return replay(as_timed)

    def lower_bound_ms(self, costs: Costs) -> float:
        """A window only delays clock, it makes none: over a run, the integral of the clock f is at most that of the
        kernels' own clocks c, plus what the window held at the start. So for any price p of a MHz,

            latency >= integral of (1 + p (f - c)) dt - p * start's surplus,

        and each kernel's part of that integral is least at one clock, found in closed form. The price zero gives the
        plain bound of every kernel at the top clock. Waits for the host count as c = top, and add nothing negative
        while p <= 1 / (top - lowest clock).
        """
        own_mhz, top_mhz = costs.clock_mhz, self.profile.top_clock_mhz
        lowest_mhz, highest_mhz = min(own_mhz.min(), top_mhz), max(own_mhz.max(), top_mhz)
        fixed_ms = costs.latency_ms * (1 - costs.compute_share) * costs.repeat
        cycles = costs.latency_ms * costs.compute_share * own_mhz * costs.repeat
        # The first clock lingers for half a window and half a tick, and for up to a tick more by the phase.
        surplus = (top_mhz - lowest_mhz) * (self.profile.window_ms / 2 + 1.5 * self.profile.tick_ms)
        bounds_ms = [(fixed_ms + cycles / highest_mhz).sum()]
        for price in np.linspace(0, 1, _PRICES)[1:] / max(highest_mhz - lowest_mhz, 1.0):
            kept = 1 - price * own_mhz
            best_mhz = np.sqrt(np.maximum(cycles * kept, 0.0) / np.maximum(fixed_ms * price, 1e-100))
            best_mhz = np.clip(best_mhz, lowest_mhz, highest_mhz)
            bounds_ms.append(((fixed_ms + cycles / best_mhz) * (kept + price * best_mhz)).sum() - price * surplus)
        return float(max(bounds_ms))

    def assumptions(self) -> Iterator[Note]:
        if not self.profile.was_measured("tick_ms"):
            yield Note(
                "simulated_governor",
                f"The GPU is taken to reset its clock every {self.profile.tick_ms:g} ms, to suit the last "
                f"{self.profile.window_ms:g} ms of work, as one study saw. That a run starts at the "
                "top clock, and that gaps count as time at it, is gpuwhy's assumption.",
            )

    def note_on_reordering(self) -> Note:
        return Note(
            "simulated_gain", "No reordering gain has been measured under this governor. `Plan.measure` times yours."
        )


GOVERNOR = Windowed

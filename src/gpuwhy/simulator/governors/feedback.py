"""The clock follows the power drawn, as on the one H100 that was measured. The causes below are inferred.

1. At once, tensor cores run a fixed share under the clock that is set, and no kernel draws more than a peak.
2. At each tick, the set clock moves by how far the tick's power was from a target, and rises only so fast.
3. That target is a little over the limit, unless less is needed to bring a long mean of power to the limit.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note
from gpuwhy.simulator.cost.costs import Costs, Settings
from gpuwhy.simulator.cost.demand import Demand, Floats, resting_power_w, voltage_squared
from gpuwhy.simulator.governors import Droop, Governor

# Positions in the state: constants, then memory. From the last one on, it has each recent tick's energy.
_TOP_MHZ, _LOWEST_MHZ, _TENSOR_SHARE, _MHZ_PER_MJ, _RISE_MHZ, _SHORT_MJ, _WINDOW_MJ, _AHEAD_TICKS, _EXPIRED = range(9)
_SET_MHZ, _HIGHEST_MHZ, _KERNEL_SHARE, _RECENT_MJ, _OLDEST_TICK, _TICKS = range(9, 15)
_SETTLINGS_IN_WINDOW = 5  # the long mean acts only on a load that is over the limit for most of it
_BURST_TICKS = 2  # from rest, the set clock takes about this long to come under a heavy kernel's highest
_MOST_REPLAYS, _SAME_LENGTH = 8, 1e-4
_CLOCK_CELLS, _PRICES = 96, 9


@dataclass(frozen=True)
class Constants:
    """A profile's `governor_constants`. Powers are shares of the power limit."""

    tensor_clock_share: float  # of the set clock, which a kernel on tensor cores gets
    peak_power_share: float  # the most that any kernel draws, whatever limit the user sets
    short_power_share: float  # what a tick is held to while the long mean has room
    gain_mhz_per_ms: float  # how fast the set clock moves while the power is a whole limit off its target
    rise_mhz_per_ms: float  # the fastest that it rises
    lookahead_ms: float  # the time in which the long mean is to be brought to the limit


class Feedback(Governor):
    holds_power_itself = True

    def __post_init__(self) -> None:
        given = self.profile.governor_constants
        if lacking := [field.name for field in fields(Constants) if not given.get(field.name, 0) > 0]:
            raise GpuwhyError(f"A feedback governor needs a positive {', '.join(lacking)} in `governor_constants`.")
        if given["tensor_clock_share"] > 1 or self.profile.window_ticks < 2:
            raise GpuwhyError("A feedback governor needs a tensor_clock_share of 1 or less, and two ticks in a window.")

    @cached_property
    def constants(self) -> Constants:
        return Constants(*(self.profile.governor_constants[field.name] for field in fields(Constants)))

    @property
    def description(self) -> str:
        return (
            f"Every {self.profile.tick_ms:g} ms it moves the clock to hold the power near "
            f"{self.constants.short_power_share:.0%} of the limit, and its mean over {self.profile.window_ms:,g} ms at "
            "the limit. So a heavy kernel runs faster between light ones than in a loop."
        )

    @property
    def settling_ms(self) -> float:
        return self.profile.window_ms / _SETTLINGS_IN_WINDOW

    @property
    def droop(self) -> Droop:
        return Droop(self.constants.tensor_clock_share, self.constants.peak_power_share * self.profile.power_limit_w)

    def first_state(self, settings: Settings) -> Floats:
        """A run that starts under the top clock is taken to have been at the limit, and any other to have rested."""
        profile, tick_ms, top_mhz = self.profile, self.profile.tick_ms, self.profile.top_clock_mhz
        limit_w, start_mhz = settings.power_limit_w or profile.power_limit_w, settings.start_clock_mhz or top_mhz
        held_w = profile.held_share * limit_w
        tick_mj = tick_ms * (held_w if start_mhz < top_mhz else min(resting_power_w(profile, top_mhz), held_w))
        ahead_ticks = min(max(self.constants.lookahead_ms / tick_ms, 1), profile.window_ticks - 1)
        kept_ticks = profile.window_ticks - int(ahead_ticks)
        state = np.full(_TICKS + kept_ticks, float(tick_mj))
        state[[_TOP_MHZ, _LOWEST_MHZ, _SET_MHZ, _HIGHEST_MHZ]] = top_mhz, profile.lowest_clock_mhz, start_mhz, top_mhz
        state[[_TENSOR_SHARE, _KERNEL_SHARE]] = self.constants.tensor_clock_share, 1
        state[[_MHZ_PER_MJ, _RISE_MHZ]] = self._mhz_per_mj, self.constants.rise_mhz_per_ms * tick_ms
        state[[_SHORT_MJ, _WINDOW_MJ]] = self._short_w(settings) * tick_ms, held_w * profile.window_ms
        state[[_AHEAD_TICKS, _EXPIRED]] = ahead_ticks, ahead_ticks % 1
        state[[_RECENT_MJ, _OLDEST_TICK]] = kept_ticks * tick_mj, _TICKS
        return state

    @staticmethod
    def clock_for_kernel(state: Floats, clock_mhz: float, own_mhz: float, highest_mhz: float) -> float:
        state[_HIGHEST_MHZ] = highest_mhz
        state[_KERNEL_SHARE] = max(highest_mhz / state[_TOP_MHZ], state[_TENSOR_SHARE])
        return float(min(highest_mhz, max(state[_SET_MHZ] * state[_KERNEL_SHARE], state[_LOWEST_MHZ])))

    @staticmethod
    def clock_at_tick(state: Floats, clock_mhz: float, wanted_mhz_ms: float, drawn_mj: float) -> float:
        at = int(state[_OLDEST_TICK])
        state[_RECENT_MJ] += drawn_mj - state[at]
        state[at] = drawn_mj
        oldest = at + 1 if at + 1 < len(state) else _TICKS
        state[_OLDEST_TICK] = oldest
        # What will still be in the window after the lookahead leaves this much for each tick until then.
        left_mj = (state[_WINDOW_MJ] - state[_RECENT_MJ] + state[_EXPIRED] * state[oldest]) / state[_AHEAD_TICKS]
        step_mhz = min(state[_MHZ_PER_MJ] * (min(left_mj, state[_SHORT_MJ]) - drawn_mj), state[_RISE_MHZ])
        state[_SET_MHZ] = min(max(state[_SET_MHZ] + step_mhz, state[_LOWEST_MHZ]), state[_TOP_MHZ])
        return float(min(state[_HIGHEST_MHZ], max(state[_SET_MHZ] * state[_KERNEL_SHARE], state[_LOWEST_MHZ])))

    def slowest_mhz(self, own_mhz: float) -> float:
        return min(own_mhz, self.profile.lowest_clock_mhz)

    def burst_clock_mhz(self, own_mhz: Floats, highest_mhz: Floats, run_ms: Floats, runs: int) -> Floats:
        unanswered = np.minimum(_BURST_TICKS * self.profile.tick_ms / np.maximum(runs * run_ms, 1e-30), 1.0)
        return own_mhz + (highest_mhz - own_mhz) * unanswered

    def undo_sequence(self, as_timed: Demand, replay: Callable[[Demand], Demand]) -> Demand:
        """The clocks depend on the kernels' energy, and that on their work, which is what the clocks are to tell."""
        found = as_timed
        for _ in range(_MOST_REPLAYS):
            earlier, found = found, replay(found)
            if np.abs(found.core_mj - earlier.core_mj).sum() <= _SAME_LENGTH * found.core_mj.sum():
                break
        return replace(found, dram_mj=earlier.dram_mj, core_mj=earlier.core_mj)  # with which it ran as timed

    def lower_bound_ms(self, costs: Costs) -> float:
        """No kernel runs above its highest clock. And the set clock falls in step with each joule over the short
        target, so a run's energy E is at most that target P times the latency, plus a surplus that takes the clock
        from the top to the lowest. For any price p of a joule, then,

            latency >= (1 - p P) latency + p E - p surplus,

        and each kernel's part of that is least at one clock. Waits add nothing negative while p <= 1 / P.
        """
        profile, short_w = self.profile, self._short_w(costs.settings)
        highest_mhz = np.minimum(costs.highest_mhz, costs.settings.lock_clock_mhz or np.inf)
        fixed_ms, cycles = costs.latency_ms * (1 - costs.compute_share), costs.latency_ms * costs.compute_share
        columns = [fixed_ms, cycles * costs.clock_mhz, highest_mhz, costs.dram_mj, costs.core_mj, costs.resting_scale]
        table = pl.DataFrame(columns, orient="col").with_columns(repeat=costs.repeat).filter(costs.latency_ms > 0)
        kinds = table.group_by(pl.exclude("repeat"), maintain_order=True).sum().to_numpy()
        fixed_ms, cycles, highest_mhz, dram_mj, core_mj, resting_scale, repeat = kinds.T
        plain_ms = float((fixed_ms + cycles / highest_mhz) @ repeat)

        def energy_mj(clock_mhz: Floats, run_ms: Floats) -> Floats:
            resting_mj = resting_scale * resting_power_w(profile, clock_mhz) * run_ms
            return np.asarray(dram_mj + core_mj * voltage_squared(profile, clock_mhz) + resting_mj)

        top_mhz = max(profile.top_clock_mhz, costs.settings.start_clock_mhz or 0)
        cells_mhz = np.linspace(profile.lowest_clock_mhz, top_mhz, _CLOCK_CELLS + 1)
        prices = np.linspace(0, 1 / short_w, _PRICES)[1:, None]
        least_ms, most_w = np.full((len(prices), len(repeat)), np.inf), 0.0
        for low_mhz, high_mhz in pairwise(cells_mhz):
            slow_mhz, fast_mhz = np.minimum(highest_mhz, low_mhz), np.minimum(highest_mhz, high_mhz)
            run_ms = fixed_ms + cycles / fast_mhz
            least_ms = np.minimum(least_ms, (1 - prices * short_w) * run_ms + prices * energy_mj(slow_mhz, run_ms))
            most_w = (energy_mj(fast_mhz, run_ms) / run_ms).max(initial=resting_power_w(profile, high_mhz))
            if low_mhz - self._mhz_per_mj * profile.tick_ms * (most_w - short_w) < profile.lowest_clock_mhz:
                return plain_ms  # the lowest clock could cut a fall short, and forgive energy
        surplus_mj = (top_mhz - profile.lowest_clock_mhz) / self._mhz_per_mj + profile.tick_ms * (short_w + most_w)
        if (highest_mhz > top_mhz).any():
            return plain_ms
        return max(plain_ms, float((least_ms @ repeat - prices[:, 0] * surplus_mj).max()))

    def assumptions(self) -> Iterator[Note]:
        if not self.profile.was_measured("governor_constants.gain_mhz_per_ms"):
            yield Note(
                "feedback_governor",
                "How the clock follows the power was measured on one H100 SXM at 700 W, and on no other card. Matmuls "
                "are taken to run on typical values: a matmul of all zeros drew less power, and ran a quarter faster.",
            )

    def note_on_reordering(self) -> Note:
        return Note(
            "simulated_gain",
            "This gain is simulated. On one H100, alternating heavy and light kernels saved 5 to 8%. `Plan.measure` "
            "times yours.",
        )

    @property
    def _mhz_per_mj(self) -> float:
        return self.constants.gain_mhz_per_ms / self.profile.power_limit_w

    def _short_w(self, settings: Settings) -> float:
        return self.constants.short_power_share * (settings.power_limit_w or self.profile.power_limit_w)


GOVERNOR = Feedback

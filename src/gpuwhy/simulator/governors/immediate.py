"""Each kernel runs at its own characteristic clock, as the frequency paper saw on an A100."""

from collections.abc import Callable, Iterator

import numpy as np

from gpuwhy.model.result import Note
from gpuwhy.simulator.cost.costs import Costs, Settings
from gpuwhy.simulator.cost.demand import Demand, Floats
from gpuwhy.simulator.governors import NO_DROOP, Governor


class Immediate(Governor):
    description = "It runs each kernel at its own clock, whatever came before."
    settling_ms = 0.0
    holds_power_itself = False
    droop = NO_DROOP

    def first_state(self, settings: Settings) -> Floats:
        return np.zeros(0)

    @staticmethod
    def clock_for_kernel(state: Floats, clock_mhz: float, own_mhz: float, highest_mhz: float) -> float:
        return own_mhz

    @staticmethod
    def clock_at_tick(state: Floats, clock_mhz: float, wanted_mhz_ms: float, drawn_mj: float) -> float:
        return clock_mhz

    def slowest_mhz(self, own_mhz: float) -> float:
        return own_mhz

    def burst_clock_mhz(self, own_mhz: Floats, highest_mhz: Floats, run_ms: Floats, runs: int) -> Floats:
        return own_mhz

    def undo_sequence(self, as_timed: Demand, replay: Callable[[Demand], Demand]) -> Demand:
        return as_timed

    def lower_bound_ms(self, costs: Costs) -> float:
        return float((costs.latency_ms * costs.repeat).sum())

    def assumptions(self) -> Iterator[Note]:
        yield from ()

    def note_on_reordering(self) -> Note:
        return Note(
            "immediate_governor",
            "This GPU's governor is taken as immediate: each kernel runs at its own clock whatever came before, so "
            "there is nothing to gain from the clock. `gpuwhy calibrate` tests that on your card.",
        )


GOVERNOR = Immediate

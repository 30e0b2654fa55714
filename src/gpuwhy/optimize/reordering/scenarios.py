"""Judges an order by its mean over the governor's tick phase and over errors in the constants."""

from dataclasses import dataclass, replace

import numpy as np

from gpuwhy.optimize.reordering.tasks import Indices
from gpuwhy.optimize.reordering.workload import NO_TASK, Order, Workload
from gpuwhy.simulator.cost.costs import Costs
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.simulate import simulate, simulate_in_detail

# Errors are even within these shares. They are assumptions: wide enough that no plan leans on exact timing.
LATENCY_ERROR = 0.10  # of each task's kernel times
CLOCK_ERROR = 0.15  # of how far under the top clock each task's kernels settle
WINDOW_ERROR = 0.10  # of the tick and the window together
SWITCH_PRICE_MS = 0.01  # what a change of task must gain to be worth making: about the runner's own time for it


@dataclass(frozen=True, eq=False)
class Scenario:
    """Factors have an entry for each task, and a last one for switches."""

    phase_share: float
    time_factor: Floats
    dip_factor: Floats
    window_factor: float

    def with_governor(self, costs: Costs) -> Costs:
        tick_ms, window_ms = (self.window_factor * ms for ms in (costs.profile.tick_ms, costs.profile.window_ms))
        return replace(costs, profile=replace(costs.profile, tick_ms=tick_ms, window_ms=window_ms))

    def applied(self, costs: Costs, task_of_row: Indices) -> Costs:
        time_factor = self.time_factor[task_of_row]
        return replace(
            self.with_governor(costs),
            latency_ms=costs.latency_ms * time_factor,
            clock_mhz=shifted_mhz(costs.clock_mhz, costs.profile.top_clock_mhz, self.dip_factor[task_of_row]),
            dram_mj=costs.dram_mj * time_factor,
            core_mj=costs.core_mj * time_factor,
        )


def shifted_mhz(clock_mhz: Floats, top_mhz: float, dip_factor: Floats) -> Floats:
    """The dip is scaled in logarithms, so that no clock falls to zero."""
    return np.asarray(top_mhz * np.exp(np.log(clock_mhz / top_mhz) * dip_factor))


def scenarios(count: int, tasks: int, seed: int) -> list[Scenario]:
    """Pairs with opposite errors. Any first 2, 4, 8, ... of them spread evenly over the tick."""
    errors = np.random.default_rng(seed).uniform(-1, 1, (count // 2, 2 * tasks + 1))
    return [
        Scenario(
            phase_share=int(f"{number:06b}"[::-1], 2) / 64 + 0.5 / count,
            time_factor=np.append(1 + LATENCY_ERROR * error[:tasks], 1.0),
            dip_factor=np.append(1 + CLOCK_ERROR * error[tasks:-1], 1.0),
            window_factor=float(1 + WINDOW_ERROR * error[-1]),
        )
        for number, error in enumerate(sign * error for error in errors for sign in (1, -1))
    ]


@dataclass(frozen=True, eq=False)
class Judged:
    """An order as `predict` replays it, and in each scenario."""

    order: Order
    latency_ms: float
    energy_j: float
    mean_clock_mhz: float
    waiting_ms: float  # for the host, or in idle rows
    finishes_ms: Floats  # of each task
    latencies_ms: Floats
    energies_j: Floats
    switches: int

    def replayed(self, objective: str) -> float:
        return self.energy_j if objective == "energy" else self.latency_ms

    def in_scenarios(self, objective: str) -> Floats:
        return self.energies_j if objective == "energy" else self.latencies_ms

    def priced_mean(self, objective: str) -> float:
        return float(self.in_scenarios(objective).mean() * (1 + SWITCH_PRICE_MS * self.switches / self.latency_ms))


def judge(workload: Workload, order: Order, cases: list[Scenario]) -> Judged:
    costs, task_of_row = workload.costs.take(order.rows, order.counts), workload.task_of_row[order.rows]
    replay, by_row, _ = simulate_in_detail(costs, most_bins=1)
    finishes_ms = np.zeros(len(workload.tasks) + 1)
    np.maximum.at(finishes_ms, task_of_row, np.cumsum(by_row.time_ms))
    runs = []
    for case in cases:
        changed = case.applied(costs, task_of_row)
        runs.append(simulate(changed, phase_ms=case.phase_share * changed.profile.tick_ms))
    return Judged(
        order=order,
        latency_ms=replay.latency_ms,
        energy_j=replay.energy_j,
        mean_clock_mhz=replay.mean_clock_mhz,
        waiting_ms=replay.latency_ms - replay.busy_ms,
        finishes_ms=finishes_ms[:NO_TASK],
        latencies_ms=np.array([run.latency_ms for run in runs]),
        energies_j=np.array([run.energy_j for run in runs]),
        switches=int(np.count_nonzero(np.diff(task_of_row[task_of_row != NO_TASK]))),
    )

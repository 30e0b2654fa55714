"""A feedback governor's constants: those with which the simulator replays a long load's times best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from gpuwhy.calibration.fit.profile import table_of
from gpuwhy.calibration.fit.true_tick import tick_ms_of
from gpuwhy.calibration.measure.experiments import REST_MS
from gpuwhy.calibration.measure.measurements import Trial
from gpuwhy.calibration.solvers import global_search
from gpuwhy.model.kernels import Kernels
from gpuwhy.simulator.cost.costs import Costs, Settings
from gpuwhy.simulator.cost.demand import Floats, resting_power_w, voltage_squared
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from gpuwhy.simulator.profiles.profile import Profile, with_constants
from gpuwhy.simulator.simulate import simulate_in_detail

_BOUNDS = {
    "short_power_share": (1.0, 1.35),
    "gain_mhz_per_ms": (2.0, 80.0),
    "rise_mhz_per_ms": (0.5, 20.0),
    "lookahead_ms": (30.0, 500.0),
}
_MEMORIES_MS = (250.0, 1.1 * REST_MS)  # the window less half the lookahead, which alone sets the period of the swings
_ENERGIES = (0.9, 1.1)  # of the matmul, since its mean over a few swings is not quite its looped time
_ROW_MS = 10.0  # blocks are joined to about this length
_FIRST_MS = 8.0  # of the load, before the governor can have answered
_LEAST_ROWS = 50
_MOST_LEFT = 0.72  # of the spread of the load's times; sequences on a real H100 left 0.3 to 0.6
_MOST_SEARCHES = 3
_OF_THE_WINDOW = ("window_ms", "governor_constants.lookahead_ms", "governor_constants.short_power_share")
_SHOWS_WINDOW = 1.15  # any other window leaves this many times as much


@dataclass(frozen=True, eq=False)
class _Load:
    """The simulator's rows for one run after its rest, and the times that they took."""

    costs: Costs
    time_ms: Floats

    @classmethod
    def of(cls, trial: Trial, profile: Profile) -> Self | None:
        positions, runs = trial.positions_and_runs[:, trial.settling_blocks :]
        edges_ms = trial.edges_ms[trial.settling_blocks :]
        matmul, spent_ms, is_matmul = trial.kernels[positions[0]], np.diff(edges_ms), positions == positions[0]
        looping = np.logical_and.accumulate(is_matmul)
        late = looping & (edges_ms[1:] - edges_ms[0] > spent_ms[looping].sum() / 4)
        readings_mhz = trial.clocks_between(edges_ms[:-1][late][0], edges_ms[1:][late][-1])
        firsts = np.flatnonzero(np.diff(edges_ms[:-1] // _ROW_MS, prepend=-1) + np.diff(is_matmul, prepend=False))
        spin = trial.kernels[positions[np.argmin(is_matmul)]]
        if not (matmul.flops and len(readings_mhz) and len(firsts) >= _LEAST_ROWS):
            return None
        top_mhz, own_ms = profile.top_clock_mhz, spent_ms[late].sum() / runs[late].sum()
        table = table_of([matmul, spin]).with_columns(
            latency_ms=pl.Series([own_ms, spin.m / top_mhz / 1e3]),
            clock_mhz=pl.Series([readings_mhz.mean(), top_mhz]),
            compute_share=pl.Series([None, 1.0], dtype=pl.Float64),
            power_w=pl.Series([profile.held_share * profile.power_limit_w, resting_power_w(profile, top_mhz)]),
        )
        costs = cost_kernels(Kernels(table, "the measurements"), profile, Settings(launch_us=0))
        early = max(int(np.searchsorted(edges_ms[1:] - edges_ms[0], _FIRST_MS)), 1)
        first_ms, share = np.median(spent_ms[:early] / runs[:early]), costs.compute_share[0]
        highest_mhz = costs.clock_mhz[0] * share / max(first_ms / own_ms - 1 + share, 1e-9)
        costs = replace(costs, highest_mhz=np.array([np.clip(highest_mhz, costs.clock_mhz[0], top_mhz), top_mhz]))
        rows = costs.take(1 - is_matmul[firsts], np.add.reduceat(runs, firsts))
        return cls(rows, np.add.reduceat(spent_ms, firsts))

    def errors(self, profile: Profile, energy: float, phase: float) -> Floats:
        costs = replace(self.costs, profile=profile, core_mj=energy * self.costs.core_mj)
        by_row = simulate_in_detail(costs, phase_ms=phase * profile.tick_ms, most_bins=1)[1]
        return np.asarray(np.log(by_row.time_ms / self.time_ms))

    @property
    def spread(self) -> float:
        """The error with each kernel at its own clock throughout."""
        return float(np.abs(np.log(self.costs.latency_ms * self.costs.repeat / self.time_ms)).mean())

    def peak_w(self, energy: float) -> float:
        costs, clock_mhz = self.costs, self.costs.highest_mhz[0]
        run_ms = costs.latency_ms[0] * (1 - costs.compute_share[0] * (1 - costs.clock_mhz[0] / clock_mhz))
        work_mj = costs.dram_mj[0] + energy * costs.core_mj[0] * voltage_squared(costs.profile, clock_mhz)
        return float(work_mj / run_ms + resting_power_w(costs.profile, clock_mhz))


def with_feedback_constants(profile: Profile, trials: Sequence[Trial], source: str) -> Profile | None:
    """None if no constants explain the load. The clock swings, so the misfit has many dips and the search is global."""
    if not (loads := [load for trial in trials if (load := _Load.of(trial, profile))]):
        return None
    if tick_ms := tick_ms_of(trials):
        profile = with_constants(profile, {"tick_ms": tick_ms}, source)

    def tried(logs: Floats) -> Profile:
        *constants, memory_ms = np.exp(logs[: len(_BOUNDS) + 1]).tolist()
        own = profile.governor_constants | dict(zip(_BOUNDS, constants, strict=True))
        ticks = round((memory_ms + own["lookahead_ms"] / 2) / profile.tick_ms)
        return replace(profile, governor_constants=own, window_ms=ticks * profile.tick_ms)

    def misfit(values: Floats) -> float:
        trial, (energy, *phases) = tried(values), values[len(_BOUNDS) + 1 :]
        errors = (load.errors(trial, energy, phase) for load, phase in zip(loads, phases, strict=True))
        return float(np.mean([np.abs(one).mean() for one in errors]))

    bounds = [*np.log([*_BOUNDS.values(), _MEMORIES_MS]), _ENERGIES, *[(0.0, 1.0)] * len(loads)]
    other_windows = [np.log(factor) * (np.arange(len(bounds)) == len(_BOUNDS)) for factor in (0.8, 1.25)]
    fits = []
    for seed in range(_MOST_SEARCHES):  # one can end where the window does not matter, though a better place exists
        left = misfit(best := global_search(misfit, *np.transpose(bounds), size=64, rounds=90, seed=seed))
        fits.append((left, min(misfit(best + step) for step in other_windows) > _SHOWS_WINDOW * left, best))
        left, shows_window, best = min(fits, key=lambda fit: fit[0])
        if shows_window:
            break
    if left > _MOST_LEFT * np.mean([load.spread for load in loads]):
        return None
    found, energy = tried(best), best[len(_BOUNDS) + 1]
    peak_share = float(np.mean([load.peak_w(energy) for load in loads])) / profile.power_limit_w
    constants = {name: found.governor_constants[name] for name in _BOUNDS} | {"peak_power_share": peak_share}
    values = {f"governor_constants.{name}": float(f"{value:.3g}") for name, value in constants.items()}
    values["window_ms"] = found.window_ms
    unsure = {} if shows_window else {name: values[name] for name in _OF_THE_WINDOW}
    return with_constants(with_constants(profile, values, source), unsure, "assumed, as one of many that fit the load")

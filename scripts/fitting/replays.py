"""The public experiments run again on a profile, for fitting it and for checking it."""

from collections.abc import Callable

import numpy as np
import polars as pl

from fitting import measurements
from fitting.measurements import table_of
from gpuwhy.model.kernels import Kernels
from gpuwhy.simulator.cost.costs import Settings
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.cost.from_kernels import BURST_RUNS, cost_kernels
from gpuwhy.simulator.cost.roofline import demand_of
from gpuwhy.simulator.cost.row_demand import top_clocks_mhz
from gpuwhy.simulator.cost.shapes import Shapes
from gpuwhy.simulator.governors import governor_of
from gpuwhy.simulator.profiles.profile import Profile
from gpuwhy.simulator.simulate import simulate

LONG_MS = 0.2
TIMER_MS = 0.015  # what a pair of CUDA events adds to a kernel timed alone, and not to one in a model


def kernel_misfit(kernels: pl.DataFrame, *, looped: bool = False) -> Callable[[Profile], Floats]:
    """A short kernel in the sweep began either at rest or still throttled, so the nearer of the two counts."""
    shapes, measured_ms = Shapes.of(kernels), kernels["latency_ms"].to_numpy()

    def misfit(profile: Profile) -> Floats:
        demand = demand_of(shapes, profile)
        clock_mhz = demand.settled_clock_mhz(profile, profile.power_limit_w)
        top_mhz = top_clocks_mhz(shapes, profile)
        clocks_mhz = clock_mhz, governor_of(profile).burst_clock_mhz(clock_mhz, top_mhz, measured_ms, BURST_RUNS)
        as_loop, as_burst = (np.log((demand.latency_ms(profile, mhz) + TIMER_MS) / measured_ms) for mhz in clocks_mhz)
        return np.where(looped | (abs(as_loop) < abs(as_burst)), as_loop, as_burst)

    return misfit


def cnn_predictions(profile: Profile, sizes: pl.DataFrame) -> Floats:
    """Clock, latency and energy of a pass at each size, in the steady state that the study measured."""
    tables = [measurements.cnn_kernels(side, batch).table for side, batch in sizes.select("S", "B").iter_rows()]
    costs, predictions = cost_kernels(Kernels(pl.concat(tables)), profile), []
    for rows in np.arange(len(costs)).reshape(len(tables), -1):
        passes = int(2000 / max(costs.latency_ms[rows].sum(), 2)) + 5
        run = simulate(costs.take(rows), loops=passes)
        predictions.append((run.mean_clock_mhz, run.latency_ms / passes / 1e3, run.energy_j / passes))
    return np.array(predictions)


def locked_clock_predictions(profile: Profile, runs: pl.DataFrame) -> Floats:
    """Time and power of each run."""
    predictions = []
    for workload, clock_mhz in runs.select("workload", "measured_freq").iter_rows():
        run = simulate(
            cost_kernels(measurements.locked_clock_kernels(workload), profile, Settings(lock_clock_mhz=clock_mhz))
        )
        predictions.append((run.latency_ms, 1e3 * run.energy_j / run.latency_ms))
    return np.array(predictions)


def power_limit_predictions(profile: Profile, runs: pl.DataFrame) -> Floats:
    """Epoch time under each run's limit, for a job of which only its time and power under the top limit are known."""
    times = []
    for (limit_w,), jobs in runs.group_by("power_limit", maintain_order=True):
        table = table_of(jobs.select(latency_ms=1e3 * pl.col("top_time"), power_w="top_power"))
        times.append(cost_kernels(Kernels(table), profile, Settings(power_limit_w=limit_w)).latency_ms / 1e3)
    return np.concatenate(times)


def at_true_clocks(kernels: pl.DataFrame, *, weighted: bool = True) -> Callable[[Profile], Floats]:
    """The misfit of each `operator`, which was launched on its own. Short ones count less, as they do in a model."""
    shapes, clock_mhz = Shapes.of(kernels), kernels["true_mhz"].to_numpy()
    _, firsts, operator = np.unique(kernels["operator"].to_numpy(), return_index=True, return_inverse=True)
    measured_ms = kernels["latency_ms"].to_numpy()[firsts]
    weight = np.minimum(measured_ms / LONG_MS, 1) ** 0.25 if weighted else 1.0

    def misfit(profile: Profile) -> Floats:
        latency_ms = demand_of(shapes, profile).latency_ms(profile, clock_mhz) + profile.launch_gap_ms
        return weight * np.log(np.bincount(operator, latency_ms) / measured_ms)

    return misfit

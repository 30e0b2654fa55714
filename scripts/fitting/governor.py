"""Fits the feedback governor's constants on the sequences that ran on our H100."""

from collections.abc import Callable

import numpy as np
import polars as pl
from scipy.optimize import differential_evolution

from fitting.operators import h100_bursts
from fitting.sequences import sequences
from gpuwhy.model.kernels import MULTIPLYING_OPS, Kernels
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from gpuwhy.simulator.profiles.profile import Profile, with_constants
from gpuwhy.simulator.simulate import simulate_in_detail

FITTED = "fitted on sequences of kernels and their true clocks, measured on one H100"
KIND = {"governor": "feedback", "tick_ms": 20.0, "window_ms": 1000.0}  # as the card's own readings of power
BOUNDS = {
    "peak_power_share": (1.15, 1.6),
    "short_power_share": (1.02, 1.15),
    "gain_mhz_per_ms": (10, 50),  # past this, a loop with so long a tick overshoots for ever
    "rise_mhz_per_ms": (2, 12),
    "lookahead_ms": (60, 400),
}
_SHORT_MS = 0.1
_PHASES_MS = (0.0, 7.0, 14.0)  # of the tick, which the measurements do not show
_CLOCK_WEIGHT = 0.15  # of each kernel's clock, which is noisy, against a sequence's time


def with_governor(profile: Profile) -> Profile:
    """The misfit has many dips, since the clock swings, so the search is a global one."""
    seen = KIND | {"governor_constants.tensor_clock_share": round(_tensor_clock_mhz() / profile.top_clock_mhz, 3)}
    profile, misfit = with_constants(profile, seen, "seen in the true clock of one H100"), _misfit()

    def trial(values: np.ndarray) -> Profile:
        rounded = {f"governor_constants.{name}": float(f"{v:.3g}") for name, v in zip(BOUNDS, values, strict=True)}
        return with_constants(profile, rounded, FITTED)

    bounds = list(BOUNDS.values())
    found = differential_evolution(
        lambda x: misfit(trial(x)), bounds, popsize=6, maxiter=40, tol=1e-3, polish=False, seed=0
    )
    return trial(found.x)


def _tensor_clock_mhz() -> float:
    """Of kernels on tensor cores that are too short to draw much power."""
    on_tensor_cores = pl.col("op").is_in(MULTIPLYING_OPS) & (pl.col("dtype") != "fp32")
    return h100_bursts().filter(on_tensor_cores, pl.col("latency_ms") < _SHORT_MS)["true_mhz"].median()


def _misfit() -> Callable[[Profile], float]:
    """`data` is left out, as the model does not know a kernel's data."""
    fitted = [sequence for sequence in sequences() if sequence.name != "data"]
    tables = [sequence.kernels().table for sequence in fitted]
    distinct = pl.concat(tables).unique(["name", "latency_ms"], maintain_order=True)
    places = {key: place for place, key in enumerate(distinct.select("name", "latency_ms").iter_rows())}
    rows = [np.array([places[key] for key in table.select("name", "latency_ms").iter_rows()]) for table in tables]
    measured = [(sequence.measured("latency_ms").sum(), sequence.measured("true_clock_mhz")) for sequence in fitted]

    def misfit(profile: Profile) -> float:
        costs, times, clocks = cost_kernels(Kernels(distinct), profile), [], []
        for order, (total_ms, true_mhz) in zip(rows, measured, strict=True):
            runs = [simulate_in_detail(costs.take(order), phase_ms=phase_ms, most_bins=1) for phase_ms in _PHASES_MS]
            times.append(np.log(np.mean([run.latency_ms for run, *_ in runs]) / total_ms))
            clocks.append(np.mean([np.log(by_row.mean_clock_mhz / true_mhz) ** 2 for _, by_row, _ in runs]))
        # An error that all sequences share is the matmul's cost, and no fault of the governor.
        return float(np.std(times) + _CLOCK_WEIGHT * np.sqrt(np.mean(clocks)))

    return misfit

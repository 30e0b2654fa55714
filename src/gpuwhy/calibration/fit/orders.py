"""What interleaving saved on the card, beside what its profile predicts."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from gpuwhy.calibration.fit.profile import table_of
from gpuwhy.calibration.measure.experiments import INTERLEAVED, PLAIN
from gpuwhy.calibration.measure.measurements import Trial
from gpuwhy.calibration.results import Orders
from gpuwhy.model.kernels import Kernels
from gpuwhy.simulator.cost.costs import Settings
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from gpuwhy.simulator.profiles.profile import Profile
from gpuwhy.simulator.simulate import simulate

_PHASES = 4


def orders_of(trials: Sequence[Trial], profile: Profile | None) -> Orders | None:
    takes = [[trial for trial in trials if trial.series == order] for order in (PLAIN, INTERLEAVED)]
    if min(map(len, takes)) < 2:
        return None
    times_ms = [[float(t.edges_ms[-1] - t.edges_ms[t.settling_blocks]) for t in order] for order in takes]
    plain_ms, interleaved_ms = map(fmean, times_ms)
    predicted_ms = [_predicted_ms(order[0], profile) for order in takes] if profile else None
    return Orders(
        plain_ms=plain_ms,
        interleaved_ms=interleaved_ms,
        measured_gain=1 - interleaved_ms / plain_ms,
        predicted_gain=1 - predicted_ms[1] / predicted_ms[0] if predicted_ms else None,
        spread=max(max(order) / min(order) - 1 for order in times_ms),
    )


def _predicted_ms(trial: Trial, profile: Profile) -> float:
    """From the shapes alone, as `predict` has them."""
    positions, runs = trial.positions_and_runs[:, trial.settling_blocks :]
    used, rows = np.unique(positions, return_inverse=True)
    kernels = Kernels(table_of(trial.kernels[position] for position in used), "the measurements")
    costs = cost_kernels(kernels, profile, Settings(launch_us=0)).take(rows, runs)
    return fmean(simulate(costs, phase_ms=phase / _PHASES * profile.tick_ms).latency_ms for phase in range(_PHASES))

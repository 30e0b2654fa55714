"""What a governor that follows power does and the paper's two kinds cannot, and the clock that the driver hides."""

from collections.abc import Sequence

import numpy as np

from gpuwhy.calibration.fit.profile import HELD_BELOW
from gpuwhy.calibration.fit.settled_points import CLOCK_STEP_MHZ, Point
from gpuwhy.calibration.fit.step_response import LEAST_HEIGHT_MHZ
from gpuwhy.calibration.measure.bench import Card
from gpuwhy.calibration.measure.measurements import Trial
from gpuwhy.calibration.results import Mix

_FASTER = 0.05  # than alone, which a matmul never is under an immediate governor
_REPEATABLE = 0.25  # of the clocks' spread. Readings that differ more between two runs of a kernel are old ones
_NEAR_LIMIT = 0.12  # a mixed sequence is shorter than the long mean, so it can be a little over
_SWING, _SWING_MS = 0.04, 100.0  # hunting is a step or two of the clock, and lasts a tick
_SAME_CLOCK = 0.98  # a reading is rounded to 15 MHz, and a spin's launch takes time
_LEAST_SHARE = 0.7  # under this, the spin more likely waited for its turn


def lifts_mixes(trials: Sequence[Trial], mixes: Sequence[Mix], points: Sequence[Point]) -> bool:
    """Whether some mixed sequence ran above the mean of its kernels' clocks, by the readings and by its speed."""
    alone = [point for point in points if point.experiment == "alone"]
    for mix, trial in zip(mixes, trials, strict=False):
        heavy = [point for point in alone if point.kernel == trial.kernels[0]]
        if not heavy or mix.kernels != tuple(kernel.name for kernel in trial.kernels):
            continue
        positions, runs = trial.positions_and_runs[:, trial.settling_blocks :]
        in_mix_ms = np.diff(trial.edges_ms)[trial.settling_blocks :] @ (positions == 0) / (runs @ (positions == 0) or 1)
        repeat_mhz = max(np.ptp([p.clock_mhz for p in points if p.kernel == kernel]) for kernel in trial.kernels)
        if (
            mix.measured_mhz - mix.predicted_mhz > max(LEAST_HEIGHT_MHZ, repeat_mhz)
            and repeat_mhz < _REPEATABLE * np.ptp(mix.own_clocks_mhz)
            and in_mix_ms * (1 + _FASTER) < min(point.latency_ms for point in heavy)
        ):
            return True
    return False


def holds_limit(trials: Sequence[Trial], card: Card) -> bool:
    """Whether every mixed sequence that was held under the top clock drew about the limit."""
    top_mhz = max(max(trial.seen.clock_mhz, default=0.0) for trial in trials)
    shares = []
    for trial in trials:
        span_ms = trial.edges_ms[trial.settling_blocks], trial.edges_ms[-1]
        powers_w = trial.powers_between(*span_ms)
        if len(powers_w) and trial.clocks_between(*span_ms).mean() < HELD_BELOW * top_mhz:
            shares.append(powers_w.mean() / (card.power_limit_w or np.inf))
    return bool(shares) and all(abs(share - 1) < _NEAR_LIMIT for share in shares)


def swings(loads: Sequence[Trial]) -> bool:
    """Whether a matmul that loops from rest, once slowed, gets faster again in every run."""
    return bool(loads) and all(_regained(load) > _SWING for load in loads)


def _regained(load: Trial) -> float:
    edges_ms = load.first_stretch_ms
    speeds = np.diff(np.interp(np.arange(edges_ms[0], edges_ms[-1], _SWING_MS), edges_ms, np.arange(len(edges_ms))))
    return float((speeds / np.minimum.accumulate(speeds)).max(initial=1.0) - 1)


def tensor_clock_share(trials: Sequence[Trial]) -> float | None:
    """A light matmul's true clock over the driver's reading, if that was steady."""
    for trial in trials:
        readings_mhz = trial.clocks_between(trial.edges_ms[1], trial.edges_ms[-1])
        if trial.seen.true_clock_mhz and len(readings_mhz) and np.ptp(readings_mhz) <= CLOCK_STEP_MHZ:
            share = trial.seen.true_clock_mhz / float(readings_mhz.mean())
            return 1.0 if share > _SAME_CLOCK else round(share, 3) if share > _LEAST_SHARE else None
    return None

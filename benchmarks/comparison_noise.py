"""How often `compare` calls a change real when nothing changed. The target is about 5%."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import gpuwhy
from gpuwhy.analysis.comparison.noise import mean_estimate

REAL_LOG = Path(__file__).resolve().parents[2] / "shared/data/logs/custom-csv/h100x8-training-power-capped.csv"
STEADY_FROM_S, PIECE_SAMPLES = 45, 100
PAIRS = 1000


def is_alarm(one: np.ndarray, other: np.ndarray) -> bool:
    first, second = (mean_estimate(values, np.ones(len(values))) for values in (one, other))
    return abs(first.value - second.value) > np.hypot(first.noise, second.noise)


def simulated() -> Iterator[tuple[str, list[bool], list[bool]]]:
    """Pairs with no change, and pairs whose means are one standard deviation of a reading apart."""
    random = np.random.default_rng(2026)

    def wander(count: int, correlation: float) -> np.ndarray:
        return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], random.normal(size=count + 500))[500:]

    kinds = {
        "independent readings": lambda count: random.normal(size=count),
        "each reading repeated 5 times": lambda count: np.repeat(random.normal(size=count // 5), 5),
        "all or nothing, 30% stalls": lambda count: (random.random(count) > 0.3) / np.sqrt(0.3 * 0.7),
        **{f"wander (lag-1 correlation {r})": partial(wander, correlation=r) for r in (0.7, 0.9, 0.98)},
    }
    for name, draw in kinds.items():
        for count in (60, 600):
            pairs = [(draw(count), draw(count)) for _ in range(PAIRS)]
            alarms, found = ([is_alarm(one, other + shift) for one, other in pairs] for shift in (0, 1))
            yield f"simulated, {name}, {count} samples", alarms, found


def real() -> Iterator[tuple[str, list[bool], None]]:
    """Neighbouring stretches of one steady training run."""
    gpus = gpuwhy.diagnose(REAL_LOG).gpus
    for field in ("power_w", "mem_util_pct", "sm_active_pct"):
        alarms = []
        for gpu in gpus:
            steady = gpu.series[field][gpu.series.time_s > STEADY_FROM_S]
            pieces = steady[: len(steady) // PIECE_SAMPLES * PIECE_SAMPLES].reshape(-1, PIECE_SAMPLES)
            alarms += [is_alarm(*pair) for pair in pairwise(pieces)]
        yield f"real, 8 H100s in training, {field}, {PIECE_SAMPLES} samples", alarms, None


if __name__ == "__main__":
    print(f"{'Readings':<66}{'pairs':>6}{'alarms':>8}{'found':>8}   (target: 5% alarms)")
    for name, alarms, found in (*simulated(), *(real() if REAL_LOG.exists() else ())):
        print(f"{name:<66}{len(alarms):>6}{np.mean(alarms):>8.1%}" + (f"{np.mean(found):>8.1%}" if found else ""))
    if not REAL_LOG.exists():
        print("Skipped the real log: ../shared/data is absent.")

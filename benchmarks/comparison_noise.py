"""How often `compare` calls a change real when nothing changed. The target is about 5%."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import gpuwhy
from gpuwhy.analysis.comparing.noise import mean_estimate

REAL_LOG = Path(__file__).resolve().parents[2] / "shared/data/logs/custom-csv/h100x8-training-power-capped.csv"
STEADY_FROM_S, PIECE_SAMPLES = 45, 100
PAIRS = 2000


def is_alarm(one: np.ndarray, other: np.ndarray) -> bool:
    first, second = (mean_estimate(values, np.ones(len(values))) for values in (one, other))
    return abs(first.value - second.value) > np.hypot(first.noise, second.noise)


def simulated() -> Iterator[tuple[str, list[bool]]]:
    random = np.random.default_rng(2026)
    kinds = {
        "independent readings": lambda count: random.normal(size=count),
        "each reading repeated 5 times": lambda count: np.repeat(random.normal(size=count // 5), 5),
        "slow wander (lag-1 correlation 0.9)": lambda count: lfilter([1], [1, -0.9], random.normal(size=2 * count))[
            count:
        ],
        "all or nothing, 30% stalls": lambda count: 100.0 * (random.random(count) > 0.3),
    }
    for name, draw in kinds.items():
        for count in (60, 600):
            yield f"simulated, {name}, {count} samples", [is_alarm(draw(count), draw(count)) for _ in range(PAIRS)]


def real() -> Iterator[tuple[str, list[bool]]]:
    """Neighbouring stretches of one steady training run."""
    gpus = gpuwhy.diagnose(REAL_LOG).gpus
    for field in ("power_w", "mem_util_pct", "sm_active_pct"):
        alarms = []
        for gpu in gpus:
            steady = gpu.series[field][gpu.series.time_s > STEADY_FROM_S]
            pieces = steady[: len(steady) // PIECE_SAMPLES * PIECE_SAMPLES].reshape(-1, PIECE_SAMPLES)
            alarms += [is_alarm(*pair) for pair in pairwise(pieces)]
        yield f"real, 8 H100s in training, {field}, {PIECE_SAMPLES} samples", alarms


if __name__ == "__main__":
    print(f"{'Readings':<66}{'pairs':>6}{'alarms':>8}   (target 5%)")
    for name, alarms in (*simulated(), *(real() if REAL_LOG.exists() else ())):
        print(f"{name:<66}{len(alarms):>6}{np.mean(alarms):>8.1%}")
    if not REAL_LOG.exists():
        print("Skipped the real log: ../shared/data is absent.")

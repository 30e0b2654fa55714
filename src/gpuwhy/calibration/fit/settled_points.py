"""Where a kernel settles when it loops alone: its clock, latency and power."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from gpuwhy.calibration.measure.bench import Kernel
from gpuwhy.calibration.measure.measurements import Trial
from gpuwhy.model.result import NOT_IN_JSON

CLOCK_STEP_MHZ = 15.0  # NVIDIA's clocks move in steps of this size
_CAUGHT_UP_MS = 0.05  # a GPU that ends a block this soon after its last launch was waiting for the host


@dataclass(frozen=True, kw_only=True)
class Point:
    name: str
    experiment: str
    series: str
    clock_mhz: float
    latency_ms: float
    power_w: float | None
    tflops: float | None
    gb_s: float
    runs: int
    measured_ms: float
    host_bound: bool
    kernel: Kernel = field(metadata=NOT_IN_JSON)


def points_of(trials: Iterable[Trial]) -> list[Point]:
    """One for each trial of a single kernel during which the clock was read."""
    return [point for trial in trials if len(trial.kernels) == 1 and (point := _point(trial))]


def _point(trial: Trial) -> Point | None:
    kernel, first = trial.kernels[0], trial.settling_blocks
    from_ms, to_ms = float(trial.edges_ms[first]), float(trial.edges_ms[-1])
    clocks_mhz = trial.clocks_between(from_ms, to_ms)
    if not len(clocks_mhz):
        return None
    seen, powers_w = trial.seen, trial.powers_between(from_ms, to_ms)
    runs = sum(count for _, count in trial.blocks[first:])
    latency_ms = (to_ms - from_ms) / runs
    return Point(
        name=kernel.name,
        experiment=trial.experiment,
        series=trial.series,
        clock_mhz=float(clocks_mhz.mean()),
        latency_ms=latency_ms,
        power_w=float(powers_w.mean()) if len(powers_w) else None,
        tflops=kernel.flops / latency_ms / 1e9 or None,
        gb_s=kernel.bytes / latency_ms / 1e6,
        runs=runs,
        measured_ms=to_ms - from_ms,
        host_bound=bool(np.median(np.subtract(seen.ended_ms, seen.queued_ms)[first:]) < _CAUGHT_UP_MS),
        kernel=kernel,
    )


def clocks_by_kernel(points: Iterable[Point]) -> dict[Kernel, list[float]]:
    """Each kernel's clock, as often as it was measured."""
    clocks: dict[Kernel, list[float]] = {}
    for point in points:
        clocks.setdefault(point.kernel, []).append(point.clock_mhz)
    return clocks

"""What one pass of a candidate costs on the target GPU."""

import math
from dataclasses import dataclass, replace

import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import Kernels
from gpuwhy.simulator.cost.costs import Settings
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from gpuwhy.simulator.governors import governor_of
from gpuwhy.simulator.profiles.profile import Profile
from gpuwhy.simulator.simulate import most_ticks, simulate

METRICS = ("latency_ms", "energy_j", "clock_variation", "peak_memory_mib")  # what a search may minimize or limit
_SUSTAINED_SETTLINGS = 25  # so that the first and last ticks hardly count
_HOST_SETTLING_MS = 80.0  # where the clock needs no time to settle, the host's lead still does
_MOST_SUSTAINED_ROWS = 5_000_000


@dataclass(frozen=True)
class Figures:
    latency_ms: float
    energy_j: float
    clock_variation: float  # the clock's standard deviation over its mean
    mean_clock_mhz: float
    sum_of_kernels_ms: float  # what a predictor without a governor or a host would say
    flops: float
    peak_memory_mib: float | None  # a kernel table does not tell


def figures_of(kernels: Kernels, profile: Profile, settings: Settings, *, sustained: bool) -> Figures:
    """A `sustained` pass is one of many in a row. Otherwise it starts from rest, at the top clock."""
    costs, loops = cost_kernels(kernels, profile, settings), 1
    most_ticks(costs, 1)
    run = simulate(costs)
    if run.latency_ms == 0:
        raise GpuwhyError("No kernel of this candidate takes any time.")
    if sustained:
        long_ms = _SUSTAINED_SETTLINGS * (governor_of(profile).settling_ms or _HOST_SETTLING_MS)
        loops = math.ceil(min(long_ms / run.latency_ms, _MOST_SUSTAINED_ROWS / len(costs)))
        settled = replace(settings, start_clock_mhz=simulate(costs, loops=loops).mean_clock_mhz)
        run = simulate(replace(costs, settings=settled), loops=loops)
    product = 2.0 * pl.col("batch").fill_null(1) * pl.col("m") * pl.col("n") * pl.col("k")
    return Figures(
        latency_ms=run.latency_ms / loops,
        energy_j=run.energy_j / loops,
        clock_variation=run.clock_std_mhz / run.mean_clock_mhz,
        mean_clock_mhz=run.mean_clock_mhz,
        sum_of_kernels_ms=float(costs.plain_ms @ costs.repeat),
        flops=kernels.table.select((pl.coalesce("flops", product) * pl.col("repeat").fill_null(1)).sum()).item(),
        peak_memory_mib=round(kernels.memory.peak_mib, 3) if kernels.memory else None,
    )

"""Fits on others' timings of BF16 matmuls and attention, which come without clocks or power."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from fitting import measurements, operators
from fitting.model_runs import run_misfit, runs_of
from fitting.pipes import MATMULS, TIMING, follow, of_pipe, with_tensor_timing_of
from fitting.replays import LONG_MS, locked_clock_predictions
from gpuwhy.calibration.fit.least_squares import fit_constants
from gpuwhy.model.devices import device_named
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.cost.roofline import demand_of
from gpuwhy.simulator.cost.shapes import Shapes
from gpuwhy.simulator.profiles.profile import Profile, with_constants
from gpuwhy.simulator.profiles.relatives import profile_from_relative

AICONFIGURATOR = "fitted on AIConfigurator's single BF16 operators"
VIDUR = "fitted on Vidur's single FP16 matmuls"
_ROWS_FITTED = 1500
# A few runs of a short kernel end before the limit bites. Our H100's first milliseconds draw about this much more.
_BURST_EXCESS, _BURST_MS = 0.25, 1.0


def burst_misfit(kernels: pl.DataFrame, *, weighted: bool = True) -> Callable[[Profile], Floats]:
    shapes, measured_ms = Shapes.of(kernels), kernels["latency_ms"].to_numpy()
    of_limit = 1 + _BURST_EXCESS / (1 + (measured_ms / _BURST_MS) ** 2)
    weight = np.minimum(measured_ms / LONG_MS, 1) ** 0.25 if weighted else 1.0

    def misfit(profile: Profile) -> Floats:
        demand = demand_of(shapes, profile)
        clock_mhz = demand.settled_clock_mhz(profile, of_limit * profile.power_limit_w)
        return weight * np.log(demand.latency_ms(profile, clock_mhz) / measured_ms)

    return misfit


def like(device: str, relative: Profile) -> Profile:
    return replace(profile_from_relative(device_named(device), relative), basis="fitted")


def h200(h100: Profile) -> Profile:
    """Only its memory differs."""
    profile = like("H200", h100)
    return fit_constants(profile, {"dram_gb_s": (3000, 4800)}, burst_misfit(cold_matmuls(profile)), AICONFIGURATOR)


def with_serving_operators(profile: Profile, *, with_energy: bool = True) -> Profile:
    profile = _fit_matmuls(profile, cold_matmuls(profile), AICONFIGURATOR, with_energy=with_energy)
    attention = operators.serving_attention(profile.name, "prefill").filter(pl.col("m") >= 512)
    if len(attention):
        profile = fit_constants(profile, {"library.attention.traffic": (1, 2)}, _decode_misfit(profile), AICONFIGURATOR)
        bounds = {"pipes.bf16.attention_efficiency": (0.3, 1)}
        profile = fit_constants(profile, bounds, burst_misfit(_some(attention)), AICONFIGURATOR)
    return follow(profile, ("attention_efficiency",))


def _decode_misfit(profile: Profile) -> Callable[[Profile], Floats]:
    """Where reading the cache is most of the time, and no more than eight query heads share their keys."""
    timed = operators.serving_attention(profile.name, "decode").filter(pl.col("latency_ms") > 0.1, pl.col("n") >= 512)
    return burst_misfit(timed.filter(4 * pl.col("batch") * pl.col("n") * pl.col("k") <= 8 * pl.col("bytes")))


def with_layer_matmuls(profile: Profile, gpu: str) -> Profile:
    timed = operators.layer_matmuls(gpu).with_columns(dtype=pl.lit("bf16"))
    return _fit_matmuls(profile, _some(timed), VIDUR, with_energy=True)


def a100_sxm(pcie: Profile) -> Profile:
    return with_serving_operators(like("A100-80GB", pcie), with_energy=False)


def a100_pcie(pcie: Profile) -> Profile:
    """The SXM card has timings, which depend on its power. The PCIe card has power, which depends on its timings."""
    for _ in range(2):
        pcie = _fit_locked_clocks(with_tensor_timing_of(pcie, a100_sxm(pcie)))
    return pcie


def _some(kernels: pl.DataFrame) -> pl.DataFrame:
    return kernels.sample(min(_ROWS_FITTED, len(kernels)), seed=0)


def cold_matmuls(profile: Profile) -> pl.DataFrame:
    return _some(operators.serving_matmuls(profile.name, profile.l2_mb))


def _fit_matmuls(profile: Profile, timed: pl.DataFrame, source: str, *, with_energy: bool) -> Profile:
    """A timing cannot tell a slow kernel from a low clock, so the efficiency stays near what locked clocks show."""
    bounds = MATMULS | {"efficiency": (0.88, 0.98), "reuse_rows": (300, 30000)}
    bounds |= {"pj_per_flop": (0.2, 5)} if with_energy else {}
    profile = fit_constants(profile, of_pipe("bf16", bounds), burst_misfit(timed), source)
    return follow(profile, (*TIMING, "reuse_rows", "pj_per_flop"))


def _fit_locked_clocks(profile: Profile) -> Profile:
    """No single operator's power is public for the A100, so this takes whole models that keep it busy."""
    swept = measurements.locked_clock_runs(set_aside=False).filter(
        pl.col("measured_time") > 35, pl.col("freq") % 270 == 240
    )
    runs = [run for run in runs_of("a100-energaizer") if run.measured["latency_ms"] > 60]
    source = "fitted on BERT and OPT at locked clocks, from EnergAIzer's artifact"
    # NeuSight's FP32 matmuls were timed under the power limit, at clocks that nobody noted.
    fp32 = [run for run in runs if run.measured["model"]["precision"] == "fp32"]
    profile = fit_constants(profile, {"pipes.fp32.efficiency": (0.7, 0.99)}, run_misfit(fp32, "latency_ms"), source)
    of_runs, swept_w = run_misfit(runs[::2], "power_w"), swept["measured_power"].to_numpy()

    def misfit(trial: Profile) -> Floats:
        return np.r_[np.log(locked_clock_predictions(trial, swept)[:, 1] / swept_w), of_runs(trial)]

    bounds = {"busy_w": (10, 60), "dram_pj_per_byte": (30, 100), "core_pj_per_byte": (10, 120)}
    bounds |= {f"pipes.{name}.pj_per_flop": (0.2, 20) for name in ("bf16", "fp32")}
    profile = fit_constants(profile, bounds, misfit, source)
    profile = with_constants(profile, {"pipes.fp32_batched.pj_per_flop": profile.pipes["fp32"].pj_per_flop}, source)
    return follow(profile, ("pj_per_flop",))

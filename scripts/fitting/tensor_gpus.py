"""Fits on others' timings of BF16 matmuls and attention, which come without clocks or power."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from fitting import measurements, operators
from fitting.model_runs import runs_of
from fitting.pipes import MATMULS, TIMING, follow, of_pipe, with_tensor_timing_of
from fitting.replays import LONG_MS, locked_clock_predictions
from gpuwhy.calibration.fit.least_squares import fit_constants
from gpuwhy.model.devices import device_named
from gpuwhy.simulator.cost.costs import Settings
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from gpuwhy.simulator.cost.roofline import demand_of
from gpuwhy.simulator.cost.shapes import Shapes
from gpuwhy.simulator.profiles.profile import Profile, with_constants
from gpuwhy.simulator.profiles.relatives import profile_from_relative
from gpuwhy.simulator.simulate import simulate

AICONFIGURATOR = "fitted on AIConfigurator's single BF16 operators"
VIDUR = "fitted on Vidur's single FP16 matmuls"
_ROWS_FITTED = 1500
# A few runs of a short kernel end before the limit bites. Our H100's first milliseconds draw about this much more.
_BURST_EXCESS, _BURST_MS = 0.25, 1.0
_ENERGAIZER_LAUNCH_SHARE = 0.5  # their hosts are faster than ours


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
    bounds = {"dram_gb_s": (3000, 4800)}
    return fit_constants(like("H200", h100), bounds, burst_misfit(_cold_matmuls(h100, "H200")), AICONFIGURATOR)


def with_serving_operators(profile: Profile, gpu: str, *, with_energy: bool = True) -> Profile:
    profile = _fit_matmuls(profile, _cold_matmuls(profile, gpu), AICONFIGURATOR, with_energy=with_energy)
    attention = operators.serving_attention(gpu, "prefill").filter(pl.col("m") >= 512)
    if len(attention):
        bounds = {"pipes.bf16.attention_efficiency": (0.3, 1)}
        profile = fit_constants(profile, bounds, burst_misfit(_some(attention)), AICONFIGURATOR)
    return follow(profile, ("attention_efficiency",))


def with_layer_matmuls(profile: Profile, gpu: str) -> Profile:
    timed = operators.layer_matmuls(gpu).with_columns(dtype=pl.lit("bf16"))
    return _fit_matmuls(profile, _some(timed), VIDUR, with_energy=True)


def a100s(pcie: Profile) -> tuple[Profile, Profile]:
    """The SXM card has timings, which depend on its power. The PCIe card has power, which depends on its timings."""
    for _ in range(2):
        sxm = with_serving_operators(like("A100-80GB", pcie), "A100-80GB", with_energy=False)
        pcie = _fit_locked_clock_power(with_tensor_timing_of(pcie, sxm))
    return pcie, with_serving_operators(like("A100-80GB", pcie), "A100-80GB", with_energy=False)


def _some(kernels: pl.DataFrame) -> pl.DataFrame:
    return kernels.sample(min(_ROWS_FITTED, len(kernels)), seed=0)


def _cold_matmuls(profile: Profile, gpu: str) -> pl.DataFrame:
    return _some(operators.serving_matmuls(gpu, profile.l2_mb))


def _fit_matmuls(profile: Profile, timed: pl.DataFrame, source: str, *, with_energy: bool) -> Profile:
    """A timing cannot tell a slow kernel from a low clock, so the efficiency stays near what locked clocks show."""
    bounds = MATMULS | {"efficiency": (0.88, 0.98), "reuse_rows": (300, 30000)}
    bounds |= {"pj_per_flop": (0.2, 5)} if with_energy else {}
    profile = fit_constants(profile, of_pipe("bf16", bounds), burst_misfit(timed), source)
    return follow(profile, (*TIMING, "reuse_rows", "pj_per_flop"))


def _fit_locked_clock_power(profile: Profile) -> Profile:
    """No single operator's power is public for the A100, so this takes whole models that keep it busy."""
    swept = measurements.locked_clock_runs(set_aside=False).filter(
        pl.col("measured_time") > 35, pl.col("freq") % 270 == 240
    )
    runs = [run for run in runs_of("a100-energaizer") if run.measured["latency_ms"] > 60][::3]
    measured_w = np.array([*swept["measured_power"], *(run.measured["power_w"] for run in runs)])

    def misfit(trial: Profile) -> Floats:
        trial = replace(trial, launch_ms=_ENERGAIZER_LAUNCH_SHARE * trial.launch_ms)
        steps = [simulate(cost_kernels(run.kernels, trial, Settings(**run.settings))) for run in runs]
        power_w = [*locked_clock_predictions(trial, swept)[:, 1], *(1e3 * s.energy_j / s.latency_ms for s in steps)]
        return np.log(power_w / measured_w)

    bounds = {"busy_w": (10, 60), "dram_pj_per_byte": (20, 100), "core_pj_per_byte": (10, 100)}
    bounds |= {f"pipes.{name}.pj_per_flop": (0.2, 20) for name in ("bf16", "fp32")}
    source = "fitted on the power of BERT, OPT and ResNet at locked clocks, from EnergAIzer's artifact"
    profile = fit_constants(profile, bounds, misfit, source)
    profile = with_constants(profile, {"pipes.fp32_batched.pj_per_flop": profile.pipes["fp32"].pj_per_flop}, source)
    return follow(profile, ("pj_per_flop",))

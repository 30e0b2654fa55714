"""Fits on FP32 kernels, clocks and power limits. Whole models enter only where a function takes `leave_out`."""

from collections.abc import Collection

import numpy as np
import polars as pl
from scipy.optimize import brentq

from fitting import measurements
from fitting.measurements import table_of
from fitting.pipes import of_pipe, unfitted
from fitting.replays import cnn_predictions, kernel_misfit, power_limit_predictions
from gpuwhy.calibration.fit.least_squares import fit_constants
from gpuwhy.model.devices import device_named
from gpuwhy.simulator.cost.demand import Floats, resting_power_w, voltage_squared
from gpuwhy.simulator.cost.roofline import demand_of
from gpuwhy.simulator.cost.shapes import Shapes
from gpuwhy.simulator.governors import governor_of
from gpuwhy.simulator.profiles.from_specifications import PAPER
from gpuwhy.simulator.profiles.profile import Profile, with_constants

NEUSIGHT = "fitted on NeuSight's single FP32 kernels (Lee, Phanishayee and Mahajan, ASPLOS 2025)"
LARGEST_ORDINARY_SIZE = 16384  # past this m or k, libraries fall back on kernels that models seldom meet
WIDEST_ORDINARY_ROW = 2560  # likewise for softmax and norm, whose width a kernel table does not give
COMMON_TILE_SHARE = 0.05
CNN_LATENCY_WEIGHT = 0.2  # its author found one layer four times slower above a batch of 64, which shapes cannot show
T4_RELU_MHZ = 1350.0  # the paper's step ends "above 1300"

STREAM = Shapes.of(table_of([{"op": "elementwise", "bytes": 1e9}]))


def t4() -> Profile:
    profile = unfitted("T4")
    log = measurements.logged("nvidia-smi-csv/t4-power-capped-630mhz.csv", 1, 3, 5).filter(
        pl.col("c") == 0, pl.col("a") > 500
    )
    profile = _fit_resting_power(profile, log["a"].to_numpy(), log["b"].to_numpy(), "an nvidia-smi log of an idle T4")
    drawn_w = (
        measurements.cnn_sizes()
        .filter(pl.col("is_validation") == 0, pl.col("sm_clock_MHz") < 1500)["avg_power_W"]
        .median()
    )
    profile = with_constants(
        profile, {"held_share": round(drawn_w / profile.power_limit_w, 3)}, "the median of a throttled CNN on a T4"
    )
    profile = _fit_streams(profile)
    profile = _settle_streams_at(profile, T4_RELU_MHZ, f"makes a ReLU settle at {T4_RELU_MHZ:g} MHz, after {PAPER}")
    sgemm = measurements.large_sgemm_runs()
    of_peak = sgemm["cublas_tflops"] / (
        profile.pipes["fp32"].peak_tflops * sgemm["sm_clock_mhz_after"] / profile.top_clock_mhz
    )
    efficiency = (
        round(of_peak.median(), 3),
        "cuBLAS's median share of the peak at the sampled clock, in a study of SGEMM on a T4",
    )
    return _fit_convolutions(fit_fp32_matmuls(profile, efficiency))


def l4() -> Profile:
    profile = _fit_streams(unfitted("L4"))
    log = measurements.logged("nvidia-smi-csv/l4-vllm-power-capped-hot-slice.csv", 1, 3, header=False)
    source = "an nvidia-smi log of LLM decoding on an L4"
    profile = with_constants(
        profile, {"held_share": round(log["b"].median() / profile.power_limit_w, 3)}, f"the median of {source}"
    )
    profile = _settle_streams_at(
        profile, log["a"].median(), f"makes a memory-bound kernel settle at the median clock of {source}"
    )
    return fit_fp32_matmuls(profile)


def v100(leave_out: Collection[str] = ()) -> Profile:
    profile = _fit_power_limits(_fit_streams(unfitted("V100-PCIE-32GB")), "v100", leave_out)
    return fit_fp32_matmuls(profile)


def a40(leave_out: Collection[str] = ()) -> Profile:
    return _fit_power_limits(unfitted("A40"), "a40", leave_out)


def a100() -> Profile:
    profile = unfitted("A100-PCIE-40GB")
    clocks_mhz, millivolts = np.array(list(measurements.clock_table("a100-supply-voltage").items())).T
    profile = fit_constants(
        profile,
        {"knee_mhz": (500, 1300), "floor_voltage": (0.5, 1)},
        lambda trial: np.log(voltage_squared(trial, clocks_mhz) / (millivolts / millivolts.max()) ** 2),
        "fitted on EnergAIzer's table of the A100's supply voltage",
    )
    clocks_mhz, idle_w = np.array(list(measurements.clock_table("a100-idle-power").items())).T
    profile = _fit_resting_power(profile, clocks_mhz, idle_w, "EnergAIzer's table of the A100's idle power")
    return fit_fp32_matmuls(_fit_streams(profile))


def _fit_resting_power(profile: Profile, clocks_mhz: Floats, power_w: Floats, source: str) -> Profile:
    bounds = {"idle_w": (1, 200), "clock_w": (1, 200)}
    return fit_constants(
        profile, bounds, lambda trial: np.log(resting_power_w(trial, clocks_mhz) / power_w), f"fitted on {source}"
    )


def _settle_streams_at(profile: Profile, clock_mhz: float, source: str) -> Profile:
    return _settled_at(profile, STREAM, clock_mhz, "core_pj_per_byte", source)


def _settled_at(profile: Profile, kernel: Shapes, clock_mhz: float, energy: str, source: str) -> Profile:
    """Sets one energy constant so that the kernel draws the limit at this clock."""

    def excess_w(value: float) -> float:
        trial = with_constants(profile, {energy: value})
        return demand_of(kernel, trial).power_w(trial, clock_mhz)[0] - trial.held_share * trial.power_limit_w

    return with_constants(profile, {energy: float(f"{brentq(excess_w, 0, 1000):.4g}")}, source)


def _fit_streams(profile: Profile) -> Profile:
    ordinary = (pl.col("op") == "elementwise") | (pl.col("width") <= WIDEST_ORDINARY_ROW)
    kernels = measurements.single_kernels(profile.name).filter(pl.col("op") != "matmul", ordinary)
    bounds = {
        "dram_gb_s": (100, device_named(profile.name).dram_gb_s),
        "softmax_traffic": (1, 2),
        "norm_traffic": (1, 2),
    }
    return fit_constants(profile, bounds, kernel_misfit(kernels), NEUSIGHT)


def fit_fp32_matmuls(profile: Profile, efficiency: tuple[float, str] | None = None) -> Profile:
    """Where the clock lags, single matmuls were all timed throttled, which cannot tell a slow kernel from a low clock.

    Their `efficiency`, with its source, then comes from elsewhere: by default from the batched ones.
    """
    ordinary = pl.max_horizontal("m", "k") <= LARGEST_ORDINARY_SIZE
    kernels = measurements.single_kernels(profile.name).filter(pl.col("op") == "matmul", ordinary)
    batched, single = kernels.filter(pl.col("batch") > 1), kernels.filter(pl.col("batch") == 1)
    profile = with_constants(
        profile,
        {"pipes.fp32_batched.tiles": _common_tiles(batched)},
        "the kernel names in NeuSight's data",
    )
    # Only where the power limit holds the clock does a time say anything about energy.
    timing = {"efficiency": (0.2, 1.0), "ramp_k": (1, 200), "tile_cost": (0.01, 1)}
    lags = governor_of(profile).settling_ms > 0
    energy = {"pj_per_flop": (1, 40), "tile_energy": (0.01, 1), "padding_energy": (0.1, 1)} if lags else {}
    bounds = timing | energy | {"input_traffic": (1, 4)}
    profile = fit_constants(profile, of_pipe("fp32_batched", bounds), kernel_misfit(batched), NEUSIGHT)
    if not lags:
        return fit_constants(profile, of_pipe("fp32", timing), kernel_misfit(single), NEUSIGHT)
    value, source = efficiency or (
        profile.pipes["fp32_batched"].efficiency,
        "as for batched matmuls, which were also timed at rest",
    )
    profile = with_constants(profile, {"pipes.fp32.efficiency": value}, source)
    bounds = of_pipe("fp32", {"pj_per_flop": (1, 40), "ramp_k": (1, 200), "reuse_rows": (64, 8192)})
    # All as looped first, so that the fit cannot settle on reading every timing as a burst.
    unfitted_pj = profile.pipes["fp32"].pj_per_flop
    profile = fit_constants(profile, bounds, kernel_misfit(single, looped=True), NEUSIGHT)
    profile = fit_constants(profile, bounds, kernel_misfit(single), NEUSIGHT)
    scale = profile.pipes["fp32"].pj_per_flop / unfitted_pj
    others = {
        f"pipes.{name}.pj_per_flop": round(pipe.pj_per_flop * scale, 3)
        for name, pipe in profile.pipes.items()
        if "fp32" not in name
    }
    return with_constants(profile, others, "estimated from the fitted FP32 energy")


def _common_tiles(kernels: pl.DataFrame) -> tuple[tuple[int, int], ...]:
    """cuBLAS is column-major, so its names give n first."""
    shares = kernels["kernel"].str.extract(r"(\d+x\d+)").value_counts(normalize=True)
    names = sorted(name for name, share in shares.iter_rows() if share >= COMMON_TILE_SHARE)
    return tuple((int(m), int(n)) for n, m in (name.split("x") for name in names))


def _fit_convolutions(profile: Profile) -> Profile:
    sizes = measurements.cnn_sizes().filter(pl.col("is_validation") == 0)
    measured = sizes.select("sm_clock_MHz", "latency_s").to_numpy()
    bounds = {"conv_efficiency": (0.3, 2), "conv_traffic": (1, 8), "conv_spill": (0.01, 5), "conv_spill_mb": (5, 5000)}
    fitted = fit_constants(
        with_constants(profile, {"pipes.fp32.conv_spill": 0.5}),
        {f"pipes.fp32.{name}": bound for name, bound in bounds.items()} | {"launch_ms": (0.005, 0.05)},
        lambda trial: (np.log(cnn_predictions(trial, sizes)[:, :2] / measured) * (1, CNN_LATENCY_WEIGHT)).ravel(),
        "fitted on the clock and latency of one CNN on a T4, at the 63 sizes of its author's fitting split",
    )
    return with_constants(fitted, {"launch_ms": profile.launch_ms}, profile.sources["launch_ms"])  # its host's own


def _fit_power_limits(profile: Profile, gpu: str, leave_out: Collection[str]) -> Profile:
    runs = measurements.power_limit_runs(gpu).filter(~pl.col("network").is_in(list(leave_out)))
    top_mhz, measured_s = profile.top_clock_mhz, runs["time_per_epoch"].to_numpy()
    return fit_constants(
        profile,
        {"idle_w": (20, 95), "knee_mhz": (0.3 * top_mhz, 0.85 * top_mhz), "floor_voltage": (0.55, 0.95)},
        lambda trial: np.log(power_limit_predictions(trial, runs) / measured_s),
        "fitted on Zeus' training runs under lower power limits (You, Chung and Chowdhury, NSDI 2023)",
    )

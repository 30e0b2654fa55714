"""Fits our H100, and on it the constants of PyTorch's kernels that every profile starts from."""

from dataclasses import replace

import numpy as np
import polars as pl

from fitting import operators
from fitting.measurements import H100
from fitting.model_runs import runs_of
from fitting.pipes import MATMULS, TIMING, follow, of_pipe, unfitted
from fitting.replays import at_true_clocks
from fitting.traced_operators import traced_operators
from gpuwhy.calibration.fit.least_squares import fit_constants
from gpuwhy.calibration.fit.profile import HELD_BELOW, fitting_points, shapes_of
from gpuwhy.calibration.fit.settled_points import points_of
from gpuwhy.calibration.measure.bench import Kernel
from gpuwhy.calibration.measure.measurements import read_measurements
from gpuwhy.model.kernels import MULTIPLYING_OPS
from gpuwhy.simulator.cost.demand import Floats, resting_power_w, voltage_squared
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from gpuwhy.simulator.cost.roofline import demand_of
from gpuwhy.simulator.profiles.profile import Profile, with_constants

OPERATORS = "fitted on single operators and traces, measured on one H100"
LOOPS = "fitted on the power of looping kernels, measured on one H100"
_IDLE_SHARE = 0.6  # of the draw at rest, what does not depend on the clock; as on the A100
_WAITING_UNDER_W = 350  # a model that draws less leaves the GPU waiting throughout
_TENSOR_KERNEL_MHZ = 1750.0  # in a trace, which has no clocks: what such kernels' bursts ran at

# Where each fit starts. A constant may move twenty times either way.
_STREAMS = {
    "strided": {"cycles": 0.8, "start_us": 0.7},
    "transposed": {"cycles": 2.0, "start_us": 0.5},
    "softmax": {"cycles": 0.3, "row_cycles": 10, "serial_cycles": 3, "start_us": 0.3},
    "wide_softmax": {
        "cycles": 0.3,
        "row_cycles": 1000,
        "serial_cycles": 1,
        "reread": 1,
        "rows_at_once": 3,
        "start_us": 1,
    },
    "norm": {"cycles": 0.3, "row_cycles": 200, "serial_cycles": 2, "reread": 0.5, "rows_at_once": 16, "start_us": 0.5},
    "norm_gradient": {"traffic": 1.7, "row_cycles": 300, "start_us": 3},
    "nchw_scaling": {"cycles": 1.3, "start_us": 1},
    "nhwc_scaling": {"cycles": 0.8, "start_us": 1},
    "nchw_norm": {"traffic": 1.5, "serial_cycles": 1, "start_us": 3},
    "nhwc_norm": {"traffic": 1.5, "cycles": 2, "start_us": 5},
    "nchw_norm_gradient": {"traffic": 1.7, "serial_cycles": 3, "start_us": 3},
    "nhwc_norm_gradient": {"traffic": 1.7, "cycles": 1.5, "start_us": 5},
    "sum": {"cycles": 0.1, "row_cycles": 10, "serial_cycles": 2, "serial_limit": 5000, "start_us": 1},
    "column_sum": {"cycles": 0.2, "serial_cycles": 40, "serial_limit": 600, "start_us": 1},
    "pooling": {"cycles": 0.4},
    "pooling_gradient": {"cycles": 1.2},
}
_ATTENTION = {
    "attention": {
        "cycles": 0.11,
        "ramp_keys": 128,
        "tail": 0.5,
        "traffic": 1,
        "start_us": 2,
        "decode_us": 5,
        "mask_cycles": 0.1,
    },
}
_ATTENTION["attention"] |= {
    "backward_cycles": 0.25,
    "backward_time": 1.2,
    "backward_ramp_keys": 200,
    "backward_traffic": 1,
    "backward_us": 5,
}
CONVOLUTIONS = {
    "conv": {
        "time": 1.2,
        "least_channels": 32,
        "traffic": 1.1,
        "reorder_traffic": 2,
        "reorder_us": 6,
        "input_time": 1.1,
        "weight_time": 1.1,
        "least_outputs": 48,
        "nchw_matmul_time": 1.5,
        "depthwise_tap_us": 0.1,
    },
    "nchw_depthwise": {"cycles": 0.5, "tap_cycles": 0.2},
    "nhwc_depthwise": {"cycles": 0.2, "tap_cycles": 0.04},
}
_OTHERS = {
    "l2_hit_share": 0.5,
    "issuing_power": 0.5,
    "split_us": 2.0,
    "unaligned.flops": 600.0,
    "unaligned.narrow_time": 1.2,
    "unaligned.nn_time": 0.8,
    "unaligned.ramp_k": 200.0,
}


def library_names(kinds: dict) -> dict[str, float]:
    return {f"library.{kind}.{name}": value for kind, values in kinds.items() for name, value in values.items()}


def around(starts: dict[str, float], times: float = 20) -> dict[str, tuple[float, float]]:
    return {
        name: (1.0 if name.endswith(".traffic") else value / times, value * times) for name, value in starts.items()
    }


def h100() -> Profile:
    return _fit_host(_fit_power(_fit_timing()))


def _fit_timing() -> Profile:
    starts = library_names(_STREAMS | _ATTENTION | CONVOLUTIONS) | {f"library.{k}": v for k, v in _OTHERS.items()}
    profile = with_constants(replace(unfitted("H100"), library={}), starts, "estimated")
    profile = with_constants(
        profile, {"kernel_start_ms": 0.0011}, "a tiny kernel in a CUDA graph, measured on one H100"
    )
    for rows, bounds in steps():
        profile = fit_constants(profile, bounds, at_true_clocks(timed_operators().filter(rows)), OPERATORS)
        if "pipes.bf16.efficiency" in bounds:
            profile = follow(profile, TIMING)
    return follow(profile, ("attention_efficiency",))


def timed_operators() -> pl.DataFrame:
    traced = traced_operators()
    tensor = pl.col("op").is_in(MULTIPLYING_OPS) & (pl.col("dtype") != "fp32")
    traced = traced.with_columns(
        true_mhz=pl.when(tensor).then(_TENSOR_KERNEL_MHZ).otherwise(1980.0), kind=pl.lit("traced")
    )
    bursts = operators.h100_bursts().with_row_index("operator", offset=len(traced))
    both = pl.concat([traced, bursts], how="diagonal_relaxed")
    return both.with_columns(pl.col("dtype").replace("fp16", "bf16"))


def steps() -> list[tuple[pl.Expr, dict]]:
    op, dtype = pl.col("op"), pl.col("dtype")
    matmul, streams = op == "matmul", ~op.is_in(MULTIPLYING_OPS)
    plain = {
        "dram_gb_s": (2500, 3350),
        "launch_gap_ms": (3e-4, 2e-3),
        "cycles_per_byte": (0.01, 0.06),
        "library.l2_hit_share": (0.05, 0.9),
    }
    others = dict.fromkeys(("softmax_traffic", "norm_traffic"), (1, 1.5)) | around(library_names(_STREAMS))
    shared = around({f"library.{name}": _OTHERS[name] for name in _OTHERS if name.startswith(("split", "unaligned"))})
    layouts = dict.fromkeys(("nn_time", "tn_time"), (0.8, 3))
    fp32 = {name: MATMULS[name] for name in ("efficiency", "ramp_k", "tile_cost", "last_wave", "start_us")}
    attention = {f"pipes.{name}.attention_efficiency": (0.2, 1) for name in ("bf16", "fp32")}
    return [
        (op.is_in(("elementwise", "copy")) & pl.col("layout").is_null(), plain),
        (streams, others),
        (matmul & (dtype == "bf16"), of_pipe("bf16", MATMULS | layouts) | shared),
        (matmul & (dtype == "tf32"), of_pipe("tf32", MATMULS | layouts)),
        (matmul & (dtype == "fp32"), of_pipe("fp32", fp32) | of_pipe("fp32_batched", fp32)),
        (op == "attention", attention | around(library_names(_ATTENTION), 5)),
        (op == "conv", around(library_names(CONVOLUTIONS), 5)),
    ]


def _fit_power(profile: Profile) -> Profile:
    """On kernels that looped until the clock settled. Those whose operands stayed in L2 are unlike a model's."""
    points = points_of(read_measurements(H100 / "calibration.measurements.jsonl").trials)
    points = [p for p in fitting_points(points) if p.kernel.bytes > profile.l2_mb * 2**20]
    looped = [(point.kernel, point.latency_ms, point.clock_mhz, point.power_w) for point in points]
    kernels, *columns = zip(*looped, *_swinging_matmul(), strict=True)
    shapes, (latency_ms, clock_mhz, power_w) = shapes_of(kernels), np.array(columns)
    spins = pl.read_csv(H100 / "clock/matmul-spin-1-rounds.1.nvml.csv").filter(pl.col("t_ms").is_between(2000, 2400))
    resting_w = spins["instant_power_w"].median()
    resting = {"idle_w": round(_IDLE_SHARE * resting_w, 1), "clock_w": round((1 - _IDLE_SHARE) * resting_w, 1)}
    profile = with_constants(profile, resting, "the draw of a spinning kernel, measured on one H100")
    held_w = np.median(
        [p.power_w for p in points if p.clock_mhz < HELD_BELOW * profile.top_clock_mhz and p.latency_ms > 0.1]
    )
    profile = with_constants(profile, {"held_share": round(held_w / profile.power_limit_w, 3)}, LOOPS)

    def misfit(trial: Profile) -> Floats:
        demand = demand_of(shapes, trial)
        energy_mj = demand.dram_mj + demand.core_mj * voltage_squared(trial, clock_mhz)
        return np.log((resting_power_w(trial, clock_mhz) + energy_mj / latency_ms) / power_w)

    bounds = {"busy_w": (10, 100), "dram_pj_per_byte": (30, 100), "core_pj_per_byte": (10, 100)}
    bounds |= {
        "floor_voltage": (0.6, 0.85),
        "knee_mhz": (900, 1300),
        "voltage_bend": (0.01, 1),
        "library.issuing_power": (0.05, 1),
    }
    bounds |= {f"pipes.{name}.pj_per_flop": (0.3, 15) for name in ("fp32", "tf32", "fp16", "bf16")}
    profile = fit_constants(profile, bounds, misfit, LOOPS)
    profile = with_constants(profile, {"pipes.fp32_batched.pj_per_flop": profile.pipes["fp32"].pj_per_flop}, LOOPS)
    return follow(profile, ("pj_per_flop",), ("fp8", "int8"))


def _swinging_matmul() -> list[tuple[Kernel, float, float, float]]:
    """One matmul's time and draw at each true clock that the governor passed through, which shows the voltage."""
    runs = pl.read_csv(H100 / "clock/steps.1.csv.gz").with_columns(t_ms=pl.col("latency_ms").cum_sum())
    readings = pl.read_csv(H100 / "clock/steps.1.nvml.csv").unique("instant_power_w", keep="first", maintain_order=True)
    kernel, points = Kernel(op="matmul", dtype="bf16", m=4096, n=8192, k=8192), []
    for t_ms, power_w in readings.select("t_ms", "instant_power_w").iter_rows():
        before = runs.filter(pl.col("t_ms").is_between(t_ms - 60, t_ms))
        if len(before) > 20 and (before["kernel"] == "matmul_bf16").all() and before["true_clock_mhz"].std() < 25:
            points.append((kernel, before["latency_ms"].mean(), before["true_clock_mhz"].mean(), power_w))
    return points


def _fit_host(profile: Profile) -> Profile:
    """An operator's own cost is that of calling it alone. What the calls between add shows only in whole models."""
    by_op = operators.h100_bursts().filter(pl.col("gradient").is_null()).group_by("op").agg(pl.col("host_us").median())
    shares = {f"library.host.{op}": round(us / 1e3 / profile.launch_ms, 3) for op, us in sorted(by_op.rows())}
    profile = with_constants(profile, shares, "the host's time for single operators, beside one H100")
    runs = [run for run in runs_of("h100") if run.measured["power_w"] < _WAITING_UNDER_W]

    def misfit(trial: Profile) -> Floats:
        costs = [cost_kernels(run.kernels, trial) for run in runs]
        return np.log([c.launch_ms @ c.repeat / r.measured["latency_ms"] for c, r in zip(costs, runs, strict=True)])

    source = f"fitted on {len(runs)} models that wait for the host of one H100"
    return fit_constants(
        with_constants(profile, {"library.host.call": 0.15}), {"library.host.call": (0.03, 1)}, misfit, source
    )

"""Fits a device profile to the points measured on one card."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from gpuwhy.calibration.fit.least_squares import fit_constants
from gpuwhy.calibration.fit.settled_points import Point
from gpuwhy.calibration.measure.bench import Card, Kernel
from gpuwhy.calibration.measure.measurements import Measurements, Trial
from gpuwhy.calibration.results import FitErrors, Response
from gpuwhy.model.devices import Device, device_in_log
from gpuwhy.model.kernels import KERNEL_COLUMNS
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.cost.roofline import demand_of
from gpuwhy.simulator.cost.row_demand import top_clocks_mhz
from gpuwhy.simulator.cost.shapes import Shapes
from gpuwhy.simulator.profiles.bundled import profile_of
from gpuwhy.simulator.profiles.fits import feedback_governor_fit
from gpuwhy.simulator.profiles.from_specifications import profile_from_specifications
from gpuwhy.simulator.profiles.profile import Profile, constants_of, with_constants

HELD_BELOW = 0.97  # of the top clock: a kernel under this is being held down
_HELD_OUT_EVERY = 3
_TENSOR_SHARE = "governor_constants.tensor_clock_share"
_OPS = {"matmul": "matmul", "relu": "elementwise", "add": "elementwise", "spin": "other"}
# From this compute capability on: the chip family, and FP32 lanes in an SM.
_FAMILIES = {
    (0, 0): ("Pascal", 128),
    (7, 0): ("Volta", 64),
    (7, 5): ("Turing", 64),
    (8, 0): ("Ampere", 64),
    (8, 6): ("Ampere", 128),
    (8, 9): ("Ada", 128),
    (9, 0): ("Hopper", 128),
    (10, 0): ("Blackwell", 128),
}
_TYPICAL_EFFICIENCY = 0.85  # turns the best measured rate into a peak, where the catalogue has none
_LOWEST_LIMIT_W = 75.0  # assumed for a card whose driver gives neither its limit nor its power
_RANKS, _STALE_MS, _LEAST_READINGS = (0.05, 0.15, 0.5, 0.75, 0.9), 100.0, 20
_CURVE_WEIGHT = 20.0  # the points are many, but all at the limit or the top clock
_DEEP, _SHALLOW = 2048, 256  # along k


class _Curve(NamedTuple):
    shapes: Shapes
    clock_mhz: Floats
    power_w: Floats


def fitting_points(points: Sequence[Point]) -> list[Point]:
    return [point for point in points if point.experiment in ("sweep", "memory") and not point.host_bound]


def can_fit(points: Sequence[Point]) -> bool:
    """Whether there is enough for the FP32 lanes and for memory, with some to leave out."""
    matmuls = sum(point.kernel.op == "matmul" and point.kernel.dtype == "fp32" for point in points)
    return matmuls >= 6 and sum(point.kernel.op != "matmul" and point.kernel.m > 1 for point in points) >= 3


def fitted_profile(
    measurements: Measurements, points: Sequence[Point], step: Response, tensor_share: float | None, origin: str
) -> tuple[Profile, FitErrors]:
    """The profile from all points, and the errors of one fitted without every third matmul."""
    measured, fitted = f"measured {origin}", f"fitted {origin}"
    is_telling = step.governor == "feedback" and not measurements.card.power_is_averaged
    curves = [curve for load in measurements.of("load") if is_telling and (curve := _power_curve(load))]
    start = _with_governor(_starting_profile(measurements.card, points, measured), step, tensor_share, measured)
    left_out = [point for point in points if point.kernel.op == "matmul"][1::_HELD_OUT_EVERY]
    trial = _fit(start, [point for point in points if point not in left_out], curves, fitted)
    return _with_variants_in_step(start, _fit(start, points, curves, fitted)), _errors(trial, left_out)


def _with_variants_in_step(start: Profile, fitted: Profile) -> Profile:
    """A pipe like `fp32_batched` is not measured, so it moves by as much as `fp32` did."""
    before, after = constants_of(start), constants_of(fitted)
    variants = {
        f"pipes.{name}.{constant}": f"pipes.{name.partition('_')[0]}.{constant}"
        for name in start.pipes
        if "_" in name
        for constant in ("efficiency", "pj_per_flop")
    }
    return with_constants(fitted, {name: before[name] * after[main] / before[main] for name, main in variants.items()})


def _starting_profile(card: Card, points: Sequence[Point], source: str) -> Profile:
    """The catalogue's profile of this model, or one like it, at the clock and limit that this card has."""
    top_mhz = float(round(max(point.clock_mhz for point in points)))
    powers_w = [point.power_w for point in points if point.power_w]
    known = device_in_log(card.name)
    limit_w = card.power_limit_w or max(powers_w, default=known.power_limit_w if known else _LOWEST_LIMIT_W)
    base = profile_of(known) if known else profile_from_specifications(_device_like(card, points, top_mhz, limit_w))
    pipes = {
        name: replace(pipe, peak_tflops=round(pipe.peak_tflops * top_mhz / base.top_clock_mhz * card.sms / base.sms, 3))
        for name, pipe in base.pipes.items()
    }
    start = replace(
        base,
        name=known.name if known else card.name,
        basis="calibrated",
        pipes=pipes,
        knee_mhz=min(base.knee_mhz, 0.9 * top_mhz),
        lowest_clock_mhz=min(base.lowest_clock_mhz, 0.9 * min(point.clock_mhz for point in points)),
        sources={name: f"not measured on this card; {text}" for name, text in base.sources.items()},
        errors={},
    )
    # `predict` looks for the word that starts this one.
    start.sources["governor"] = f"assumed, since the steps did not show it; {base.sources.get('governor', '')}"
    measured = {"top_clock_mhz": top_mhz, "power_limit_w": limit_w, "sms": card.sms, "l2_mb": card.l2_mb}
    if held_w := [p.power_w for p in points if p.power_w and p.clock_mhz < HELD_BELOW * top_mhz]:
        measured["held_share"] = round(float(np.median(held_w)) / limit_w, 3)
    elif powers_w:  # nothing was held, so the most that any kernel drew is still within the limit
        start = replace(start, held_share=round(max(start.held_share, max(powers_w) / limit_w), 3))
    return with_constants(start, measured, source)


def _device_like(card: Card, points: Sequence[Point], top_mhz: float, limit_w: float) -> Device:
    architecture, lanes = _FAMILIES[max(since for since in _FAMILIES if since <= card.capability)]

    def peak_tflops(dtype: str) -> float | None:
        rates = [p.tflops * top_mhz / p.clock_mhz for p in points if p.tflops and p.kernel.dtype == dtype]
        return max(rates) / _TYPICAL_EFFICIENCY if rates else None

    return Device(
        name=card.name,
        short_names=(),
        architecture=architecture,
        sms=card.sms,
        boost_mhz=top_mhz,
        tensor_boost_mhz=None,
        max_sm_clock_mhz=top_mhz,
        fp32_tflops=2 * lanes * card.sms * top_mhz / 1e6,
        tf32_tflops=peak_tflops("tf32"),
        fp16_tflops=peak_tflops("fp16"),
        dram_gb_s=max(max(point.gb_s for point in points if not point.tflops) / _TYPICAL_EFFICIENCY, 1.0),
        memory_gb=card.free_mb / 1024,
        l2_mb=card.l2_mb,
        power_limit_w=limit_w,
        pcie_gen=4,
        unverified=(),
    )


def _with_governor(profile: Profile, step: Response, tensor_share: float | None, source: str) -> Profile:
    if step.governor == "feedback" != profile.governor:
        # Until the load shows this card's own. Only Hopper cards are known to hide a lower clock.
        for origin, values in feedback_governor_fit().constants.items():
            profile = with_constants(profile, values, f"not measured on this card; {origin}")
        profile = with_constants(profile, {_TENSOR_SHARE: 1.0}, "not measured on this card; assumed")
    found: dict[str, object] = {"governor": step.governor} if step.governor else {}
    if tensor_share and (step.governor or profile.governor) == "feedback":
        found[_TENSOR_SHARE] = tensor_share
    if step.tick_ms and step.window_ms:
        found |= {"tick_ms": step.tick_ms, "window_ms": step.window_ms}
    return with_constants(profile, found, source)


def _power_curve(load: Trial) -> _Curve | None:
    """A swinging clock shows one kernel's power at several clocks. Matched by rank, readings may be of any age."""
    from_ms, to_ms = load.first_stretch_ms[[0, -1]] + (_STALE_MS, 0)
    readings = load.clocks_between(from_ms, to_ms), load.powers_between(from_ms, to_ms)
    if min(map(len, readings)) < _LEAST_READINGS:
        return None
    kernel = load.kernels[load.blocks[load.settling_blocks][0]]
    return _Curve(shapes_of([kernel] * len(_RANKS)), *(np.quantile(values, _RANKS) for values in readings))


def _fit(profile: Profile, points: Sequence[Point], curves: Sequence[_Curve], source: str) -> Profile:
    """Time first, at the clocks that were measured. Then power, which sets the clocks."""
    shapes = shapes_of(point.kernel for point in points)
    latency_ms, clock_mhz, power_w = _measured(points, profile)
    top_mhz = top_clocks_mhz(shapes, profile)
    pipes = [f"pipes.{dtype}." for dtype in profile.pipes if any(p.tflops and p.kernel.dtype == dtype for p in points)]

    weights = np.array([_power_weight(point.kernel) for point in points])

    def latency_misfit(trial: Profile) -> Floats:
        return np.asarray(np.log(demand_of(shapes, trial).latency_ms(trial, clock_mhz) / latency_ms))

    def power_misfit(trial: Profile) -> Floats:
        demand = demand_of(shapes, trial)
        clock_errors = np.log(np.minimum(demand.settled_clock_mhz(trial, trial.power_limit_w), top_mhz) / clock_mhz)
        power_errors = np.log(demand.power_w(trial, clock_mhz) / power_w)
        slopes = [np.log(demand_of(c.shapes, trial).power_w(trial, c.clock_mhz) / c.power_w) for c in curves]
        slope_errors = [_CURVE_WEIGHT * (errors - errors.mean()) for errors in slopes]
        return np.concatenate((weights * clock_errors, (weights * power_errors)[~np.isnan(power_w)], *slope_errors))

    timing = {"dram_gb_s": (1.0, 1e5), "kernel_start_ms": (3e-4, 0.05)}
    timing |= dict.fromkeys(("softmax_traffic", "norm_traffic"), (0.8, 4.0))
    timing |= {pipe + "efficiency": (0.05, 1.2) for pipe in pipes} | {pipe + "ramp_k": (0.5, 1000.0) for pipe in pipes}
    few_waves = [f"pipes.{dtype}." for dtype in profile.pipes if any(p.series == f"{dtype} by waves" for p in points)]
    timing |= {pipe + "tile_cost": (0.01, 1.0) for pipe in few_waves}  # only few waves call for small tiles
    profile = fit_constants(profile, timing, latency_misfit, source)
    is_held = bool((clock_mhz < HELD_BELOW * top_mhz).any())
    if np.isnan(power_w).all() and not is_held:
        return profile
    drawn = ["idle_w", "busy_w", "dram_pj_per_byte", "core_pj_per_byte", *(pipe + "pj_per_flop" for pipe in pipes)]
    drawn += [pipe + "tile_energy" for pipe in few_waves]
    known = constants_of(profile)
    energy = {name: (max(known[name], 0.05) / 5, max(known[name], 0.05) * 5) for name in drawn}
    # Only then were there other clocks, to show the voltage. A feedback governor's gains hang on it, and need more.
    if is_held and (curves or profile.governor != "feedback"):
        energy |= {"floor_voltage": (0.5, 0.95), "knee_mhz": (0.2 * profile.top_clock_mhz, 0.9 * profile.top_clock_mhz)}
    return fit_constants(profile, energy, power_misfit, source)


def _power_weight(kernel: Kernel) -> float:
    """Shallow matmuls are many, and the model gives them too much power. Other constants must not make up for that."""
    if not kernel.flops:
        return 10.0 if kernel.m == 1 else 3.0
    return 2.0 if kernel.k >= _DEEP else 1.0 if kernel.k > _SHALLOW else 0.3


def _errors(profile: Profile, points: Sequence[Point]) -> FitErrors:
    """From the shapes alone, as `predict` has them."""
    demand = demand_of(shapes := shapes_of(point.kernel for point in points), profile)
    clock_mhz = np.minimum(demand.settled_clock_mhz(profile, profile.power_limit_w), top_clocks_mhz(shapes, profile))
    predicted = demand.latency_ms(profile, clock_mhz), clock_mhz, demand.power_w(profile, clock_mhz)
    latency, clock, power = np.abs(np.array(predicted) / _measured(points, profile) - 1)
    return FitErrors(
        points=len(points),
        latency=float(latency.mean()),
        clock=float(clock.mean()),
        power=None if np.isnan(power).all() else float(np.nanmean(power)),
    )


def _measured(points: Sequence[Point], profile: Profile) -> Floats:
    """Rows of latency, true clock and power, with NaN for a power that was not read."""
    rows = np.array([(point.latency_ms, point.clock_mhz, point.power_w) for point in points], dtype=float).T
    rows[1] = np.minimum(rows[1], top_clocks_mhz(shapes_of(point.kernel for point in points), profile))
    return rows


def shapes_of(kernels: Iterable[Kernel]) -> Shapes:
    return Shapes.of(table_of(kernels))


def table_of(kernels: Iterable[Kernel]) -> pl.DataFrame:
    rows = [
        {"op": _OPS.get(k.op, k.op), "dtype": k.dtype, "bytes": k.bytes}
        | ({"m": k.m, "n": k.n, "k": k.k} if k.flops else {})
        for k in kernels
    ]
    return pl.DataFrame(rows, schema=KERNEL_COLUMNS)

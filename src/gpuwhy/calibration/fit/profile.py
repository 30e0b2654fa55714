"""Fits a device profile to the points measured on one card."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from gpuwhy.calibration.fit.least_squares import fit_constants
from gpuwhy.calibration.fit.settled_points import Point
from gpuwhy.calibration.measure.bench import Card, Kernel
from gpuwhy.calibration.results import FitErrors, Response
from gpuwhy.model.devices import Device, device_in_log
from gpuwhy.model.kernels import KERNEL_COLUMNS
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.cost.roofline import demand_of
from gpuwhy.simulator.cost.shapes import Shapes
from gpuwhy.simulator.profiles.bundled import profile_of
from gpuwhy.simulator.profiles.from_specifications import profile_from_specifications
from gpuwhy.simulator.profiles.profile import Profile, constants_of, with_constants

HELD_BELOW = 0.97  # of the top clock: a kernel under this is being held down
_HELD_OUT_EVERY = 3
_OPS = {"matmul": "matmul", "relu": "elementwise", "add": "elementwise"}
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


def fitting_points(points: Sequence[Point]) -> list[Point]:
    return [point for point in points if point.experiment in ("sweep", "memory") and not point.host_bound]


def can_fit(points: Sequence[Point]) -> bool:
    """Whether there is enough for the FP32 lanes and for memory, with some to leave out."""
    matmuls = sum(point.kernel.op == "matmul" and point.kernel.dtype == "fp32" for point in points)
    return matmuls >= 6 and sum(point.kernel.op != "matmul" and point.kernel.m > 1 for point in points) >= 3


def fitted_profile(card: Card, points: Sequence[Point], step: Response, origin: str) -> tuple[Profile, FitErrors]:
    """The profile from all points, and the errors of one fitted without every third matmul."""
    measured, fitted = f"measured {origin}", f"fitted {origin}"
    start = _with_governor(_starting_profile(card, points, measured), step, measured)
    left_out = [point for point in points if point.kernel.op == "matmul"][1::_HELD_OUT_EVERY]
    trial = _fit(start, [point for point in points if point not in left_out], fitted)
    return _with_variants_in_step(start, _fit(start, points, fitted)), _errors(trial, left_out)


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


def _with_governor(profile: Profile, step: Response, source: str) -> Profile:
    found: dict[str, object] = {"governor": step.governor} if step.governor else {}
    if step.tick_ms and step.window_ms:
        found |= {"tick_ms": step.tick_ms, "window_ms": step.window_ms}
    return with_constants(profile, found, source)


def _fit(profile: Profile, points: Sequence[Point], source: str) -> Profile:
    """Time first, at the clocks that were measured. Then power, which sets the clocks."""
    shapes = shapes_of(point.kernel for point in points)
    latency_ms, clock_mhz, power_w = _measured(points)
    pipes = [f"pipes.{dtype}." for dtype in profile.pipes if any(p.tflops and p.kernel.dtype == dtype for p in points)]

    def latency_misfit(trial: Profile) -> Floats:
        return np.asarray(np.log(demand_of(shapes, trial).latency_ms(trial, clock_mhz) / latency_ms))

    def power_misfit(trial: Profile) -> Floats:
        demand = demand_of(shapes, trial)
        clock_errors = np.log(demand.settled_clock_mhz(trial, trial.power_limit_w) / clock_mhz)
        power_errors = np.log(demand.power_w(trial, clock_mhz) / power_w)
        return np.concatenate((clock_errors, power_errors[~np.isnan(power_w)]))

    timing = {"dram_gb_s": (1.0, 1e5), "kernel_start_ms": (3e-4, 0.05)}
    timing |= dict.fromkeys(("softmax_traffic", "norm_traffic"), (0.8, 4.0))
    timing |= {pipe + "efficiency": (0.05, 1.2) for pipe in pipes} | {pipe + "ramp_k": (0.5, 1000.0) for pipe in pipes}
    few_waves = [f"pipes.{dtype}." for dtype in profile.pipes if any(p.series == f"{dtype} by waves" for p in points)]
    timing |= {pipe + "tile_cost": (0.01, 1.0) for pipe in few_waves}  # only few waves call for small tiles
    profile = fit_constants(profile, timing, latency_misfit, source)
    is_held = bool((clock_mhz < HELD_BELOW * profile.top_clock_mhz).any())
    if np.isnan(power_w).all() and not is_held:
        return profile
    drawn = ["idle_w", "busy_w", "dram_pj_per_byte", "core_pj_per_byte", *(pipe + "pj_per_flop" for pipe in pipes)]
    drawn += [pipe + "tile_energy" for pipe in few_waves]
    known = constants_of(profile)
    energy = {name: (max(known[name], 0.05) / 5, max(known[name], 0.05) * 5) for name in drawn}
    if is_held:  # only then were there other clocks, to show the voltage
        energy |= {"floor_voltage": (0.5, 0.95), "knee_mhz": (0.2 * profile.top_clock_mhz, 0.9 * profile.top_clock_mhz)}
    return fit_constants(profile, energy, power_misfit, source)


def _errors(profile: Profile, points: Sequence[Point]) -> FitErrors:
    """From the shapes alone, as `predict` has them."""
    demand = demand_of(shapes_of(point.kernel for point in points), profile)
    clock_mhz = demand.settled_clock_mhz(profile, profile.power_limit_w)
    predicted = demand.latency_ms(profile, clock_mhz), clock_mhz, demand.power_w(profile, clock_mhz)
    latency, clock, power = np.abs(np.array(predicted) / _measured(points) - 1)
    return FitErrors(
        points=len(points),
        latency=float(latency.mean()),
        clock=float(clock.mean()),
        power=None if np.isnan(power).all() else float(np.nanmean(power)),
    )


def _measured(points: Sequence[Point]) -> Floats:
    """Rows of latency, clock and power, with NaN for a power that was not read."""
    return np.array([(point.latency_ms, point.clock_mhz, point.power_w) for point in points], dtype=float).T


def shapes_of(kernels: Iterable[Kernel]) -> Shapes:
    rows = [
        {"op": _OPS.get(k.op, k.op), "dtype": k.dtype, "bytes": k.bytes}
        | ({"m": k.m, "n": k.n, "k": k.k} if k.flops else {})
        for k in kernels
    ]
    return Shapes.of(pl.DataFrame(rows, schema=KERNEL_COLUMNS))

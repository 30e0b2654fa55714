"""Carries a fitted profile over to another card of its family."""

import math
from collections.abc import Iterable
from dataclasses import replace

from gpuwhy.model.devices import Device, device_named
from gpuwhy.simulator.cost.demand import voltage_squared
from gpuwhy.simulator.profiles.from_specifications import family_of, profile_from_specifications
from gpuwhy.simulator.profiles.profile import Pipe, Profile


def nearest_relative(device: Device, others: Iterable[Device]) -> Device | None:
    """Of the same architecture and kind of memory, and most alike in size, speed and power."""

    def distance(other: Device) -> float:
        figures = ("sms", "fp16_tflops", "dram_gb_s", "power_limit_w")
        return sum(abs(math.log((getattr(device, name) or 1) / (getattr(other, name) or 1))) for name in figures)

    return min((other for other in others if family_of(other) == family_of(device)), key=distance, default=None)


def profile_from_relative(device: Device, fitted: Profile) -> Profile:
    """Sizes, peaks and the power limit are the card's own. The voltage curve, energies and efficiencies are shared."""
    own, its = profile_from_specifications(device), profile_from_specifications(device_named(fitted.name))
    energy = float(voltage_squared(fitted, own.top_clock_mhz))  # energies are stated at each card's own top voltage
    size, speed = own.sms / fitted.sms, own.top_clock_mhz / fitted.top_clock_mhz
    pipes = {
        name: carried(fitted.pipes[name], pipe.peak_tflops, size * speed, energy) if name in fitted.pipes else pipe
        for name, pipe in own.pipes.items()
    }
    sources = {
        name: text if text == "specifications" else f"from {fitted.name}: {text}"
        for name, text in fitted.sources.items()
    }
    return replace(
        fitted,
        name=own.name,
        basis="related",
        governor=own.governor,
        top_clock_mhz=own.top_clock_mhz,
        power_limit_w=own.power_limit_w,
        idle_w=fitted.idle_w * own.idle_w / its.idle_w,  # cards for a lower limit have chips that leak less
        clock_w=fitted.clock_w * size * speed * energy,
        busy_w=fitted.busy_w * size * speed * energy,
        knee_mhz=min(fitted.knee_mhz, 0.9 * own.top_clock_mhz),
        floor_voltage=fitted.floor_voltage / math.sqrt(energy),
        core_pj_per_byte=fitted.core_pj_per_byte * energy,
        sms=own.sms,
        pipes=pipes,
        dram_gb_s=round(fitted.dram_gb_s * own.dram_gb_s / its.dram_gb_s),
        l2_mb=own.l2_mb,
        cycles_per_byte=min(fitted.cycles_per_byte, own.cycles_per_byte),
        sources=own.sources | sources | {"governor": own.sources["governor"]},
        errors={},
    )


def carried(pipe: Pipe, peak_tflops: float, cycles: float, energy: float) -> Pipe:
    """Some cards' tensor cores run at a half or a quarter of the rate. What they wait for then counts less."""
    rate = peak_tflops / pipe.peak_tflops / cycles

    def efficiency(share: float) -> float:
        return 1 / (1 + (1 / share - 1) * rate)

    return replace(
        pipe,
        peak_tflops=peak_tflops,
        pj_per_flop=pipe.pj_per_flop * energy,
        efficiency=efficiency(pipe.efficiency),
        attention_efficiency=efficiency(pipe.attention_efficiency),
        ramp_k=pipe.ramp_k * rate,
        tile_cost=pipe.tile_cost * rate,
    )

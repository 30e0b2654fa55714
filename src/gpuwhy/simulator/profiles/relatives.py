"""Carries a fitted profile over to another card with the same chip."""

import math
from dataclasses import replace

from gpuwhy.model.devices import Device, device_named
from gpuwhy.simulator.cost.demand import voltage_squared
from gpuwhy.simulator.profiles.from_specifications import profile_from_specifications
from gpuwhy.simulator.profiles.profile import Profile

_CHIPS = (("V100",), ("A100",), ("H100", "H200", "H800"))


def is_same_chip(device: Device, other: Device) -> bool:
    return any(all(any(model in card.name for model in chip) for card in (device, other)) for chip in _CHIPS)


def profile_from_relative(device: Device, fitted: Profile) -> Profile:
    """Sizes, peaks and the power limit are the card's own. The voltage curve, energies and efficiencies are shared."""
    own = profile_from_specifications(device)
    energy = float(voltage_squared(fitted, own.top_clock_mhz))  # energies are stated at each card's own top voltage
    pipes = {
        name: replace(
            pipe, peak_tflops=own.pipes[name.split("_")[0]].peak_tflops, pj_per_flop=pipe.pj_per_flop * energy
        )
        for name, pipe in fitted.pipes.items()
    }
    sources = {
        name: text if text == "specifications" else f"from {fitted.name}: {text}"
        for name, text in fitted.sources.items()
    }
    return replace(
        fitted,
        name=own.name,
        basis="related",
        top_clock_mhz=own.top_clock_mhz,
        power_limit_w=own.power_limit_w,
        clock_w=fitted.clock_w * energy,
        busy_w=fitted.busy_w * energy,
        floor_voltage=fitted.floor_voltage / math.sqrt(energy),
        core_pj_per_byte=fitted.core_pj_per_byte * energy,
        sms=own.sms,
        pipes=pipes,
        dram_gb_s=round(fitted.dram_gb_s * device.dram_gb_s / device_named(fitted.name).dram_gb_s),
        l2_mb=own.l2_mb,
        cycles_per_byte=min(fitted.cycles_per_byte, own.cycles_per_byte),
        sources=sources | {"governor": own.sources["governor"]},
        errors={},
    )

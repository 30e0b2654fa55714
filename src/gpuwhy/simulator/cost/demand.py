"""What kernels ask of a GPU, and from that their time and power at any clock and the clock where they settle."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuwhy.simulator.profiles.profile import Profile

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

# Arithmetic and memory traffic overlap, but not fully: their times join as a norm of this order, a rounded roofline.
OVERLAP_ORDER = 3.0
_BISECTIONS = 9  # to a few MHz; a last straight line does the rest
_TINY_MS = 1e-30


def voltage_squared(profile: Profile, clock_mhz: Any) -> Any:
    """As a share of its value at the top clock."""
    rise = np.maximum(clock_mhz - profile.knee_mhz, 0.0) / (profile.top_clock_mhz - profile.knee_mhz)
    bent = rise * (1 - profile.voltage_bend + profile.voltage_bend * np.sqrt(rise))
    return (profile.floor_voltage + (1 - profile.floor_voltage) * bent) ** 2


def resting_power_w(profile: Profile, clock_mhz: Any) -> Any:
    return profile.idle_w + profile.clock_w * clock_mhz / profile.top_clock_mhz * voltage_squared(profile, clock_mhz)


@dataclass(frozen=True)
class Demand:
    """One run of each kernel. Times are at the top clock, and `core_mj` at the top voltage."""

    fixed_ms: Floats
    memory_ms: Floats
    compute_ms: Floats
    dram_mj: Floats
    core_mj: Floats
    resting_scale: Floats  # under 1 for a kernel that is said to draw less than the profile's GPU at rest

    def latency_ms(self, profile: Profile, clock_mhz: Any) -> Floats:
        compute_ms = self.compute_ms * profile.top_clock_mhz / clock_mhz
        return np.asarray(
            self.fixed_ms + (self.memory_ms**OVERLAP_ORDER + compute_ms**OVERLAP_ORDER) ** (1 / OVERLAP_ORDER)
        )

    def compute_share(self, profile: Profile, clock_mhz: Any) -> Floats:
        """The slope of log latency against log clock."""
        latency_ms = np.maximum(self.latency_ms(profile, clock_mhz), _TINY_MS)
        working_ms = np.maximum(latency_ms - self.fixed_ms, _TINY_MS)
        compute_part = np.minimum(self.compute_ms * profile.top_clock_mhz / clock_mhz / working_ms, 1.0)
        return np.asarray(compute_part**OVERLAP_ORDER * working_ms / latency_ms)

    def power_w(self, profile: Profile, clock_mhz: Any) -> Floats:
        energy_mj = self.dram_mj + self.core_mj * voltage_squared(profile, clock_mhz)
        latency_ms = np.maximum(self.latency_ms(profile, clock_mhz), _TINY_MS)
        return np.asarray(self.resting_scale * resting_power_w(profile, clock_mhz) + energy_mj / latency_ms)

    def settled_clock_mhz(self, profile: Profile, power_limit_w: float) -> Floats:
        """The characteristic clock: the highest at which the kernel, looping, stays within the limit."""
        held_w = profile.held_share * power_limit_w
        low = np.full(len(self.fixed_ms), profile.lowest_clock_mhz)
        step = profile.top_clock_mhz - profile.lowest_clock_mhz
        for _ in range(_BISECTIONS):
            step /= 2
            low += step * (self.power_w(profile, low + step) <= held_w)
        low_w, high_w = self.power_w(profile, low), self.power_w(profile, low + step)
        part = np.clip((held_w - low_w) / np.maximum(high_w - low_w, 1e-12), 0, 1)
        return np.asarray(
            np.where(self.power_w(profile, profile.top_clock_mhz) <= held_w, profile.top_clock_mhz, low + part * step)
        )

    def scaled(self, factor: Any) -> Self:
        """Longer kernels of the same power."""
        return replace(
            self, **{name: column * factor for name, column in vars(self).items() if name != "resting_scale"}
        )

    def drawing(self, profile: Profile, clock_mhz: Floats, power_w: Floats) -> Self:
        """The same kernels, with energies that make them draw `power_w` at `clock_mhz`."""
        resting_w = resting_power_w(profile, clock_mhz)
        working_w = self.power_w(profile, clock_mhz) - self.resting_scale * resting_w
        wanted_w = np.maximum(power_w - resting_w, 0.0)
        has_energy = working_w > 1e-9
        factor = np.where(has_energy, wanted_w / np.maximum(working_w, 1e-9), 0.0)
        return replace(
            self,
            dram_mj=np.where(has_energy, self.dram_mj * factor, wanted_w * self.latency_ms(profile, clock_mhz)),
            core_mj=self.core_mj * factor,
            resting_scale=np.minimum(power_w / resting_w, 1.0),
        )

    def where(self, rows: Flags, other: "Demand") -> Self:
        """These kernels in `rows`, and the other's elsewhere."""
        return replace(
            self, **{name: np.where(rows, column, getattr(other, name)) for name, column in vars(self).items()}
        )

    def take(self, rows: NDArray[Any]) -> Self:
        return replace(self, **{name: column[rows] for name, column in vars(self).items()})

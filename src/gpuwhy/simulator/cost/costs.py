"""Kernels as the simulator takes them: arrays of latency, characteristic clock, compute share and power."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.profiles.profile import Profile

# How a row got its latency; `Costs.origin` holds positions in this.
ORIGINS = ("shapes", "measured", "scaled", "idle")
_HIGHEST_CLOCK_SHARE = 1.25  # the catalogue's top clock is an estimate for cards that boost


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a user may change about a run. None leaves it as the profile has it."""

    power_limit_w: float | None = None
    lock_clock_mhz: float | None = None  # a ceiling: the power limit still holds
    start_clock_mhz: float | None = None  # also what the governor remembers at the start
    launch_us: float | None = None

    def launch_ms(self, profile: Profile) -> float:
        return profile.launch_ms if self.launch_us is None else self.launch_us / 1e3

    def checked(self, profile: Profile) -> Self:
        highest_mhz = round(_HIGHEST_CLOCK_SHARE * profile.top_clock_mhz)
        ranges = (
            ("power limit", self.power_limit_w, round(profile.idle_w), 5 * profile.power_limit_w, "W"),
            ("locked clock", self.lock_clock_mhz, 100, highest_mhz, "MHz"),
            ("start clock", self.start_clock_mhz, 100, highest_mhz, "MHz"),
            ("launch time", self.launch_us, 0, 100_000, "µs"),
        )
        for what, value, low, high, unit in ranges:
            if value is not None and not low <= value <= high:
                raise GpuwhyError(
                    f"A {what} of {value:g} {unit} is out of range for {profile.name}. Give {low:g} to {high:g} {unit}."
                )
        return self


AS_SHIPPED = Settings()


@dataclass(frozen=True, eq=False, kw_only=True)
class Costs:
    """A row a kernel. At clock f, one run takes `latency_ms * (1 - compute_share + compute_share * clock_mhz / f)`."""

    profile: Profile
    settings: Settings
    latency_ms: Floats  # one run, at `clock_mhz`
    clock_mhz: Floats
    highest_mhz: Floats  # the most that it gets, as in a short burst from rest
    compute_share: Floats
    power_w: Floats  # looping, at `clock_mhz`
    repeat: Floats
    launch_ms: Floats  # the host's time for each run; 0 where a measurement already holds it
    dram_mj: Floats
    core_mj: Floats
    resting_scale: Floats
    plain_ms: Floats  # one run as it was given, or looping on the GPU as shipped: what other predictors add up
    origin: NDArray[np.int8]

    def __len__(self) -> int:
        return len(self.latency_ms)

    def take(self, rows: NDArray[Any], repeat: ArrayLike | None = None) -> "Costs":
        """These rows in this order, and with new repeats if given."""
        columns: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        if repeat is not None:
            columns["repeat"] = np.asarray(repeat, dtype=float)
        return replace(self, **columns)

"""Kernels as the simulator takes them: arrays of latency, characteristic clock, compute share and power."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuwhy.simulator.cost.demand import Demand, Floats, resting_power_w
from gpuwhy.simulator.profiles.profile import Profile

# How a row got its latency; `Costs.origin` holds positions in this.
ORIGINS = ("shapes", "measured", "scaled", "idle")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a user may change about a run. None leaves it as the profile has it."""

    power_limit_w: float | None = None
    lock_clock_mhz: float | None = None  # a ceiling: the power limit still holds
    start_clock_mhz: float | None = None  # also fills the governor's window
    launch_ms: float | None = None


AS_SHIPPED = Settings()


@dataclass(frozen=True, eq=False, kw_only=True)
class Costs:
    """A row a kernel. At clock f, one run takes `latency_ms * (1 - compute_share + compute_share * clock_mhz / f)`."""

    profile: Profile
    settings: Settings
    latency_ms: Floats  # one run, at `clock_mhz`
    clock_mhz: Floats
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

    @classmethod
    def of(
        cls,
        profile: Profile,
        latency_ms: ArrayLike,
        clock_mhz: ArrayLike,
        compute_share: ArrayLike,
        repeat: ArrayLike = 1,
    ) -> "Costs":
        """Kernels with known constants and no table. Each draws what a throttled GPU does."""
        given = np.broadcast_arrays(*map(np.atleast_1d, (latency_ms, clock_mhz, compute_share, repeat)))
        latency, clock, share, repeats = (np.array(column, dtype=float) for column in given)
        zeros = np.zeros(len(latency))
        compute_ms = latency * share * clock / profile.top_clock_mhz
        demand = Demand(latency * (1 - share), zeros, compute_ms, latency * (1 - share), latency * share, zeros + 1)
        power_w = np.maximum(profile.held_share * profile.power_limit_w, resting_power_w(profile, clock))
        demand = demand.drawing(profile, clock, power_w)
        return cls(
            profile=profile,
            settings=AS_SHIPPED,
            latency_ms=latency,
            clock_mhz=clock,
            compute_share=share,
            power_w=power_w,
            repeat=repeats,
            launch_ms=zeros,
            dram_mj=demand.dram_mj,
            core_mj=demand.core_mj,
            resting_scale=demand.resting_scale,
            plain_ms=latency,
            origin=np.full(len(latency), ORIGINS.index("measured"), dtype=np.int8),
        )

    @classmethod
    def joined(cls, parts: Sequence["Costs"]) -> "Costs":
        """One after another. They must share their profile and settings."""
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._columns()
        }
        return replace(parts[0], **columns)

    def take(self, rows: NDArray[Any], repeat: ArrayLike | None = None) -> "Costs":
        """These rows in this order, and with new repeats if given."""
        columns: dict[str, Any] = {name: column[rows] for name, column in self._columns().items()}
        if repeat is not None:
            columns["repeat"] = np.asarray(repeat, dtype=float)
        return replace(self, **columns)

    def _columns(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in ("profile", "settings")}

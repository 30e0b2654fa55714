"""What a clock governor supplies. Each kind is a module here, by its name in profiles, with a `GOVERNOR` class."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import NamedTuple

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note
from gpuwhy.simulator.cost.costs import Costs, Settings
from gpuwhy.simulator.cost.demand import Demand, Floats
from gpuwhy.simulator.profiles.profile import Profile

KINDS = tuple(module.name for module in iter_modules(__path__))


class Droop(NamedTuple):
    """What lowers a kernel's clock as it starts, whatever came before."""

    tensor_clock_share: float  # of the top clock, which a kernel on tensor cores can get
    peak_w: float  # the most that any kernel draws


NO_DROOP = Droop(1.0, math.inf)


@dataclass(frozen=True)
class Governor(ABC):
    """Nothing has a default, so that no kind gets another's answer."""

    profile: Profile

    def __post_init__(self) -> None:  # noqa: B027 (most kinds have nothing to check)
        """Refuses a profile that lacks this kind's constants."""

    @property
    @abstractmethod
    def description(self) -> str:
        """What it does, as a sentence for users."""

    @property
    @abstractmethod
    def settling_ms(self) -> float:
        """How long earlier work still moves the clock. At 0, the order of kernels does not matter to it."""

    @property
    @abstractmethod
    def holds_power_itself(self) -> bool:
        """If not, its clock is no energy balance, and the simulator trims each tick's energy to the limit."""

    @property
    @abstractmethod
    def droop(self) -> Droop:
        """From this each kernel gets its highest clock."""

    @abstractmethod
    def first_state(self, settings: Settings) -> Floats:
        """A new array of its constants and its memory as a run starts, which the two steps below may change."""

    @staticmethod
    @abstractmethod
    def clock_for_kernel(state: Floats, clock_mhz: float, own_mhz: float, highest_mhz: float) -> float:
        """The clock as a kernel with this characteristic and highest clock starts. Numba compiles it into the loop."""

    @staticmethod
    @abstractmethod
    def clock_at_tick(state: Floats, clock_mhz: float, wanted_mhz_ms: float, drawn_mj: float) -> float:
        """Likewise after a tick, from the integral of the kernels' own clocks over it, and its untrimmed energy."""

    @abstractmethod
    def slowest_mhz(self, own_mhz: float) -> float:
        """The lowest clock that it can set while no kernel's own is under this one."""

    @abstractmethod
    def burst_clock_mhz(self, own_mhz: Floats, highest_mhz: Floats, run_ms: Floats, runs: int) -> Floats:
        """Each kernel's mean clock over its first runs from rest, by which a burst timing is undone."""

    @abstractmethod
    def undo_sequence(self, as_timed: Demand, replay: Callable[[Demand], Demand]) -> Demand:
        """The looped demand of kernels that were timed among one another.

        `replay` runs each for the time that it took, with the energy of the demand that it is given, and corrects
        `as_timed` for the clocks that they got. A kind whose clock depends on that energy has to repeat it.
        """

    @abstractmethod
    def lower_bound_ms(self, costs: Costs) -> float:
        """A latency that no order of these kernels can beat, at any phase of the tick, if the constants are right."""

    @abstractmethod
    def assumptions(self) -> Iterator[Note]:
        """What users should know of anything that is simulated with it."""

    @abstractmethod
    def note_on_reordering(self) -> Note:
        """What is known of the gain from reordering under it."""


@cache
def governor_class(kind: str) -> type[Governor]:
    if kind not in KINDS:
        raise GpuwhyError(f"There is no governor {kind!r}. The kinds are {', '.join(KINDS)}.")
    found: type[Governor] = import_module(f"{__name__}.{kind}").GOVERNOR
    return found


def governor_of(profile: Profile) -> Governor:
    return governor_class(profile.governor)(profile)

"""How `calibrate` knows each kind of governor in measurements. A module here is named as the simulator's is."""

from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules
from typing import Protocol, cast

from gpuwhy.calibration.fit.clock_shares import Fit, Readings
from gpuwhy.calibration.fit.step_runs import Step
from gpuwhy.calibration.results import Judgement, Response
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note
from gpuwhy.simulator.profiles.profile import Profile

KINDS = tuple(module.name for module in iter_modules(__path__))


class Recogniser(Protocol):
    AGAINST_LEMMA_4: str | None  # why its clock cannot be a window's mean

    def recognised(self, found: Response, steps: Sequence[Step], kept_share: float, rise_ms: float) -> Response | None:
        """None if it is not this kind. `kept_share` is how much of ReLU's higher clock the matmul has at first."""

    def headline(self, step: Response) -> str: ...

    def lemma_3(self, step: Response, clocks: str) -> Judgement: ...

    def doubt(self, step: Response, profile: Profile) -> Note | None:
        """What the steps left open."""

    def averaging_ms(self, profile: Profile) -> tuple[float, float]:
        """The tick and the window behind a clock reading; 0 where there is none."""

    def fits(self, readings: Readings) -> list[Fit]:
        """The kernels' clocks that best explain the readings, then those that nearly as good an alignment gives.

        Empty if this kind's readings cannot show them.
        """


def recogniser_of(kind: str) -> Recogniser:
    if kind not in KINDS:
        raise GpuwhyError(
            f"`calibrate` cannot work with the governor {kind!r}. Give `--device` one of: {', '.join(KINDS)}."
        )
    return cast(Recogniser, import_module(f"{__name__}.{kind}"))

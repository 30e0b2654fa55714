"""What a user can tell a diagnosis."""

import math
from dataclasses import dataclass, field

from gpuwhy.model.devices import PRECISIONS, Device
from gpuwhy.model.errors import GpuwhyError


@dataclass(frozen=True)
class Scoring:
    lambda_: float = 1.0
    alpha: float = 0.5
    theta: float = 80.0

    def __post_init__(self) -> None:
        _require(
            0 <= self.lambda_ < math.inf,
            "lambda, the weight of the standard deviation, must be 0 or more",
            self.lambda_,
        )
        _require(0 <= self.alpha <= 1, "alpha, the weight of the mean, must be from 0 to 1", self.alpha)
        _require(0 <= self.theta <= 100, "theta, the line of high utilization, must be from 0 to 100", self.theta)


@dataclass(frozen=True)
class Options:
    device: Device | None = None  # for GPUs that the log does not name, or names unknown
    power_limit_w: float | None = None
    tflops: float | None = None
    precision: str = "fp32"
    scoring: Scoring = field(default_factory=Scoring)

    def __post_init__(self) -> None:
        for what, value in (("the power limit, in watts,", self.power_limit_w), ("tflops", self.tflops)):
            _require(value is None or 0 < value < math.inf, f"{what} must be more than 0", value)
        _require(self.precision in PRECISIONS, f"precision must be one of {', '.join(PRECISIONS)}", self.precision)


def _require(holds: bool, rule: str, value: object) -> None:
    if not holds:
        raise GpuwhyError(f"{rule}, not {value!r}.")

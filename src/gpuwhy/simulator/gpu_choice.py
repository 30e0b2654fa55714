"""The same work predicted on several GPUs, and what it costs on each."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, ClassVar

import polars as pl

from gpuwhy.model.devices import device_in_log, device_named
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import Kernels
from gpuwhy.model.result import NOT_IN_JSON, Result
from gpuwhy.model.words import listed
from gpuwhy.simulator.predict import tidy
from gpuwhy.simulator.prediction import Prediction
from gpuwhy.simulator.profiles.profile import Profile

_HOUR_MS = 3.6e6


@dataclass(frozen=True, eq=False)
class GpuChoice(Result):
    """A prediction for each GPU, in the order given."""

    kind: ClassVar[str] = "gpu_choice"

    predictions: tuple[Prediction, ...]
    labels: tuple[str, ...] = field(metadata=NOT_IN_JSON, repr=False)  # the GPUs as the user named them

    def to_dict(self) -> dict[str, Any]:
        """Each entry is what that GPU alone would give."""
        return {"schema": self.schema, "predictions": [prediction.to_dict() for prediction in self.predictions]}


def label_of(device: object) -> str:
    return device.name if isinstance(device, Profile) else PurePath(str(device)).name


def prices_of(
    prices: Mapping[str, float], devices: Sequence[object], profiles: Sequence[Profile]
) -> list[float | None]:
    """Each device's price, which may be under the name that the device was given by, or any other of its names."""
    by_place: dict[int, float] = {}
    for name, per_hour in prices.items():
        if not 0 <= per_hour < math.inf:
            raise GpuwhyError(f"The price of {name} is {per_hour!r}. Give what an hour of it costs, from 0 up.")
        places = [at for at, device in enumerate(devices) if str(name) in (str(device), label_of(device))]
        places = places or [at for at, profile in enumerate(profiles) if profile.name == _full_name(str(name))]
        if not places:
            raise GpuwhyError(
                f"There is a price for {name}, but the prediction is for {listed([p.name for p in profiles])}. "
                "Name a GPU as in --device, and give --price once for each."
            )
        if by_place.keys() & places:
            raise GpuwhyError(f"{name} has two prices, under different names. Give it one.")
        by_place |= dict.fromkeys(places, float(per_hour))
    return [by_place.get(at) for at in range(len(devices))]


def _full_name(name: str) -> str:
    try:
        return device_named(name).name
    except GpuwhyError:
        return name


def priced(prediction: Prediction, per_hour: float | None) -> Prediction:
    """Work that cannot run on the GPU has no cost there."""
    if per_hour is None or not prediction.runs:
        return replace(prediction, price_per_hour=per_hour)
    cost, request = per_hour * prediction.step.latency_ms / _HOUR_MS, prediction.request
    per_million = tidy(1e6 * cost / (request.batch * request.generate)) if request else None
    return replace(prediction, price_per_hour=per_hour, cost_per_step=tidy(cost), cost_per_million_tokens=per_million)


def refuse_unplaced_timings(kernels: Kernels) -> None:
    """For one GPU, such timings are taken to be its own. For several, that would make them all equally quick."""
    is_timed = pl.col("latency_ms").is_not_null() & pl.col("op").ne_missing("idle")
    is_placed = device_in_log(_full_name(kernels.measured_on or ""))
    if not is_placed and kernels.table.select(is_timed.any()).item():
        raise GpuwhyError(
            f"{kernels.source or 'The kernels'}: the timings are from no GPU that gpuwhy knows, so they cannot be "
            "moved to several. Say which one took them, as in `--measured-on T4`."
        )

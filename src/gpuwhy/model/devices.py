"""The catalogue of GPU specifications in devices.csv, matched by whole names."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, ClassVar

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Result

PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "fp8", "int8")
PCIE_LANES = 16
# In one direction: a lane of each generation, and the links of each architecture's SXM part.
PCIE_LANE_BYTES_S = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}
NVLINK_BYTES_S = {"Pascal": 80e9, "Volta": 150e9, "Ampere": 300e9, "Hopper": 450e9, "Blackwell": 900e9}
_WITHOUT_BF16 = ("Pascal", "Volta", "Turing")
_BRAND_WORDS = {"nvidia", "tesla", "geforce"}
_PARSERS: dict[object, Callable[[str], Any]] = {
    str: str,
    int: int,
    float: float,
    float | None: lambda cell: float(cell) if cell else None,
    tuple[str, ...]: lambda cell: tuple(filter(None, cell.split("|"))),
}


@dataclass(frozen=True)
class Device:
    """A GPU model. Peaks are dense, with FP32 accumulation, at the boost clock that goes with each."""

    name: str
    short_names: tuple[str, ...]
    architecture: str
    sms: int
    boost_mhz: float
    tensor_boost_mhz: float | None
    max_sm_clock_mhz: float
    fp32_tflops: float
    tf32_tflops: float | None
    fp16_tflops: float | None
    dram_gb_s: float
    memory_gb: float
    l2_mb: float
    power_limit_w: float
    pcie_gen: int
    unverified: tuple[str, ...]  # columns for which no published source was found
    fp8_tflops: float | None = None
    int8_tops: float | None = None

    @property
    def is_laptop(self) -> bool:
        """The laptop's maker sets its power limit, so the catalogue's is only typical."""
        return "Laptop" in self.name

    @property
    def hides_tensor_clock(self) -> bool:
        """On one H100 the driver read 1,810 MHz while matmuls between other kernels ran at 1,580."""
        return self.architecture == "Hopper"

    def peak_tflops(self, precision: str, clock_mhz: float | None = None) -> float | None:
        """The rated peak, or the peak at `clock_mhz`; None where the GPU has no unit for this precision."""
        bf16_tflops = None if self.architecture in _WITHOUT_BF16 else self.fp16_tflops
        peaks = {"fp32": self.fp32_tflops, "tf32": self.tf32_tflops, "fp16": self.fp16_tflops, "bf16": bf16_tflops}
        peak = (peaks | {"fp8": self.fp8_tflops, "int8": self.int8_tops}).get(precision)
        if peak is None or clock_mhz is None:
            return peak
        rated_mhz = self.boost_mhz if precision == "fp32" else self.tensor_boost_mhz or self.boost_mhz
        return peak * clock_mhz / rated_mhz


@dataclass(frozen=True)
class Catalogue(Result):
    kind: ClassVar[str] = "catalogue"

    devices: tuple[Device, ...]


@cache
def all_devices() -> tuple[Device, ...]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return tuple(Device(**{f.name: _PARSERS[f.type](row[f.name]) for f in fields(Device)}) for row in rows)


def device_in_log(name: str | None) -> Device | None:
    """The device that a driver calls `name`. A family name is no match: its variants' limits differ."""
    return next((device for device in all_devices() if name and _key(name) == _key(device.name)), None)


def device_named(name: str) -> Device:
    """The device that a user means by a driver name, a short name or a family name."""
    spellings = {_key(spelling): d for d in all_devices() for spelling in (*d.short_names, d.name)}
    if device := spellings.get(_key(name)):
        return device
    close = dict.fromkeys(spellings[key].name for key in get_close_matches(_key(name), spellings, n=2, cutoff=0.7))
    guess = f" Did you mean {' or '.join(close)}?" if close else ""
    raise GpuwhyError(f"Unknown device {name!r}.{guess} `gpuwhy devices` lists the known ones.")


def variants_of(name: str) -> tuple[Device, ...]:
    """Every device that `name` is the start of, word for word: more than one makes it a family name."""
    words = _words(name)
    return tuple(device for device in all_devices() if _words(device.name)[: len(words)] == words)


def _words(name: str) -> list[str]:
    return [word for word in re.findall(r"[a-z0-9]+", name.lower()) if word not in _BRAND_WORDS]


@lru_cache(maxsize=1024)
def _key(name: str) -> str:
    return "".join(_words(name))

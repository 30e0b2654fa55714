"""A GPU's limits, from its log where it has them, else from the user, else from the catalogue."""

import re
from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Floats, filled
from gpuwhy.analysis.options import Options
from gpuwhy.analysis.samples.series import Series
from gpuwhy.model.devices import NVLINK_BYTES_S, PCIE_LANE_BYTES_S, PCIE_LANES, Device, device_in_log
from gpuwhy.model.fields import ClockEvent

_COMMON_PCIE_GEN = 3  # the slowest link in common use, for a GPU of which nothing is known


@dataclass(frozen=True)
class Hardware:
    device: Device | None
    power_limit_w: Floats  # at each sample; NaN where unknown
    default_power_limit_w: float | None
    top_clock_mhz: float | None  # None unless logged or in the catalogue: the highest reading may be far below it
    highest_clock_mhz: float | None  # the top clock, else the highest reading
    boost_clock_mhz: float | None  # what a loaded GPU with headroom reaches; None where the log alone cannot say
    hot_memory_c: float  # from which the GPU slows to protect its memory
    pcie_bytes_s: float
    pcie_is_known: bool
    nvlink_bytes_s: float | None
    is_only_gpu: bool  # in its log, so that no peer is known that it could wait for


def hardware_of(series: Series, name: str | None, options: Options, *, is_only_gpu: bool) -> Hardware:
    device = device_in_log(name) or options.device
    default_limit_w = series.highest("default_power_limit_w") or _catalogue_limit_w(series, device)
    limit_w = series.constant(options.power_limit_w or default_limit_w or np.nan)
    if "power_limit_w" in series and not options.power_limit_w:
        limit_w = filled(series["power_limit_w"], series.mean("power_limit_w") or np.nan)
    rated_top_mhz = series.highest("max_sm_clock_mhz") or (device.max_sm_clock_mhz if device else None)
    boost_mhz = rated_top_mhz and (
        min(device.boost_mhz, rated_top_mhz) if device else rated_top_mhz * th.BOOST_OF_TOP_RATIO
    )
    if "power_limit_w" not in series and not options.power_limit_w and default_limit_w and boost_mhz:
        limit_w = series.constant(_lowered_limit_w(series, default_limit_w, boost_mhz) or default_limit_w)
    highest_mhz = max(rated_top_mhz or 0, series.highest("sm_clock_mhz") or 0) or None
    # An idle link drops to a slower generation, so its highest reading is its rate.
    pcie_gen = series.highest("pcie_gen") or (device.pcie_gen if device else None)
    lane_bytes_s = PCIE_LANE_BYTES_S.get(int(pcie_gen or 0), PCIE_LANE_BYTES_S[_COMMON_PCIE_GEN])
    return Hardware(
        device=device,
        power_limit_w=limit_w,
        default_power_limit_w=default_limit_w,
        top_clock_mhz=highest_mhz if rated_top_mhz else None,
        highest_clock_mhz=highest_mhz,
        boost_clock_mhz=boost_mhz,
        hot_memory_c=_hot_memory_c(device.name if device else name or ""),
        pcie_bytes_s=lane_bytes_s * (series.highest("pcie_width") or PCIE_LANES),
        pcie_is_known=pcie_gen is not None,
        nvlink_bytes_s=NVLINK_BYTES_S.get(device.architecture) if device else None,
        is_only_gpu=is_only_gpu,
    )


def _hot_memory_c(name: str) -> float:
    if re.search(r"RTX|GTX|Radeon|\b(A10G?|A40|L4|L40S?|T4)\b", name):
        return th.HOT_GDDR_C
    return th.HOT_HBM_C if not name or re.search("[PV]100|TITAN V", name) else th.HOT_NEWER_HBM_C


def _lowered_limit_w(series: Series, default_limit_w: float, boost_mhz: float) -> float | None:
    """The draw of a GPU that the driver caps through most of its load, though it never nears the default limit."""
    if (series.highest("power_w") or np.inf) >= default_limit_w * th.NEAR_LIMIT_PCT / 100:
        return None
    full = series.activity_pct >= th.SPIN_ACTIVITY_PCT
    capped = full & series.has_event(ClockEvent.SW_POWER_CAP) & (series["power_w"] > 0)
    capped &= series["sm_clock_mhz"] < th.CLOCK_LOW_RATIO * boost_mhz
    if capped.sum() < max(th.PINNED_MIN_SAMPLES, th.MOSTLY * full.sum()):
        return None
    return float(np.median(series["power_w"][capped]))


def _catalogue_limit_w(series: Series, device: Device | None) -> float | None:
    if device is None or device.is_laptop:
        return None
    loaded_w = series["power_w"][series["power_w"] > device.power_limit_w * th.WORK_POWER_PCT / 100]
    if "power_limit_w" not in series and len(loaded_w) >= th.PINNED_MIN_SAMPLES:
        over = loaded_w > device.power_limit_w * th.CATALOGUE_LIMIT_DOUBT_RATIO
        if over.mean() > th.MOSTLY:
            return None
    return device.power_limit_w

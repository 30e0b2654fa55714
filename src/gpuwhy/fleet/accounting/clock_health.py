"""What each GPU's clock did, as sums that can be merged and then compared across the fleet."""

from typing import Any, get_args

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats, filled
from gpuwhy.analysis.diagnosis import LimiterKind
from gpuwhy.analysis.samples.bottlenecks import spins
from gpuwhy.fleet.accounting.gpu_time import GpuTime
from gpuwhy.fleet.accounting.uses import has_lowered_limit

LIMITERS: tuple[LimiterKind, ...] = get_args(LimiterKind)
# Heavy work at the power wall runs at a lower clock than other work, so the two are kept apart.
LOADS = ("walled", "free")
SUMS = (
    *("hosts", "samples", "covered_us", "missing_us", "loaded_us", "lost_us", "warm_us", "temp_c_s"),
    *(f"{kind}_{what}" for kind in LIMITERS for what in ("us", "reported")),
    *(f"{load}_{what}" for load in LOADS for what in ("us", "mhz_s")),
)
HEALTH_COLUMNS: dict[str, Any] = {
    "gpu_key": pl.UInt64,
    **dict.fromkeys(("host", "id", "name", "uuid"), pl.String),
    **dict.fromkeys(("first_s", "last_s"), pl.Float64),
    **dict.fromkeys(SUMS, pl.Int64),
}


def clock_health_of(gpu_time: GpuTime) -> dict[str, int]:
    board, series = gpu_time.board, gpu_time.board.series

    def microseconds(share: Floats | Bools) -> int:
        return round(1e6 * float((series.weight_s * share).sum()))

    def integral(field: str, during: Bools) -> int:
        return round(float((series.weight_s * during * filled(series[field], 0.0)).sum()))

    is_heavy = (series.activity_pct >= th.ACTIVITY_HIGH_PCT) & ~spins(board.indicators) & (series["sm_clock_mhz"] > 0)
    is_walled, is_warm = gpu_time.at_power_wall > th.MOSTLY, is_heavy & ~np.isnan(series["temp_c"])
    loaded = board.loaded
    sums = dict.fromkeys(SUMS, 0) | {
        "hosts": 1,
        "samples": len(series),
        "covered_us": round(1e6 * series.duration_s),
        "missing_us": round(1e6 * series.timing.missing_s),
        "loaded_us": microseconds(loaded),
        "lost_us": round(
            1e6 * float(np.sum(board.ledger.seconds.get("throttled", 0.0) * (1 - gpu_time.at_power_wall)))
        ),
        "warm_us": microseconds(is_warm),
        "temp_c_s": integral("temp_c", is_warm),
    }
    for load, during in zip(LOADS, (is_heavy & is_walled, is_heavy & ~is_walled), strict=True):
        sums |= {f"{load}_us": microseconds(during), f"{load}_mhz_s": integral("sm_clock_mhz", during)}
    counted: dict[str, Floats | Bools] = {
        "hw_slowdown": series.constant(1.0),
        "power": loaded & has_lowered_limit(board),
    }
    for kind, hold in board.holds.items():
        sums[f"{kind}_us"] = microseconds(hold.share * counted.get(kind, loaded))
        sums[f"{kind}_reported"] = int(hold.basis == "reported")
    return sums

"""Turns summed microseconds and millijoules into hours, energy and money."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from gpuwhy.analysis.prices import Prices
from gpuwhy.fleet.accounting.uses import USES, WASTE

HOUR_US = 3600e6
WASTED_US = pl.sum_horizontal(f"{use}_us" for use in WASTE)
_KWH_MJ = 3.6e9

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Meter:
    prices: Prices
    has_clocks: bool  # without them, throttling is unknown rather than zero

    def usage(self, row: Row) -> dict[str, Any]:
        """The fields of a Usage, from a row of a tally."""
        hours = {use: row[f"{use}_us"] / HOUR_US for use in USES}
        whole_us = sum(row[f"{use}_us"] for use in USES)

        def if_read(value: float) -> float | None:
            return value if row["read_us"] else None

        return {
            "gpu_count": len(row["gpus"]),
            "gpu_hours": whole_us / HOUR_US,
            "idle_gpu_hours": if_read(row["nothing_ran_us"] / HOUR_US),
            "energy_kwh": _kwh(row, USES),
            "allocated_gpu_hours": (whole_us - row["unallocated_us"]) / HOUR_US,
            "wasted_gpu_hours": if_read(sum(row[f"{use}_us"] for use in WASTE) / HOUR_US),
            "idle_allocated_gpu_hours": if_read(hours["idle"]),
            "starved_gpu_hours": if_read(hours["starved"]),
            "waiting_gpu_hours": if_read(hours["waiting"]),
            "throttled_gpu_hours": hours["throttled"] if self.has_clocks else None,
            **{f"{use}_gpu_hours": hours[use] for use in USES if use not in WASTE},
            "shared_gpu_hours": row["shared_us"] / HOUR_US,
            "mean_activity_pct": 100 * row["active_us"] / row["read_us"] if row["read_us"] else None,
            "wasted_kwh": _kwh(row, WASTE) if row["read_us"] else None,
            "cost": self.cost(row, USES),
            "wasted_cost": self.cost(row, WASTE) if row["read_us"] else None,
        }

    def cost(self, row: Row, uses: tuple[str, ...]) -> float | None:
        joules = sum(row[f"{use}_mj"] for use in uses) / 1e3 if row["metered_us"] else None
        return self.prices.of(sum(row[f"{use}_us"] for use in uses) / 1e6, joules)


def _kwh(row: Row, uses: tuple[str, ...]) -> float | None:
    return sum(row[f"{use}_mj"] for use in uses) / _KWH_MJ if row["metered_us"] else None

"""Readings that cannot be: "no value" markers and garbage, and what is possible on some GPU but not on this one."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import polars as pl

from gpuwhy.model.devices import NVLINK_BYTES_S, PCIE_LANE_BYTES_S, PCIE_LANES
from gpuwhy.model.fields import FIELDS, PROFILING_FIELDS
from gpuwhy.model.result import Note
from gpuwhy.model.words import listed
from gpuwhy.readers.logs.cleaning.readings import Flags, Readings

_ROUNDING_PCT = 105  # DCGM's ratios come from two counters read a moment apart, and can pass 1 by a little
_OF_PROCESS = {"process_util_pct": "gpu_util_pct", "process_mem_mib": "mem_used_mib"}
_ZERO_MEANS_UNSUPPORTED = (
    *("mem_temp_c", "slowdown_temp_c", "power_limit_w", "default_power_limit_w", "mem_total_mib"),
    *("max_sm_clock_mhz", "max_mem_clock_mhz", "app_sm_clock_mhz", "pcie_gen", "pcie_width"),
)
# Real overshoot is about 1.25 times the limit, as the T4's 86 W on 70 W; a laptop's wake-up glitch is ten times.
MOST_POWER_OF_LIMIT = 3
_MOST_LAPTOP_POWER_W = 260  # half as much again as the highest limit, 175 W
_LEAST_GLITCH_W = 400  # on a card of which nothing is known
_SPIKE_RATIO = 10  # no GPU draws ten times its usual power without running a kernel
_MOST_RESTING_POWER_OF_LIMIT = 1.5
_MOST_OF_RATED = 1.25  # of a link's rate or the top clock: readings are taken over uneven spans, and cards overclocked
_MOST_CLOCK_MHZ = 4000
_AT_REST_PCT = 3
_LEAST_PCIE_6_POWER_W = 100  # only the largest cards have it, and they draw more at rest
_SLOWEST_WORKING_PCIE_GEN = 3  # a link at rest drops below this, and says nothing of what it can carry


def within_ranges(rows: pl.DataFrame, unreadable: Mapping[str, int], notes: list[Note]) -> pl.DataFrame:
    """`rows` with impossible readings null, never clamped."""
    dropped = Counter(unreadable)
    changed = []
    for name in rows.columns:
        field = FIELDS.get(_OF_PROCESS.get(name, name))
        if field is None or rows[name].null_count() == rows.height:
            continue
        values = given = rows[name] if rows[name].dtype == pl.Float64 else rows[name].cast(pl.Float64)
        lowest, highest = field.valid_range
        if math.isnan(values.sum()):
            values = values.fill_nan(None)
        if name in _ZERO_MEANS_UNSUPPORTED and values.min() == 0:
            values = values.replace(0, None)
        if _exceeds(values, lowest, highest):
            if name in PROFILING_FIELDS:
                values = values.set(values.is_between(100, _ROUNDING_PCT).fill_null(False), 100.0)
            valid = values.set(~values.is_between(lowest, highest).fill_null(True), None)
            dropped[name] += valid.null_count() - values.null_count()
            values = valid
        if values is not given or rows[name].dtype != pl.Float64:
            changed.append(values)
    if dropped := +dropped:
        notes.append(dropped_note(dropped, 'impossible, unreadable or "no value" markers'))
    return rows.with_columns(changed) if changed else rows


def dropped_note(counts: Mapping[str, int], why: str) -> Note:
    found = listed([f"{count:,} of {name}" for name, count in counts.items()])
    return Note("dropped_values", f"Dropped readings that were {why}: {found}.")


def _exceeds(values: pl.Series, lowest: float, highest: float) -> bool:
    least, most = values.min(), values.max()
    return isinstance(least, float) and isinstance(most, float) and (least < lowest or most > highest)


def _impossible_power(readings: Readings) -> Flags | None:
    """Power far above the GPU's limit, or above it with no work near."""
    power_w, highest_w, limit_w = readings["power_w"], readings.highest("power_w"), readings.power_limit_w()
    if not np.isnan(limit_w):
        if highest_w <= _MOST_RESTING_POWER_OF_LIMIT * limit_w:
            return None
        is_spike = _is_spike_at_rest(readings, _MOST_RESTING_POWER_OF_LIMIT * limit_w)
        return is_spike | (power_w > MOST_POWER_OF_LIMIT * limit_w)
    if any(word in readings.name for word in ("Laptop", "Max-Q Design", "Mobile")):
        return power_w > _MOST_LAPTOP_POWER_W
    if highest_w <= _LEAST_GLITCH_W:
        return None
    return power_w == highest_w if _peaks_at_a_marker(readings) else _is_spike_at_rest(readings, _LEAST_GLITCH_W)


def _peaks_at_a_marker(readings: Readings) -> bool:
    """With no limit to go by: a value far above all others that comes with no work or repeats to the last decimal."""
    power_w, highest_w = readings["power_w"], readings.highest("power_w")
    is_peak, others_w = power_w == highest_w, power_w[power_w < highest_w]
    if not len(others_w) or highest_w <= MOST_POWER_OF_LIMIT * others_w.max():
        return False
    return bool((is_peak.sum() > 1 and highest_w % 1) or (readings["gpu_util_pct"][is_peak] == 0).any())


def _is_spike_at_rest(readings: Readings, most_w: float) -> Flags:
    """Ten times the usual power, on a GPU that is idle then, just before and just after."""
    power_w, is_idle = readings["power_w"], np.pad(readings["gpu_util_pct"] == 0, 1, constant_values=True)
    is_at_rest: Flags = is_idle[:-2] & is_idle[1:-1] & is_idle[2:]
    others_w = power_w[power_w <= most_w]
    if not len(others_w) or (power_w[~is_at_rest] > most_w).any():
        return np.zeros(readings.count, bool)
    return is_at_rest & (power_w > max(most_w, _SPIKE_RATIO * float(others_w.mean())))


def _above(field: str, rated: Callable[[Readings], float]) -> Callable[[Readings], Flags | None]:
    def find(readings: Readings) -> Flags | None:
        most = _MOST_OF_RATED * rated(readings)
        return readings[field] > most if readings.highest(field) > most else None

    return find


def _impossible_pcie(field: str, readings: Readings) -> Flags | None:
    """Over the card's link. Where that is unknown: over the fastest it can have, or a common one while it rests."""
    slowest_bytes_s = _MOST_OF_RATED * PCIE_LANES * PCIE_LANE_BYTES_S[_SLOWEST_WORKING_PCIE_GEN]
    if not readings.highest(field) > slowest_bytes_s:
        return None
    gen = np.fmax(readings.highest("pcie_gen"), readings.device.pcie_gen if readings.device else np.nan)
    known = PCIE_LANE_BYTES_S.get(int(gen)) if gen >= _SLOWEST_WORKING_PCIE_GEN else None
    is_small = np.fmin.reduce(readings["power_w"]) < _LEAST_PCIE_6_POWER_W
    most_bytes_s = _MOST_OF_RATED * PCIE_LANES * (known or PCIE_LANE_BYTES_S[5 if is_small else 6])
    is_at_rest = np.maximum(readings["gpu_util_pct"], readings["mem_util_pct"]) < _AT_REST_PCT
    goes_nowhere = is_at_rest & (known is None)
    return readings[field] > np.where(goes_nowhere, slowest_bytes_s, most_bytes_s)


def _nvlink_bytes_s(readings: Readings) -> float:
    """Both directions together, as some counters have them."""
    return 2 * NVLINK_BYTES_S.get(readings.device.architecture if readings.device else "", max(NVLINK_BYTES_S.values()))


def _top_clock_mhz(readings: Readings) -> float:
    listed_mhz = readings.device.max_sm_clock_mhz if readings.device else np.nan
    return float(np.nan_to_num(np.fmax(readings.highest("max_sm_clock_mhz"), listed_mhz), nan=_MOST_CLOCK_MHZ))


def _impossible_memory(readings: Readings) -> Flags | None:
    """Memory in use that is far more than the GPU has."""
    return readings["mem_used_mib"] > 1.1 * readings["mem_total_mib"] if readings.has("mem_total_mib") else None


def _stray_energy(readings: Readings) -> Flags | None:
    """A reading of the energy counter that its neighbours both disagree with: it would count as a huge step."""
    logged = np.flatnonzero(~np.isnan(readings["energy_total_j"]))
    energy_j = readings["energy_total_j"][logged]
    falls = np.flatnonzero(np.diff(energy_j) < 0)  # from this reading to the next
    before, high, low, after = (np.pad(energy_j, 2, constant_values=np.nan)[falls + step] for step in (1, 2, 3, 4))
    is_dip = after >= high
    strays = np.concatenate([falls[is_dip] + 1, falls[~is_dip & (low >= before) & (before > 0)]])
    if len(energy_j) > 2 and energy_j[0] == 0 and energy_j[1] > 1000 * (energy_j[-1] - energy_j[1]) > 0:
        strays = np.append(strays, 0)  # a first poll made before the counter was ready
    return np.isin(np.arange(readings.count), logged[strays]) if len(strays) else None


GLITCHES: dict[str, Callable[[Readings], Flags | None]] = {
    "power_w": _impossible_power,
    "mem_used_mib": _impossible_memory,
    "energy_total_j": _stray_energy,
    "sm_clock_mhz": _above("sm_clock_mhz", _top_clock_mhz),
    **{field: partial(_impossible_pcie, field) for field in ("pcie_tx_bytes_s", "pcie_rx_bytes_s")},
    **{field: _above(field, _nvlink_bytes_s) for field in ("nvlink_tx_bytes_s", "nvlink_rx_bytes_s")},
}

"""Readings that are possible on some GPU, but not on this one at this time."""

import numpy as np

from gpuwhy.readers.logs.cleaning.readings import Flags, Readings

# Real overshoot is about 1.25 times the limit, as the T4's 86 W on 70 W; a laptop's wake-up glitch is ten times.
MOST_POWER_OF_LIMIT = 3
_MOST_LAPTOP_POWER_W = 400
_SPIKE_RATIO = 10  # no GPU draws ten times its usual power without running a kernel
_WAKE_UP_GLITCH_W = 590.01  # what laptop drivers report for a GPU that is waking


def impossible_power(readings: Readings) -> int:
    """Drops power far above the GPU's limit, and returns how many readings went."""
    if not readings.has("power_w"):
        return 0
    power_w, most_w = readings["power_w"], MOST_POWER_OF_LIMIT * readings.power_limit_w()
    if np.isnan(most_w) and any(word in readings.name for word in ("Laptop", "Max-Q Design", "Mobile")):
        most_w = _MOST_LAPTOP_POWER_W
    if np.isnan(most_w) and _peaks_at_wake_up_glitch(readings):
        others_w = power_w[power_w < readings.highest("power_w")]
        most_w = MOST_POWER_OF_LIMIT * others_w.max() if len(others_w) else most_w
    if np.isnan(most_w) and readings.highest("power_w") > _MOST_LAPTOP_POWER_W:
        is_over = _is_spike_at_rest(readings)
    elif readings.highest("power_w") > most_w:
        is_over = power_w > most_w
    else:
        return 0
    if is_over.any():
        readings.distrust(["power_w"], is_over)
    return int(is_over.sum())


def _peaks_at_wake_up_glitch(readings: Readings) -> bool:
    """dmon and the table print whole watts, and a large GPU under load may really draw 590."""
    highest_w = readings.highest("power_w")
    if highest_w != round(_WAKE_UP_GLITCH_W):
        return highest_w == _WAKE_UP_GLITCH_W
    return bool((readings["gpu_util_pct"][readings["power_w"] == highest_w] == 0).any())


def _is_spike_at_rest(readings: Readings) -> Flags:
    """With no limit to go by: hundreds of watts on a GPU that is idle then, just before and just after."""
    power_w, is_idle = readings["power_w"], np.pad(readings["gpu_util_pct"] == 0, 1, constant_values=True)
    is_at_rest: Flags = is_idle[:-2] & is_idle[1:-1] & is_idle[2:]
    others_w = power_w[power_w <= _MOST_LAPTOP_POWER_W]
    if not len(others_w) or (power_w[~is_at_rest] > _MOST_LAPTOP_POWER_W).any():
        return np.zeros(readings.count, bool)
    return is_at_rest & (power_w > max(_MOST_LAPTOP_POWER_W, _SPIKE_RATIO * float(others_w.mean())))


def impossible_memory(readings: Readings) -> int:
    """Drops memory in use that is far more than the GPU has."""
    if not readings.has("mem_total_mib") or not readings.has("mem_used_mib"):
        return 0
    is_over = readings["mem_used_mib"] > 1.1 * readings["mem_total_mib"]
    if is_over.any():
        readings.distrust(["mem_used_mib"], is_over)
    return int(is_over.sum())


def stray_energy(readings: Readings) -> int:
    """Drops a reading of the energy counter that its neighbours both disagree with: it would count as a huge step."""
    if not readings.has("energy_total_j"):
        return 0
    logged = np.flatnonzero(~np.isnan(readings["energy_total_j"]))
    energy_j = readings["energy_total_j"][logged]
    falls = np.flatnonzero(np.diff(energy_j) < 0)  # from this reading to the next
    before, high, low, after = (np.pad(energy_j, 2, constant_values=np.nan)[falls + step] for step in (1, 2, 3, 4))
    is_dip = after >= high
    strays = np.concatenate([falls[is_dip] + 1, falls[~is_dip & (low >= before) & (before > 0)]])
    if len(energy_j) > 2 and energy_j[0] == 0 and energy_j[1] > 1000 * (energy_j[-1] - energy_j[1]) > 0:
        strays = np.append(strays, 0)  # a first poll made before the counter was ready
    if len(strays):
        readings.distrust(["energy_total_j"], np.isin(np.arange(readings.count), logged[strays]))
    return len(strays)

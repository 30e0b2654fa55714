"""An exporter that has lost its GPU goes on serving the last values, which would pass for perfectly steady work."""

import numpy as np

from gpuwhy.readers.logs.cleaning.readings import Readings, flags_between, runs

_WORKING_PCT = 5
_LEAST_REPEATS = 3
_REFRESHES_MISSED = 3  # values repeat until the source refreshes them, every 30 s in dcgm-exporter
_LEAST_S = 5.0
_LEAST_S_UNKNOWN_REFRESH = 60.0
# With no energy counter to prove it, only this much repetition of a power that otherwise flickers is evidence.
_LEAST_S_UNPROVEN, _LEAST_REPEATS_UNPROVEN = 120.0, 5
_FLICKERING_SHARE = 0.3


def frozen_s(readings: Readings) -> tuple[int, float]:
    """Distrusts the polls that only repeat an old one, and returns their number and time."""
    if not readings.has("power_w") or readings.count <= _LEAST_REPEATS:
        return 0, 0.0
    power_w, time_s = readings["power_w"], readings["time_s"]
    repeats = np.append(False, (power_w[1:] == power_w[:-1]) & (power_w[1:] > 0))
    for field in readings.fields:
        if np.count_nonzero(repeats) < _LEAST_REPEATS:
            return 0, 0.0
        values = readings[field]
        repeats[1:] &= (values[1:] == values[:-1]) | np.isnan(values[1:])
    starts, ends = runs(repeats)
    lengths_s = time_s[ends - 1] - time_s[starts - 1]
    if not len(starts) or lengths_s.max() < _LEAST_S:
        return 0, 0.0
    refreshes_s = np.diff(time_s[~repeats])
    refresh_s = float(np.median(refreshes_s)) if len(refreshes_s) else 0
    least_s = max(_REFRESHES_MISSED * refresh_s, _LEAST_S if len(refreshes_s) > 1 else _LEAST_S_UNKNOWN_REFRESH)
    is_frozen = (ends - starts >= _LEAST_REPEATS) & (lengths_s >= least_s)
    is_proven = readings["energy_total_j"][ends - 1] > 0  # a GPU that draws power uses energy
    is_working = np.fmax(readings["gpu_util_pct"], readings["gr_active_pct"])[starts] > _WORKING_PCT
    has_fine_digits = np.abs(power_w[starts] * 10 - np.round(power_w[starts] * 10)) > 1e-6
    is_suspect = (
        (lengths_s >= _LEAST_S_UNPROVEN) & (ends - starts >= _LEAST_REPEATS_UNPROVEN) & is_working & has_fine_digits
    )
    live_polls = readings.count - int((ends - starts)[is_frozen].sum())
    flickers = len(refreshes_s) >= max(2, _FLICKERING_SHARE * live_polls) and len(np.unique(power_w[~repeats][:50])) > 2
    is_frozen &= is_proven | (is_suspect & flickers)
    if not is_frozen.any():
        return 0, 0.0
    readings.distrust(readings.fields, flags_between(starts[is_frozen], ends[is_frozen], readings.count))
    return int((ends - starts)[is_frozen].sum()), float(lengths_s[is_frozen].sum())

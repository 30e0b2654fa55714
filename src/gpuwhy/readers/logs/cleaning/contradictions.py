"""Counters that others contradict: most read 0 while the GPU works. Each check returns what it found."""

import re
from collections.abc import Iterable

import numpy as np

from gpuwhy.model.fields import ACTIVITY_FIELDS, PIPE_FIELDS, PROFILING_FIELDS
from gpuwhy.model.words import listed
from gpuwhy.readers.logs.cleaning.readings import Flags, Readings, flags_between, runs

_STILL_PCT = 1.01  # as a share from 0 to 1 would read, too
_IDLE_PCT = 5
_BUSY_PCT = 50
_FEW_GAPS_PCT = 80
_PLAINLY_ACTIVE_PCT = 20
# A spinning kernel, which really touches no memory, draws under 0.3 of the limit, but up to 45 W on a small card.
_HEAVY_POWER_OF_LIMIT, _SMALL_CARD_SPIN_W = 0.5, 45
# More than a GPU at rest draws: a T4 that holds a context takes half of its 70 W, and the largest cards take 250 W.
_WORKING_POWER_OF_LIMIT, _LEAST_WORKING_W, _WORKING_POWER_W = 0.6, 50, 400
_WORKING_POWER_OF_REST, _MOST_WAKING_W = 3, 150  # a context alone doubles the draw, or adds 100 W
_POWER_BESIDE_TRAFFIC = 0.5  # of that: a display alone keeps a slow memory busy, but draws little
_LEAST_POLLS = 3  # fields are averaged over different windows, so they can disagree for a poll or two
_MOSTLY = 0.75
_MOST_EMPTY_MIB = 5  # what the driver itself shows
_LEAST_STUCK_S = 5.0
_FIRST_POLLS = slice(0, 2000)  # enough to see what a column is
_SHARED_MEMORY_GPUS = r"\b(GB10|Orin|Thor|Xavier|Tegra)\b"


def dead_profiling(readings: Readings) -> str | None:
    logged = [field for field in PROFILING_FIELDS if readings.has(field)]
    if not logged or not readings.has("gpu_util_pct"):
        return None
    is_busy = readings["gpu_util_pct"] >= _BUSY_PCT
    if not readings.has("gr_active_pct") and not readings.has("sm_active_pct"):
        # Pipes and DRAM do read 0 under a spinning kernel, so they need more to speak against them.
        is_heavy = (readings["mem_util_pct"] >= _PLAINLY_ACTIVE_PCT) | _draws_heavily(readings)
        is_busy &= is_heavy & readings.has("dram_active_pct")
    is_zero = np.fmax.reduce([readings[field] for field in logged]) == 0
    stuck = _stuck(readings, is_zero, is_busy)
    if stuck is None:
        return None
    readings.distrust(logged, stuck)
    return "The profiling fields read 0 while gpu_util_pct shows work, so they were not used there"


def dead_sm_activity(readings: Readings) -> str | None:
    if readings.highest("sm_active_pct") != 0:
        return None
    is_heavy = _shows(readings, ("gr_active_pct", "gpu_util_pct"), _BUSY_PCT) & _draws_heavily(readings)
    if not (_shows(readings, PIPE_FIELDS, _IDLE_PCT).any() or _lasting(readings, is_heavy).any()):
        return None
    readings.distrust(["sm_active_pct", *(["sm_occupancy_pct"] * (readings.highest("sm_occupancy_pct") == 0))])
    return "sm_active_pct stays 0 while the math units or the power show work, so it was not used"


def dead_engine_activity(readings: Readings) -> str | None:
    """The engine is busy whenever an SM is, and both are counted over the same span."""
    if not readings.has("gr_active_pct"):
        return None
    is_active = _shows(readings, ("sm_active_pct", "sm_occupancy_pct", *PIPE_FIELDS), _IDLE_PCT)
    if (stuck := _stuck(readings, readings["gr_active_pct"] == 0, is_active)) is None:
        return None
    readings.distrust(["gr_active_pct"], stuck)
    return "gr_active_pct reads 0 while the SMs work, so it was not used there"


def engine_stuck_busy(readings: Readings) -> str | None:
    """Even a kernel of one block shows in the SMs' activity, and in the utilization where there is one."""
    if not all(map(readings.has, ("gr_active_pct", "sm_active_pct", "gpu_util_pct"))):
        return None
    is_alone = (readings["sm_active_pct"] == 0) & (readings["gpu_util_pct"] == 0)
    if not (stuck := _lasting(readings, is_alone & (readings["gr_active_pct"] >= _FEW_GAPS_PCT))).any():
        return None
    readings.distrust(["gr_active_pct"], stuck)
    return "gr_active_pct shows work while sm_active_pct and gpu_util_pct read 0, so it was not used there"


def busy_without_memory(readings: Readings) -> str | None:
    """The utilization can stick at 100 with no process. A kernel needs a context, and that takes memory."""
    # A script may write 0 for the memory of a GPU that reports none.
    reports_memory = readings.device or readings.has("mem_total_mib") or readings.highest("mem_used_mib") > 0
    if not reports_memory or not readings.has("mem_util_pct") or re.search(_SHARED_MEMORY_GPUS, readings.name):
        return None
    is_empty = (readings["mem_used_mib"] <= _MOST_EMPTY_MIB) & (readings["mem_util_pct"] == 0)
    is_doubtful = is_empty & (readings["gpu_util_pct"] >= _FEW_GAPS_PCT) & ~_draws_heavily(readings)
    if not is_doubtful.any() or not (stuck := _lasting(readings, is_doubtful)).any():
        return None
    readings.distrust(["gpu_util_pct"], stuck)
    return "gpu_util_pct shows work while no memory is in use, as no kernel can, so it was not used there"


def dead_utilization(readings: Readings) -> str | None:
    witnesses = ("gr_active_pct", "sm_active_pct", *PIPE_FIELDS)
    if not readings.has("gpu_util_pct") or not any(map(readings.has, witnesses)):
        return None
    if readings.highest("gpu_util_pct") > 0:  # a glimpse may miss work that a mean shows, unless that work has few gaps
        stuck = _lasting(readings, (readings["gpu_util_pct"] == 0) & _shows(readings, witnesses, _FEW_GAPS_PCT))
        if not stuck.any():
            return None
        readings.distrust(["gpu_util_pct", "mem_util_pct"], stuck)
        return "gpu_util_pct reads 0 for a time while the profiling fields show work, so it was not used there"
    if _shows(readings, witnesses, _PLAINLY_ACTIVE_PCT).sum() < min(_LEAST_POLLS, readings.count):
        return None
    readings.distrust(["gpu_util_pct", *(["mem_util_pct"] * (readings.highest("mem_util_pct") == 0))])
    return "gpu_util_pct stays 0 while the profiling fields show work, as it does under MIG, so it was not used"


def idle_at_working_power(readings: Readings) -> str | None:
    """Where no other activity field is left to speak, power still can."""
    logged = [field for field in ACTIVITY_FIELDS if readings.has(field)]
    if not logged or not readings.has("power_w"):
        return None
    never_works = all(readings.highest(field) < _IDLE_PCT for field in logged)
    power_w, device = readings["power_w"], readings.device
    limit_w = np.fmax(readings.power_limit_w(), device.power_limit_w if device else np.nan)
    working_w = _WORKING_POWER_W if np.isnan(limit_w) else max(_WORKING_POWER_OF_LIMIT * limit_w, _LEAST_WORKING_W)
    if never_works and (rest_w := np.fmin.reduce(power_w)) > 0:
        working_w = min(working_w, max(_WORKING_POWER_OF_REST * rest_w, rest_w + _MOST_WAKING_W))
    has_traffic = _shows(readings, ("mem_util_pct", "dram_active_pct"), _PLAINLY_ACTIVE_PCT)
    works = (power_w >= working_w) | (has_traffic & (power_w >= max(_POWER_BESIDE_TRAFFIC * working_w, _MOST_WAKING_W)))
    is_doubtful = works & (np.fmax.reduce([readings[field] for field in logged]) < _STILL_PCT)
    if not is_doubtful.any():
        return None
    on_video = _shows(readings, ("encoder_util_pct", "decoder_util_pct"), _IDLE_PCT)
    if not (stuck := _lasting(readings, is_doubtful & ~on_video)).any():
        return None
    readings.distrust([*logged, "mem_util_pct"], None if never_works else stuck)
    where = "" if never_works else " there"
    return f"{listed(logged)} showed no work while the power did, so activity is unknown{where}. Try another counter"


def dead_memory_utilization(readings: Readings) -> str | None:
    if readings.highest("mem_util_pct") != 0 or not readings.highest("gpu_util_pct") >= _BUSY_PCT:
        return None
    sizes = [field for field in ("mem_used_mib", "mem_total_mib") if field in readings.fields]
    if re.search(_SHARED_MEMORY_GPUS, readings.name) or (sizes and not any(map(readings.has, sizes))):
        because = "this GPU does not report on its memory"
    elif readings.highest("dram_active_pct") >= _PLAINLY_ACTIVE_PCT:
        because = "dram_active_pct shows traffic"
    elif _draws_heavily(readings).sum() >= min(_LEAST_POLLS, readings.count):
        because = "the power shows heavy work"
    else:
        return None
    readings.distrust(["mem_util_pct"])
    return f"mem_util_pct stays 0 under load and {because}, so it was not used"


def capacity_as_utilization(readings: Readings) -> str | None:
    """Many scripts call the share of memory that is allocated "memory utilization"."""
    signs = (_follows_allocation, _ignores_activity, _stands_at_a_fraction)
    if not readings.has("mem_util_pct") or not any(shows(readings) for shows in signs):
        return None
    readings.distrust(["mem_util_pct"])
    return "The memory utilization is the share of memory allocated, not of time spent on it, so it was not used"


def _follows_allocation(readings: Readings) -> bool:
    share_pct = 100 * readings["mem_used_mib"][_FIRST_POLLS] / readings["mem_total_mib"][_FIRST_POLLS]
    telling = share_pct > 5
    logged_pct = readings["mem_util_pct"][_FIRST_POLLS][telling]
    if len(logged_pct) < _LEAST_POLLS or not (np.abs(share_pct[telling] - logged_pct) <= 1).all():
        return False
    # NVML's own figure is a whole number, and can match by chance while both stand still.
    return bool(np.ptp(logged_pct) >= 5 or (logged_pct % 1).any())


def _ignores_activity(readings: Readings) -> bool:
    """Whether it stands at one high value both while the GPU works and while it does nothing."""
    util_pct, logged_pct = readings["gpu_util_pct"][_FIRST_POLLS], readings["mem_util_pct"][_FIRST_POLLS]
    busy_pct = logged_pct[util_pct >= _BUSY_PCT]
    if len(busy_pct) < _LEAST_POLLS or not busy_pct.min() >= max(_PLAINLY_ACTIVE_PCT, busy_pct.max() - 1):
        return False
    return bool((np.abs(logged_pct[util_pct == 0] - busy_pct[0]) <= 1).sum() >= _LEAST_POLLS and (busy_pct % 1).any())


def _stands_at_a_fraction(readings: Readings) -> bool:
    """NVML's own figure is a whole number, and a mean of several would not repeat to the last decimal."""
    logged_pct = readings["mem_util_pct"][_FIRST_POLLS][readings["gpu_util_pct"][_FIRST_POLLS] >= _BUSY_PCT]
    if len(logged_pct) <= _LEAST_POLLS:
        return False
    usual_pct = np.median(logged_pct)
    return bool(usual_pct % 1 > 0 and (logged_pct == usual_pct).mean() > _MOSTLY)


def dead_power(readings: Readings) -> str | None:
    if readings.highest("power_w") != 0 or not readings.highest("gpu_util_pct") >= _BUSY_PCT:
        return None
    readings.distrust(["power_w"])
    return "power_w stays 0 under load, so it was not used"


def dead_energy(readings: Readings) -> str | None:
    if not readings.has("energy_total_j") or not readings.has("power_w"):
        return None
    steps_j, steps_s = np.diff(readings["energy_total_j"]), np.diff(readings["time_s"])
    is_known = (steps_j >= 0) & (readings["power_w"][1:] > 0)
    is_known &= steps_s <= 5 * np.median(steps_s) if is_known.any() else False
    if is_known.sum() < _LEAST_POLLS or steps_j[is_known].any():
        return None
    # Repeats of a whole poll are an exporter between refreshes, or a frozen one.
    if readings.highest("energy_total_j") > 0 and len(np.unique(readings["power_w"][1:][is_known])) < _LEAST_POLLS + 2:
        return None
    readings.distrust(["energy_total_j"])
    return "The energy counter stands still while the GPU draws power, so energy comes from power_w"


def energy_that_is_no_counter(readings: Readings) -> str | None:
    """A script's "energy" column may hold each interval's own energy."""
    if not readings.has("energy_total_j"):
        return None
    falls = int((np.diff(readings["energy_total_j"]) < 0).sum())
    if falls < max(_LEAST_POLLS, readings.count / 5):
        return None
    readings.distrust(["energy_total_j"])
    return "The energy falls too often to be a running total, so it was not used"


def _draws_heavily(readings: Readings) -> Flags:
    if np.isnan(limit_w := readings.power_limit_w()):
        return readings["power_w"] >= _WORKING_POWER_W
    return readings["power_w"] >= max(_HEAVY_POWER_OF_LIMIT * limit_w, _SMALL_CARD_SPIN_W)


def _shows(readings: Readings, fields: Iterable[str], least_pct: float) -> Flags:
    shown = np.zeros(readings.count, bool)
    for field in fields:
        if readings.highest(field) >= least_pct:
            shown |= readings[field] >= least_pct
    return shown


def _lasting(readings: Readings, flags: Flags) -> Flags:
    """The runs that are too long to come from fields being read at different moments."""
    starts, ends = runs(flags)
    lengths_s = readings["time_s"][ends - 1] - readings["time_s"][starts]
    lasts = (ends - starts >= _LEAST_POLLS) & ((lengths_s >= _LEAST_STUCK_S) | (ends - starts == readings.count))
    return flags_between(starts[lasts], ends[lasts], readings.count)


def _stuck(readings: Readings, is_zero: Flags, is_busy: Flags) -> Flags | None:
    """The runs of zeros that go on through enough busy polls, or through all there are."""
    busy_zeros = is_zero & is_busy
    if not busy_zeros.any():
        return None
    starts, ends = runs(is_zero)
    counts = np.add.reduceat(busy_zeros, starts, dtype=np.int64)
    step_s = float(np.median(np.diff(readings["time_s"]))) if readings.count > 1 else 0
    is_stuck = ((counts >= _LEAST_POLLS) & (counts * step_s >= _LEAST_STUCK_S)) | (ends - starts == readings.count)
    is_stuck |= (counts == is_busy.sum()) & (counts >= _LEAST_POLLS)
    return flags_between(starts[is_stuck], ends[is_stuck], readings.count) if is_stuck.any() else None


CHECKS = (
    dead_profiling,
    dead_sm_activity,
    dead_engine_activity,
    engine_stuck_busy,
    busy_without_memory,
    dead_utilization,
    idle_at_working_power,
    dead_memory_utilization,
    capacity_as_utilization,
    dead_power,
    dead_energy,
)

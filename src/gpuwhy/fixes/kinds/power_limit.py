"""A lower power limit lowers the clock and the voltage. Work that waits for memory loses little time by that."""

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Floats
from gpuwhy.fixes.job import Job
from gpuwhy.fixes.kinds import Edit, Kind
from gpuwhy.fixes.shape_costs import distinct_rows
from gpuwhy.model.words import percent
from gpuwhy.simulator.cost.costs import Settings
from gpuwhy.simulator.cost.demand import resting_power_w

_SHARES_TRIED = np.arange(0.9, 0.45, -0.05)  # of the default limit; drivers allow about half
_CLOCKS_TRIED = 48
_MOST_TIME_LOST = 0.05
_LEAST_ENERGY_SAVED = 0.1


def apply(job: Job, limit_w: float | None) -> Edit | str:
    """The whole step is taken to run at one clock: the highest at which its mean power stays within the limit."""
    profile, shaped, calls = job.profile, job.where(pl.col("has_shape")), job.work["call"].to_numpy()
    Settings(power_limit_w=limit_w).checked(profile)
    if job.duration_ns @ job.where(pl.col("is_guess")) >= job.duration_ns.sum() / 2 or not shaped.any():
        return "most kernels have no shapes, on which their power depends"
    rows, places = distinct_rows(job.work.filter(shaped), profile)
    clocks_mhz = np.linspace(profile.lowest_clock_mhz, profile.top_clock_mhz, _CLOCKS_TRIED)
    latency_ms = np.array([rows.demand.latency_ms(profile, clock_mhz) for clock_mhz in clocks_mhz])
    power_w = np.array([rows.demand.power_w(profile, clock_mhz) for clock_mhz in clocks_mhz])

    in_run = np.zeros(len(calls), dtype=bool)
    in_run[job.run.rows] = True
    call_ns = np.bincount(calls, job.duration_ns * in_run, len(calls)) / np.maximum(
        np.bincount(calls, shaped, len(calls)), 1
    )
    took_ns = np.bincount(places, call_ns[calls[shaped]], latency_ms.shape[1])
    rest_ns = max(job.run.length_ns - took_ns.sum(), 0.0)

    def at_each_clock(traced_at: int) -> tuple[Floats, Floats]:
        busy_ns = took_ns * latency_ms / latency_ms[traced_at]
        length_ns = busy_ns.sum(axis=1) + rest_ns
        return length_ns, (busy_ns * power_w).sum(axis=1) + rest_ns * resting_power_w(profile, clocks_mhz)

    def highest_within(watts: float) -> int:
        return max(int(np.searchsorted(np.maximum.accumulate(mean_w), profile.held_share * watts)) - 1, 0)

    mean_w = np.divide(*at_each_clock(-1)[::-1])
    now = highest_within(profile.power_limit_w)
    length_ns, energy = at_each_clock(now)
    if limit_w is None:
        limits_w = [round(share * profile.power_limit_w / 5) * 5.0 for share in _SHARES_TRIED]
        quick_w = [
            watts for watts in limits_w if length_ns[highest_within(watts)] <= (1 + _MOST_TIME_LOST) * length_ns[now]
        ]
        limit_w = min(quick_w or limits_w[:1], key=lambda watts: energy[highest_within(watts)])
    then = highest_within(limit_w)
    if then == now:
        return f"the step draws less than {limit_w:g} W"
    ratio = np.ones(len(calls))
    ratio[calls[shaped]] = (latency_ms[then] / latency_ms[now])[places]
    after = job.with_times(job.duration_ns * ratio[calls])
    saved, lost = 1 - energy[then] / energy[now], after.run.length_ns / job.run.length_ns - 1
    direction = "less" if saved > 0 else "more"
    return Edit(
        after,
        f"Set the power limit to {limit_w:g} W, for about {percent(abs(saved))} {direction} energy",
        f"sudo nvidia-smi -pl {limit_w:g}",
        "It holds for everyone who uses this GPU.",
        value=limit_w,
        is_advisable=bool(saved >= _LEAST_ENERGY_SAVED and lost <= _MOST_TIME_LOST),
        energy_change=float(-saved),
    )


FIX = Kind(apply, order=100, value="the limit in watts")

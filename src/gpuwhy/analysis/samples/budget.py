"""Splits each sample's seconds and joules among the parts of the budget."""

from typing import NamedTuple

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats, filled, long_runs, ratio, run_lengths, weighted_mean
from gpuwhy.analysis.diagnosis import Budget
from gpuwhy.analysis.samples.bottlenecks import spins, underfills
from gpuwhy.analysis.samples.indicators import Indicators, is_logged
from gpuwhy.analysis.samples.phases import JudgedSpans
from gpuwhy.analysis.samples.series import Series


class Ledger(NamedTuple):
    """For each part of the budget, an amount for each sample. A sample's parts add up to the whole of it."""

    seconds: dict[str, Floats]
    joules: dict[str, Floats] | None

    def budget_s(self) -> Budget:
        return _summed(self.seconds)

    def budget_j(self) -> Budget | None:
        return _summed(self.joules) if self.joules else None


def split_seconds(series: Series, indicators: Indicators, phases: JudgedSpans, slowdown: Floats) -> dict[str, Floats]:
    """`slowdown` is the share of each sample's work that a limiter cost."""
    shares = _shares(series, indicators, phases, slowdown)
    return {part: share * series.weight_s for part, share in shares.items() if share.any()}


def draw_up(seconds: dict[str, Floats], series: Series, indicators: Indicators) -> Ledger:
    power_w = sample_power_w(series)
    return Ledger(seconds, None if power_w is None else _joules(seconds, power_w, series, indicators))


def sample_power_w(series: Series) -> Floats | None:
    """Where nothing was read, the mean of the rest."""
    mean_w = weighted_mean(power_w := read_power_w(series), series.weight_s)
    return None if mean_w is None else filled(power_w, mean_w)


def read_power_w(series: Series) -> Floats:
    """From the energy counter where it has a step, else from power."""
    power_w = series["power_w"]
    if "energy_total_j" in series and (counted_w := series.rate_per_s("energy_total_j"))[counted_w > 0].size:
        power_w = filled(counted_w, power_w)
    return power_w


def _shares(series: Series, indicators: Indicators, phases: JudgedSpans, slowdown: Floats) -> dict[str, Floats | Bools]:
    lengths = run_lengths(phases.starts, len(series))

    def during(spans: Bools) -> Bools:
        return np.repeat(spans, lengths)

    if series.basis is None:
        return {"throttled": slowdown, "unknown": 1 - slowdown}
    unknown = np.isnan(indicators.activity) | during(phases.has("unknown"))
    idle = during(phases.has("idle")) & ~unknown
    transfer = during(phases.has("transfer_bound")) & ~unknown
    running = ~(unknown | idle | transfer)

    busy_pct = np.fmax(indicators.activity, indicators.video) if is_logged(indicators.video) else indicators.activity
    if (on_memory := phases.has("bandwidth_bound")).any():
        busy_pct = np.where(during(on_memory), np.fmax(busy_pct, indicators.mem_util), busy_pct)
    if series.basis == "sm_active_pct":  # what it lacks of 100 need not be gaps
        busy_pct = np.where(during(~phases.has("starved")) & (busy_pct >= th.IDLE_PCT), 100.0, busy_pct)
    busy = np.where(running, busy_pct / 100, 0.0)

    spin_samples = max(th.SPIN_MIN_SAMPLES, int(th.SPIN_MIN_S / series.interval_s) + 1)
    shares: dict[str, Floats | Bools] = {"idle": idle, "starved": running - busy, "transfer": transfer}
    work = busy
    if (spinning := during(phases.has("waiting")) | long_runs(spins(indicators), spin_samples)).any():
        shares["waiting"], work = work * spinning, work * ~spinning
    if (small := underfills(phases.indicators)).any():
        fill = np.repeat(np.where(small, ratio(phases.indicators.sm_active, phases.indicators.activity), 1.0), lengths)
        shares["underfilled"], work = work * (1 - fill), work * fill
    throttled = work * slowdown
    return shares | {"throttled": throttled, "working": work - throttled, "unknown": unknown}


def _joules(seconds: dict[str, Floats], power_w: Floats, series: Series, indicators: Indicators) -> dict[str, Floats]:
    """A gap inside a sample draws what the GPU draws at rest; the sample's other parts share the remainder."""
    if "starved" not in seconds:
        return {part: part_s * power_w for part, part_s in seconds.items()}
    gap_s = seconds["starved"]
    rest_w = weighted_mean(power_w, gap_s * (indicators.activity < th.IDLE_PCT)) or float(power_w.min())
    other_s = series.weight_s - gap_s
    gap_j = gap_s * np.where(other_s > 0, np.minimum(power_w, rest_w), power_w)
    other_w = ratio(series.weight_s * power_w - gap_j, other_s)
    return {part: gap_j if part == "starved" else part_s * other_w for part, part_s in seconds.items()}


def _summed(parts: dict[str, Floats]) -> Budget:
    return Budget(**{part: float(amounts.sum()) for part, amounts in parts.items()})

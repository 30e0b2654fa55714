"""What held the clock down, at each sample and over a span."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Literal, NamedTuple

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats, Ints, filled, known, ratio, span_means
from gpuwhy.analysis.diagnosis import Limiter, LimiterKind
from gpuwhy.analysis.samples.hardware import Hardware
from gpuwhy.analysis.samples.indicators import Indicators
from gpuwhy.analysis.samples.series import Series
from gpuwhy.model.fields import ClockEvent
from gpuwhy.model.result import Named

_EVENTS: dict[LimiterKind, ClockEvent] = {
    "hw_slowdown": ClockEvent.HW_SLOWDOWN | ClockEvent.HW_POWER_BRAKE_SLOWDOWN,
    "thermal": ClockEvent.SW_THERMAL_SLOWDOWN | ClockEvent.HW_THERMAL_SLOWDOWN,
    "power": ClockEvent.SW_POWER_CAP,
    "clock_setting": ClockEvent.APPLICATIONS_CLOCKS_SETTING | ClockEvent.SYNC_BOOST,
}
_COUNTERS = {"power": "power_violation_s", "thermal": "thermal_violation_s", "hw_slowdown": "power_brake_s"}
_SHARES = {"power": "power_violation_pct", "thermal": "thermal_violation_pct"}


class Hold(NamedTuple):
    """One limiter over time."""

    share: Floats  # of each sample
    readable: Bools  # the samples that could have shown it
    basis: Literal["reported", "inferred"]


class HoldMeans(NamedTuple):
    """One limiter over spans."""

    basis: Literal["reported", "inferred"]
    share: Floats
    clock_mhz: Floats  # while it held, as is the limit
    power_limit_w: Floats
    lost_s: Floats


Holds = dict[LimiterKind, Hold]


def loaded_samples(series: Series, indicators: Indicators) -> Bools:
    """The samples on which a low clock matters."""
    return indicators.active() if series.basis else ~series.has_event(ClockEvent.GPU_IDLE)


def find_holds(series: Series, indicators: Indicators, hardware: Hardware, loaded: Bools) -> Holds:
    """What the driver reported, and where it reported nothing, what the readings imply."""
    clock_mhz = series["sm_clock_mhz"]
    clock_down = clock_mhz < th.CLOCK_DOWN_RATIO * (hardware.highest_clock_mhz or np.nan)
    reported = {kind: hold for kind in _EVENTS if (hold := _reported(series, kind))}
    if (setting := reported.get("clock_setting")) and "sm_clock_mhz" in series and hardware.boost_clock_mhz:
        # Some drivers set this bit at the default setting, which holds nothing back.
        below_boost = clock_mhz < th.CLOCK_DOWN_RATIO * hardware.boost_clock_mhz
        reported["clock_setting"] = Hold(setting.share * below_boost, setting.readable, "reported")
    if (heat := reported.get("thermal")) and hardware.top_clock_mhz:
        reported["thermal"] = Hold(heat.share * ~(clock_mhz >= hardware.top_clock_mhz), heat.readable, "reported")
    holds = {kind: hold for kind, hold in reported.items() if hold.share[loaded | (kind == "hw_slowdown")].any()}

    def infer(kind: LimiterKind, held: Bools) -> None:
        is_counted = _COUNTERS.get(kind) in series.fields or _SHARES.get(kind) in series.fields
        if kind not in holds and not is_counted and (held & loaded).any():
            holds[kind] = Hold(held.astype(np.float64), ~np.isnan(clock_mhz), "inferred")

    if "sm_clock_mhz" in series:
        infer("power", _at_power_limit(indicators.power) & clock_down)
        boost_mhz = hardware.boost_clock_mhz or hardware.highest_clock_mhz or np.nan
        unexplained = loaded & (clock_mhz < th.CLOCK_LOW_RATIO * boost_mhz) & (held_share(holds, series) == 0)
        if unexplained.any():
            hot = _is_hot(series)
            if hot[unexplained].mean() >= th.LIMITER_MIN_SHARE:  # the clock stays low while the heat swings
                hot = hot | (series["temp_c"] >= th.WARM_C)
            hot_memory = series["mem_temp_c"] >= hardware.hot_memory_c
            if hot_memory[unexplained].mean() >= th.LIMITER_MIN_SHARE:
                hot = hot | (series["mem_temp_c"] >= hardware.hot_memory_c - th.HOT_MARGIN_C)
            infer("thermal", unexplained & hot)
            infer("clock_setting", _is_pinned(series, indicators, hardware, unexplained & ~hot))
    return holds


def held_share(holds: Holds, series: Series) -> Floats:
    """How much of each sample any limiter held."""
    return reduce(np.maximum, (hold.share for hold in holds.values())) if holds else series.constant(0.0)


def clock_shortfall(series: Series, hardware: Hardware) -> Floats:
    """The share of each sample's work that the top clock could have saved, if all of it scales with the clock."""
    return filled(1 - series["sm_clock_mhz"] / (hardware.top_clock_mhz or np.nan), 0.0)


@dataclass(eq=False, repr=False)
class LimiterTally:
    """Sums up holds over any spans."""

    series: Series
    hardware: Hardware
    holds: Holds
    loaded: Bools
    throttled_s: Floats  # of each sample, by all limiters together

    def over(self, starts: Ints) -> list[Named[Limiter]]:
        means = {}
        for kind, hold in self.holds.items():
            weight_s = self.series.weight_s * self.counted(kind)
            means[kind] = HoldMeans(
                hold.basis,
                span_means(hold.share, weight_s, starts),
                span_means(self.series["sm_clock_mhz"], weight_s * hold.share, starts),
                span_means(self.hardware.power_limit_w, weight_s * hold.share, starts),
                np.add.reduceat(self.lost_s(kind), starts),
            )
        return limiters_of(means, len(starts), self.series, self.hardware)

    def counted(self, kind: LimiterKind) -> Bools:
        """The samples of which a limiter has its share."""
        readable = self.holds[kind].readable
        return readable if kind == "hw_slowdown" else readable & self.loaded

    def lost_s(self, kind: LimiterKind) -> Floats:
        if len(self.holds) == 1:
            return self.throttled_s  # which is 0 wherever nothing held
        return self.throttled_s * ratio(self.holds[kind].share, self._all_shares)

    @cached_property
    def _all_shares(self) -> Floats:
        """Limiters that hold at once share the loss. The power wall is no waste, so it takes none from the others."""
        is_lowered = _is_lowered(self.hardware.power_limit_w, self.hardware)
        wasteful = sum(hold.share * (is_lowered if kind == "power" else 1) for kind, hold in self.holds.items())
        return np.maximum(held_share(self.holds, self.series), wasteful)


def limiters_of(
    means: dict[LimiterKind, HoldMeans], span_count: int, series: Series, hardware: Hardware
) -> list[Named[Limiter]]:
    spans: list[Named[Limiter]] = [Named() for _ in range(span_count)]
    can_price = "sm_clock_mhz" in series and hardware.top_clock_mhz is not None
    for kind, hold in means.items():
        lowered = _is_lowered(hold.power_limit_w, hardware)
        for span in np.flatnonzero(hold.share >= th.LIMITER_MIN_SHARE):
            spans[span][kind] = Limiter(
                share=min(1.0, float(hold.share[span])),
                basis=hold.basis,
                clock_mhz=known(hold.clock_mhz[span]),
                lost_s=float(hold.lost_s[span]) if can_price else None,
                power_wall=kind == "power" and not lowered[span],
            )
    return spans


def _is_lowered(limit_w: Floats, hardware: Hardware) -> Bools:
    return limit_w < th.LIMIT_LOWERED_RATIO * (hardware.default_power_limit_w or np.nan)


def _reported(series: Series, kind: LimiterKind) -> Hold | None:
    """Counters cover the whole interval and reason bits only a moment, so counters come first."""
    share = series.constant(np.nan)
    if (counter := _COUNTERS.get(kind, "")) in series:
        share = np.minimum(series.rate_per_s(counter), 1.0)
    if (percentage := _SHARES.get(kind, "")) in series:
        share = filled(share, series[percentage] / 100)
    if "clock_events" in series:
        flagged = np.where(np.isnan(series["clock_events"]), np.nan, series.has_event(_EVENTS[kind]))
        # The counters of heat and of hardware slowdown each cover only one of their causes.
        share = filled(share, flagged) if kind == "power" else np.fmax(share, flagged)
    readable = ~np.isnan(share)
    return Hold(filled(share, 0.0), readable, "reported") if readable.any() else None


def _at_power_limit(power_pct: Floats) -> Bools:
    at_limit = power_pct >= th.AT_LIMIT_PCT
    beside = np.append(at_limit[1:], False) | np.append(False, at_limit[:-1])
    held: Bools = at_limit | (beside & (power_pct >= th.NEAR_LIMIT_PCT))
    return held


def _is_hot(series: Series) -> Bools:
    if "temp_margin_c" in series:
        return series["temp_margin_c"] <= th.HOT_MARGIN_C
    return series["temp_c"] >= min(th.HOT_C, (series.highest("slowdown_temp_c") or np.inf) - th.HOT_MARGIN_C)


def _is_pinned(series: Series, indicators: Indicators, hardware: Hardware, candidates: Bools) -> Bools:
    """A low clock that stands still under steady load, with power to spare."""
    candidates = candidates & (indicators.activity >= th.ACTIVITY_HIGH_PCT) & ~(indicators.power >= th.NEAR_LIMIT_PCT)
    clocks_mhz = series["sm_clock_mhz"][candidates]
    if hardware.boost_clock_mhz is None or len(clocks_mhz) < th.PINNED_MIN_SAMPLES:
        return np.zeros_like(candidates)
    usual_mhz = np.median(clocks_mhz)
    may_be_its_boost = not hardware.device and usual_mhz >= th.PINNED_OF_TOP_RATIO * (hardware.top_clock_mhz or 0)
    if _denies_a_setting(series, usual_mhz) or (may_be_its_boost and "app_sm_clock_mhz" not in series):
        return np.zeros_like(candidates)
    is_still = (clocks_mhz == usual_mhz).mean() >= th.PINNED_MIN_SHARE
    pinned: Bools = (series["sm_clock_mhz"] == usual_mhz) & is_still
    return pinned


def _denies_a_setting(series: Series, clock_mhz: float) -> bool:
    """A card that is short of power stands as still as a locked one, so the driver's own fields decide."""
    if applications_mhz := series.mean("app_sm_clock_mhz"):
        return clock_mhz < th.CLOCK_DOWN_RATIO * applications_mhz
    return "clock_events" in series

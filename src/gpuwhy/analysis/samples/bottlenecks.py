"""Names the bottleneck from a span's mean readings. The first reading of the table that fits wins."""

from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats, Ints, filled
from gpuwhy.analysis.diagnosis import Bottleneck, Confidence
from gpuwhy.analysis.samples.indicators import Indicators


@dataclass(frozen=True)
class Verdict:
    """One way to read the indicators. `reason` is filled in with the span's own."""

    bottleneck: Bottleneck
    confidence: Confidence
    reason: str


@dataclass(frozen=True)
class Spans:
    """What is known of each span besides its mean indicators."""

    has_work: Bools
    stall_share: Floats  # 0 unless the span is bursty
    only_sm_active: bool  # which cannot tell gaps from small kernels
    pcie_is_known: bool


def judge_spans(indicators: Indicators, spans: Spans) -> tuple[list[Verdict], Ints]:
    """The table of readings, and each span's place in it."""
    table = [
        *_no_work(indicators, spans),
        *_links(indicators, spans),
        *_spinning(indicators),
        *_memory(indicators, spans),
        *_too_little_work(indicators, spans),
        *_arithmetic(indicators),
        (np.ones_like(spans.has_work), Verdict("busy", "low", "{activity} active; no field says on what")),
    ]
    return [reading for _, reading in table], np.argmax([fits for fits, _ in table], axis=0)


def spins(indicators: Indicators) -> Bools:
    return _spins_by_profile(indicators) | _spins_by_pair(indicators)


def underfills(indicators: Indicators) -> Bools:
    return indicators.sm_active < th.UNDERFILLED_RATIO * indicators.activity


Table = list[tuple[Bools, Verdict]]


def _no_work(indicators: Indicators, spans: Spans) -> Table:
    idle = ~spans.has_work
    return [
        (np.isnan(indicators.activity), Verdict("unknown", "low", "no activity reading")),
        (idle & spans.only_sm_active, Verdict("idle", "medium", "SMs {activity} active; tiny kernels would not show")),
        (idle, Verdict("idle", "high", "{activity} active")),
    ]


def _links(indicators: Indicators, spans: Spans) -> Table:
    little_work = (indicators.activity < th.ACTIVITY_HIGH_PCT) | (indicators.mem_util < th.STALL_PCT)
    sms_low = np.where(np.isnan(indicators.sm_active), little_work, indicators.sm_active < th.LINK_SMS_LOW_PCT)
    on_pcie = sms_low & (indicators.pcie >= th.LINK_HIGH_PCT)
    on_nvlink = sms_low & (indicators.nvlink >= th.LINK_HIGH_PCT)
    return [
        (on_pcie & spans.pcie_is_known, Verdict("transfer_bound", "medium", "PCIe at {pcie} of its rate, SMs low")),
        (on_pcie, Verdict("transfer_bound", "low", "PCIe at {pcie} of a Gen3 x16 link (its own is unknown), SMs low")),
        (on_nvlink, Verdict("transfer_bound", "medium", "NVLink at {nvlink} of its rate, SMs low")),
    ]


def _draws_like_a_spin(indicators: Indicators) -> Bools:
    """At a low clock real arithmetic draws little too, so the line falls with the clock."""
    return indicators.power < th.SPIN_POWER_PCT * np.fmin(indicators.clock / 100, 1.0)


def _spins_by_profile(indicators: Indicators) -> Bools:
    quiet = (
        (indicators.pipe < th.UNIT_QUIET_PCT)
        & (indicators.dram < th.UNIT_QUIET_PCT)
        & ~(indicators.power > th.WORK_POWER_PCT)
    )
    quiet &= ~(indicators.mem_util >= th.UNIT_QUIET_PCT)  # latency-bound work keeps memory busy with few bytes
    # With the FP32 pipe unlogged, something else must rule out arithmetic on registers.
    no_hidden_work = (
        ~np.isnan(indicators.fp32) | (indicators.sm_active < th.SM_ACTIVE_HIGH_PCT) | _draws_like_a_spin(indicators)
    )
    return (indicators.activity >= th.SPIN_ACTIVITY_PCT) & quiet & no_hidden_work


def _spins_by_pair(indicators: Indicators) -> Bools:
    quiet = (filled(indicators.dram, indicators.mem_util) < th.UNIT_QUIET_PCT) & ~(indicators.pipe >= th.UNIT_QUIET_PCT)
    return (indicators.activity >= th.SPIN_ACTIVITY_PCT) & quiet & _draws_like_a_spin(indicators)


def _spinning(indicators: Indicators) -> Table:
    by_profile, reason = _spins_by_profile(indicators), "{activity} active, yet pipes at {pipe} and DRAM at {dram}"
    return [
        (by_profile & _draws_like_a_spin(indicators), Verdict("waiting", "high", reason)),
        (by_profile, Verdict("waiting", "medium", reason)),
        (
            _spins_by_pair(indicators),
            Verdict("waiting", "medium", "{activity} active, yet memory quiet and power at {power} of the limit"),
        ),
    ]


def _memory(indicators: Indicators, spans: Spans) -> Table:
    steady = spans.stall_share < th.STALLS_OUTRANK_DRAM_SHARE
    by_dram = steady & (indicators.dram >= th.UNIT_HIGH_PCT) & ~(indicators.pipe >= indicators.dram)
    clear = indicators.dram - indicators.pipe >= th.UNIT_CLEAR_LEAD_PCT
    by_pair = steady & np.isnan(indicators.dram) & (indicators.mem_util >= th.MEM_UTIL_HIGH_PCT)
    by_pair &= ~(indicators.pipe >= th.UNIT_HIGH_PCT)
    against_pipe, pair = "DRAM {dram} busy, the busiest pipe {pipe}", "{activity} active, memory {mem_util} busy"
    return [
        (by_dram & np.isnan(indicators.pipe), Verdict("bandwidth_bound", "low", "DRAM {dram} busy; no pipe is logged")),
        (by_dram & clear, Verdict("bandwidth_bound", "high", against_pipe)),
        (by_dram, Verdict("bandwidth_bound", "low", against_pipe)),
        (by_pair & (indicators.activity < th.ACTIVITY_HIGH_PCT), Verdict("bandwidth_bound", "medium", pair)),
        (by_pair, Verdict("bandwidth_bound", "low", pair)),
    ]


def _too_little_work(indicators: Indicators, spans: Spans) -> Table:
    bursty = spans.stall_share > 0
    low = indicators.activity < (th.SM_ACTIVE_HIGH_PCT if spans.only_sm_active else th.ACTIVITY_HIGH_PCT)
    small = underfills(indicators)
    empty_sms_cost_most = indicators.activity - indicators.sm_active > 100 - indicators.activity
    on_video = (indicators.video >= th.IDLE_PCT) & (indicators.video > indicators.activity)
    return [
        (on_video, Verdict("busy", "medium", "video engines {video} busy, kernels {activity}")),
        (small & empty_sms_cost_most, Verdict("underfilled", "high", "{activity} active, but SMs only {sm_active}")),
        (bursty, Verdict("starved", "high", "bursts with stalls between, {activity} active in all")),
        (
            small & low,
            Verdict("starved", "high", "only {activity} active, in kernels so small that SMs read {sm_active}"),
        ),
        (low & spans.only_sm_active, Verdict("starved", "low", "SMs {activity} active: gaps, or small kernels")),
        (low, Verdict("starved", "medium", "kernels run only {activity} of the time")),
    ]


def _arithmetic(indicators: Indicators) -> Table:
    by_pipe = indicators.pipe >= th.UNIT_HIGH_PCT
    clear = indicators.pipe - indicators.dram >= th.UNIT_CLEAR_LEAD_PCT
    profiled = ~np.isnan(indicators.pipe) & ~np.isnan(indicators.dram)
    pipe_may_be_unlogged = np.isnan(indicators.fp32) & (indicators.pipe < th.IDLE_PCT)
    by_pair = (indicators.mem_util >= th.UNIT_QUIET_PCT) & (indicators.mem_util < th.MEM_UTIL_HIGH_PCT)
    too_cool = (indicators.power < th.COMPUTE_MIN_POWER_PCT) & ~(indicators.clock < 100 * th.CLOCK_LOW_RATIO)
    is_borne_out = (
        (indicators.power >= th.COMPUTE_SURE_POWER_PCT) & (indicators.mem_util < th.MEM_UTIL_LOW_PCT) & ~profiled
    )
    against_dram, pair = "the {pipe_name} pipe {pipe} busy, DRAM {dram}", "{activity} active, memory {mem_util} busy"
    neither = "{activity} active, but the busiest pipe is at {pipe} and DRAM at {dram}"
    return [
        (by_pipe & np.isnan(indicators.dram), Verdict("compute_bound", "medium", "the {pipe_name} pipe {pipe} busy")),
        (by_pipe & clear, Verdict("compute_bound", "high", against_dram)),
        (by_pipe, Verdict("compute_bound", "low", against_dram)),
        (profiled & ~pipe_may_be_unlogged, Verdict("busy", "medium", neither)),
        (
            by_pair & too_cool,
            Verdict("busy", "low", pair + ", but {power} of the power limit is little for arithmetic"),
        ),
        (by_pair & is_borne_out, Verdict("compute_bound", "medium", pair + ", power at {power} of the limit")),
        (by_pair, Verdict("compute_bound", "low", pair)),
        (profiled, Verdict("busy", "low", neither + "; the FP32 pipe is not logged")),
        (
            indicators.mem_util < th.UNIT_QUIET_PCT,
            Verdict("busy", "low", pair + ": a spin, work in cache or a dead counter"),
        ),
    ]

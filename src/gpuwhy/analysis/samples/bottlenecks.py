"""Names the bottleneck from a span's mean readings. The first reading of the table that fits wins."""

from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats, Ints, filled
from gpuwhy.analysis.diagnosis import Bottleneck, Confidence
from gpuwhy.analysis.samples.indicators import Signs


@dataclass(frozen=True)
class Reading:
    """One way to read the signs. `reason` is filled in with the span's own."""

    bottleneck: Bottleneck
    confidence: Confidence
    reason: str


@dataclass(frozen=True)
class Spans:
    """What is known of each span besides its mean signs."""

    has_work: Bools
    stall_share: Floats  # 0 unless the span is bursty
    only_sm_active: bool  # which cannot tell gaps from small kernels
    pcie_is_known: bool


def read_spans(signs: Signs, spans: Spans) -> tuple[list[Reading], Ints]:
    """The table of readings, and each span's place in it."""
    table = [
        *_no_work(signs, spans),
        *_links(signs, spans),
        *_spinning(signs),
        *_memory(signs, spans),
        *_too_little_work(signs, spans),
        *_arithmetic(signs),
        (np.ones_like(spans.has_work), Reading("busy", "low", "{activity} active; no field says on what")),
    ]
    return [reading for _, reading in table], np.argmax([fits for fits, _ in table], axis=0)


def spins(signs: Signs) -> Bools:
    return _spins_by_profile(signs) | _spins_by_pair(signs)


def underfills(signs: Signs) -> Bools:
    return signs.sm_active < th.UNDERFILLED_RATIO * signs.activity


Table = list[tuple[Bools, Reading]]


def _no_work(signs: Signs, spans: Spans) -> Table:
    idle = ~spans.has_work
    return [
        (np.isnan(signs.activity), Reading("unknown", "low", "no activity reading")),
        (idle & spans.only_sm_active, Reading("idle", "medium", "SMs {activity} active; tiny kernels would not show")),
        (idle, Reading("idle", "high", "{activity} active")),
    ]


def _links(signs: Signs, spans: Spans) -> Table:
    little_work = (signs.activity < th.ACTIVITY_HIGH_PCT) | (signs.mem_util < th.STALL_PCT)
    sms_low = np.where(np.isnan(signs.sm_active), little_work, signs.sm_active < th.LINK_SMS_LOW_PCT)
    on_pcie = sms_low & (signs.pcie >= th.LINK_HIGH_PCT)
    on_nvlink = sms_low & (signs.nvlink >= th.LINK_HIGH_PCT)
    return [
        (on_pcie & spans.pcie_is_known, Reading("transfer_bound", "medium", "PCIe at {pcie} of its rate, SMs low")),
        (on_pcie, Reading("transfer_bound", "low", "PCIe at {pcie} of a Gen3 x16 link (its own is unknown), SMs low")),
        (on_nvlink, Reading("transfer_bound", "medium", "NVLink at {nvlink} of its rate, SMs low")),
    ]


def _draws_like_a_spin(signs: Signs) -> Bools:
    """At a low clock real arithmetic draws little too, so the line falls with the clock."""
    return signs.power < th.SPIN_POWER_PCT * np.fmin(signs.clock / 100, 1.0)


def _spins_by_profile(signs: Signs) -> Bools:
    quiet = (signs.pipe < th.UNIT_QUIET_PCT) & (signs.dram < th.UNIT_QUIET_PCT) & ~(signs.power > th.WORK_POWER_PCT)
    quiet &= ~(signs.mem_util >= th.UNIT_QUIET_PCT)  # latency-bound work keeps memory busy with few bytes
    # With the FP32 pipe unlogged, something else must rule out arithmetic on registers.
    no_hidden_work = ~np.isnan(signs.fp32) | (signs.sm_active < th.SM_ACTIVE_HIGH_PCT) | _draws_like_a_spin(signs)
    return (signs.activity >= th.SPIN_ACTIVITY_PCT) & quiet & no_hidden_work


def _spins_by_pair(signs: Signs) -> Bools:
    quiet = (filled(signs.dram, signs.mem_util) < th.UNIT_QUIET_PCT) & ~(signs.pipe >= th.UNIT_QUIET_PCT)
    return (signs.activity >= th.SPIN_ACTIVITY_PCT) & quiet & _draws_like_a_spin(signs)


def _spinning(signs: Signs) -> Table:
    by_profile, reason = _spins_by_profile(signs), "{activity} active, yet pipes at {pipe} and DRAM at {dram}"
    return [
        (by_profile & _draws_like_a_spin(signs), Reading("waiting", "high", reason)),
        (by_profile, Reading("waiting", "medium", reason)),
        (
            _spins_by_pair(signs),
            Reading("waiting", "medium", "{activity} active, yet memory quiet and power at {power} of the limit"),
        ),
    ]


def _memory(signs: Signs, spans: Spans) -> Table:
    steady = spans.stall_share < th.STALLS_OUTRANK_DRAM_SHARE
    by_dram = steady & (signs.dram >= th.UNIT_HIGH_PCT) & ~(signs.pipe >= signs.dram)
    clear = signs.dram - signs.pipe >= th.UNIT_CLEAR_LEAD_PCT
    by_pair = steady & np.isnan(signs.dram) & (signs.mem_util >= th.MEM_UTIL_HIGH_PCT)
    by_pair &= ~(signs.pipe >= th.UNIT_HIGH_PCT)
    against_pipe, pair = "DRAM {dram} busy, the busiest pipe {pipe}", "{activity} active, memory {mem_util} busy"
    return [
        (by_dram & np.isnan(signs.pipe), Reading("bandwidth_bound", "low", "DRAM {dram} busy; no pipe is logged")),
        (by_dram & clear, Reading("bandwidth_bound", "high", against_pipe)),
        (by_dram, Reading("bandwidth_bound", "low", against_pipe)),
        (by_pair & (signs.activity < th.ACTIVITY_HIGH_PCT), Reading("bandwidth_bound", "medium", pair)),
        (by_pair, Reading("bandwidth_bound", "low", pair)),
    ]


def _too_little_work(signs: Signs, spans: Spans) -> Table:
    bursty = spans.stall_share > 0
    low = signs.activity < (th.SM_ACTIVE_HIGH_PCT if spans.only_sm_active else th.ACTIVITY_HIGH_PCT)
    small = underfills(signs)
    empty_sms_cost_most = signs.activity - signs.sm_active > 100 - signs.activity
    on_video = (signs.video >= th.IDLE_PCT) & (signs.video > signs.activity)
    return [
        (on_video, Reading("busy", "medium", "video engines {video} busy, kernels {activity}")),
        (small & empty_sms_cost_most, Reading("underfilled", "high", "{activity} active, but SMs only {sm_active}")),
        (bursty, Reading("starved", "high", "bursts with stalls between, {activity} active in all")),
        (
            small & low,
            Reading("starved", "high", "only {activity} active, in kernels so small that SMs read {sm_active}"),
        ),
        (low & spans.only_sm_active, Reading("starved", "low", "SMs {activity} active: gaps, or small kernels")),
        (low, Reading("starved", "medium", "kernels run only {activity} of the time")),
    ]


def _arithmetic(signs: Signs) -> Table:
    by_pipe = signs.pipe >= th.UNIT_HIGH_PCT
    clear = signs.pipe - signs.dram >= th.UNIT_CLEAR_LEAD_PCT
    profiled = ~np.isnan(signs.pipe) & ~np.isnan(signs.dram)
    pipe_may_be_unlogged = np.isnan(signs.fp32) & (signs.pipe < th.IDLE_PCT)
    by_pair = (signs.mem_util >= th.UNIT_QUIET_PCT) & (signs.mem_util < th.MEM_UTIL_HIGH_PCT)
    too_cool = (signs.power < th.COMPUTE_MIN_POWER_PCT) & ~(signs.clock < 100 * th.CLOCK_LOW_RATIO)
    is_borne_out = (signs.power >= th.COMPUTE_SURE_POWER_PCT) & (signs.mem_util < th.MEM_UTIL_LOW_PCT) & ~profiled
    against_dram, pair = "the {pipe_name} pipe {pipe} busy, DRAM {dram}", "{activity} active, memory {mem_util} busy"
    neither = "{activity} active, but the busiest pipe is at {pipe} and DRAM at {dram}"
    return [
        (by_pipe & np.isnan(signs.dram), Reading("compute_bound", "medium", "the {pipe_name} pipe {pipe} busy")),
        (by_pipe & clear, Reading("compute_bound", "high", against_dram)),
        (by_pipe, Reading("compute_bound", "low", against_dram)),
        (profiled & ~pipe_may_be_unlogged, Reading("busy", "medium", neither)),
        (
            by_pair & too_cool,
            Reading("busy", "low", pair + ", but {power} of the power limit is little for arithmetic"),
        ),
        (by_pair & is_borne_out, Reading("compute_bound", "medium", pair + ", power at {power} of the limit")),
        (by_pair, Reading("compute_bound", "low", pair)),
        (profiled, Reading("busy", "low", neither + "; the FP32 pipe is not logged")),
        (
            signs.mem_util < th.UNIT_QUIET_PCT,
            Reading("busy", "low", pair + ": a spin, work in cache or a dead counter"),
        ),
    ]

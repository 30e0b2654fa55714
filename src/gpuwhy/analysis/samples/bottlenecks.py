"""Names the bottleneck from a span's mean readings. The first verdict of the table that fits wins."""

from typing import NamedTuple

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats, Ints, filled
from gpuwhy.analysis.diagnosis import Bottleneck, Confidence
from gpuwhy.analysis.samples.indicators import Indicators, is_logged


class Verdict(NamedTuple):
    """One way to read the indicators. `reason` is filled in with the span's own."""

    bottleneck: Bottleneck
    confidence: Confidence
    reason: str


class Spans(NamedTuple):
    """What is known of each span besides its mean indicators."""

    has_work: Bools
    stall_share: Floats  # 0 unless the span is bursty
    only_sm_active: bool  # which cannot tell gaps from small kernels
    pcie_is_known: bool


def judge_spans(seen: Indicators, spans: Spans) -> tuple[list[Verdict], Ints]:
    """The table of verdicts, and each span's place in it."""
    table = [
        *_no_work(seen, spans),
        *_links(seen, spans),
        *_spinning(seen),
        *_memory(seen, spans),
        *_too_little_work(seen, spans),
        *_arithmetic(seen),
        (np.ones_like(spans.has_work), Verdict("busy", "low", "{activity} active, and the kind of work is not logged")),
    ]
    return [verdict for _, verdict in table], np.argmax([fits for fits, _ in table], axis=0)


def spins(seen: Indicators) -> Bools:
    return _spins_by_profile(seen) | _spins_by_memory(seen)


def underfills(seen: Indicators) -> Bools:
    return seen.sm_active < th.UNDERFILLED_RATIO * seen.activity


Table = list[tuple[Bools, Verdict]]
_UTILIZATION = "{activity} active, memory {mem_util} busy"
_WITH_POWER = _UTILIZATION + ", power at {power} of the limit"


def _no_work(seen: Indicators, spans: Spans) -> Table:
    idle, draws_like_work = ~spans.has_work, seen.default_power >= th.WORK_POWER_PCT
    may_work = np.isnan(seen.power) & (seen.power_w >= th.RARE_REST_POWER_W)
    return [
        (np.isnan(seen.activity), Verdict("unknown", "low", "no activity reading")),
        (idle & draws_like_work, Verdict("idle", "low", "{activity} active, yet power at {power} of the limit")),
        (idle & may_work, Verdict("idle", "low", "{activity} active, yet more power than most GPUs draw at rest")),
        (idle & spans.only_sm_active, Verdict("idle", "medium", "SMs {activity} active; tiny kernels would not show")),
        (idle, Verdict("idle", "high", "{activity} active")),
    ]


def _links(seen: Indicators, spans: Spans) -> Table:
    little_work = (seen.activity < th.ACTIVITY_HIGH_PCT) | (seen.mem_util < th.STALL_PCT)
    sms_low = np.where(np.isnan(seen.sm_active), little_work, seen.sm_active < th.LINK_SMS_LOW_PCT)
    on_pcie = sms_low & (seen.pcie >= th.LINK_HIGH_PCT)
    on_nvlink = sms_low & (seen.nvlink >= th.LINK_HIGH_PCT)
    return [
        (on_pcie & spans.pcie_is_known, Verdict("transfer_bound", "medium", "PCIe at {pcie} of its rate, SMs low")),
        (on_pcie, Verdict("transfer_bound", "low", "PCIe at {pcie} of a Gen3 x16 link (its own is unknown), SMs low")),
        (on_nvlink, Verdict("transfer_bound", "medium", "NVLink at {nvlink} of its rate, SMs low")),
    ]


def _draws_like_a_spin(seen: Indicators) -> Bools:
    """At a low clock real arithmetic draws little too, so the line falls with the clock."""
    clock = np.fmin(seen.clock / 100, 1.0)
    on_a_small_card = (seen.power_w < th.SMALL_CARD_SPIN_W * clock) & (seen.power < th.WORK_POWER_PCT * clock)
    return on_a_small_card | (seen.power < th.SPIN_POWER_PCT * clock)


def _may_spin(seen: Indicators) -> Bools:
    """A collective holds its SMs throughout and computes nothing. Alone, a few busy SMs are as likely small kernels."""
    is_work = seen.sm_active < th.ONE_SM_PCT
    if seen.is_only_gpu:
        is_work = (seen.sm_active < th.FEW_SMS_PCT) | (underfills(seen) & (seen.pipe >= th.PIPE_STIRS_PCT))
    return (seen.activity >= th.SPIN_ACTIVITY_PCT) & ~is_work


def _spins_by_profile(seen: Indicators) -> Bools:
    if not (is_logged(seen.pipe) and is_logged(seen.dram)):
        return np.zeros(len(seen.activity), bool)
    quiet = (seen.pipe < th.UNIT_QUIET_PCT) & (seen.dram < th.UNIT_QUIET_PCT) & ~(seen.power > th.WORK_POWER_PCT)
    quiet &= ~(seen.mem_util >= th.UNIT_QUIET_PCT)  # latency-bound work keeps memory busy with few bytes
    # With the FP32 pipe unlogged, something else must rule out arithmetic on registers.
    no_hidden_work = ~np.isnan(seen.fp32) | (seen.sm_active < th.SM_ACTIVE_HIGH_PCT) | _draws_like_a_spin(seen)
    return _may_spin(seen) & quiet & no_hidden_work


def _spins_by_memory(seen: Indicators) -> Bools:
    memory_pct = filled(seen.dram, seen.mem_util) if is_logged(seen.dram) else seen.mem_util
    if not (quiet := (memory_pct < th.UNIT_QUIET_PCT) & (seen.activity >= th.SPIN_ACTIVITY_PCT)).any():
        return quiet
    return _may_spin(seen) & quiet & ~(seen.pipe >= th.UNIT_QUIET_PCT) & _draws_like_a_spin(seen)


def _spinning(seen: Indicators) -> Table:
    by_profile, no_work = _spins_by_profile(seen), "{activity} active, yet math units at {pipe} and DRAM at {dram}"
    by_memory, quiet = _spins_by_memory(seen), "{activity} active, yet memory quiet and power at {power} of the limit"
    return [
        (by_profile & _draws_like_a_spin(seen) & (not seen.is_only_gpu), Verdict("waiting", "high", no_work)),
        (by_profile, Verdict("waiting", "medium", no_work)),
        (by_memory & seen.is_only_gpu, Verdict("waiting", "low", quiet + "; very small kernels read the same")),
        (by_memory, Verdict("waiting", "medium", quiet)),
    ]


def _power_beyond_memory(seen: Indicators) -> Floats:
    """The draw that memory traffic does not explain, in percent of the default limit, as at the boost clock."""
    clock = np.clip(filled(seen.clock, 100.0) / 100, th.POWER_FOLLOWS_CLOCK_FROM, 1.0)
    return seen.default_power / clock - th.MEMORY_POWER_RATIO * seen.mem_util


def _memory(seen: Indicators, spans: Spans) -> Table:
    steady = spans.stall_share < th.STALLS_OUTRANK_DRAM_SHARE
    by_dram = steady & (seen.dram >= th.UNIT_HIGH_PCT) & ~(seen.pipe >= seen.dram)
    clear = seen.dram - seen.pipe >= th.UNIT_CLEAR_LEAD_PCT
    unprofiled = steady & np.isnan(seen.dram) & ~(seen.pipe >= th.UNIT_HIGH_PCT)
    saturated = unprofiled & (seen.mem_util >= th.MEM_UTIL_HIGH_PCT)
    # FP64 matmuls saturate memory too, but at the power limit and with no gaps.
    no_arithmetic = (seen.activity < th.ACTIVITY_HIGH_PCT) | (seen.power < th.NEAR_LIMIT_PCT)
    mostly = unprofiled & (seen.mem_util >= th.MEM_UTIL_LOW_PCT) & (_power_beyond_memory(seen) < th.COMPUTE_POWER_PCT)
    against_pipe = "DRAM {dram} busy, math units {pipe}"
    return [
        (by_dram & np.isnan(seen.pipe), Verdict("bandwidth_bound", "low", "DRAM {dram} busy; math units not logged")),
        (by_dram & clear & (seen.dram >= th.DRAM_SATURATED_PCT), Verdict("bandwidth_bound", "high", against_pipe)),
        (by_dram & clear, Verdict("bandwidth_bound", "medium", against_pipe)),
        (by_dram, Verdict("bandwidth_bound", "low", against_pipe)),
        (saturated & no_arithmetic, Verdict("bandwidth_bound", "medium", _UTILIZATION)),
        (saturated, Verdict("bandwidth_bound", "low", _UTILIZATION)),
        (mostly, Verdict("bandwidth_bound", "low", _WITH_POWER)),
    ]


def _too_little_work(seen: Indicators, spans: Spans) -> Table:
    bursty = spans.stall_share > 0
    low = seen.activity < (th.SM_ACTIVE_HIGH_PCT if spans.only_sm_active else th.ACTIVITY_HIGH_PCT)
    small = underfills(seen)
    empty_sms_cost_most = seen.activity - seen.sm_active > 100 - seen.activity
    does_nothing = (seen.pipe < th.PIPE_STIRS_PCT) & (seen.dram < th.UNIT_QUIET_PCT)
    few = "{activity} active, but SMs only {sm_active}"
    on_video = (seen.video >= th.IDLE_PCT) & (seen.video > seen.activity)
    return [
        (on_video, Verdict("busy", "medium", "video engines {video} busy, kernels {activity}")),
        (
            small & empty_sms_cost_most & does_nothing,
            Verdict("underfilled", "medium", few + "; a busy-wait reads the same"),
        ),
        (small & empty_sms_cost_most, Verdict("underfilled", "high", few)),
        (low & (seen.pcie >= th.COPYING_PCT), Verdict("starved", "medium", "only {activity} active, PCIe at {pcie}")),
        (bursty, Verdict("starved", "high", "bursts with stalls between, {activity} active in all")),
        (
            small & low,
            Verdict("starved", "high", "only {activity} active, and the SMs only {sm_active}"),
        ),
        (low & spans.only_sm_active, Verdict("starved", "low", "SMs {activity} active: gaps, or small kernels")),
        (low, Verdict("starved", "medium", "kernels run only {activity} of the time")),
    ]


def _arithmetic(seen: Indicators) -> Table:
    by_pipe = seen.pipe >= th.UNIT_HIGH_PCT
    clear = seen.pipe - seen.dram >= th.UNIT_CLEAR_LEAD_PCT
    profiled = ~np.isnan(seen.pipe) & ~np.isnan(seen.dram)
    pipe_may_be_unlogged = np.isnan(seen.fp32) & (seen.pipe < th.IDLE_PCT)
    has_traffic, beyond_memory = seen.mem_util >= th.UNIT_QUIET_PCT, _power_beyond_memory(seen)
    light_traffic = has_traffic & (seen.mem_util < th.MEM_UTIL_LOW_PCT)
    by_power = light_traffic & (beyond_memory >= th.COMPUTE_POWER_PCT)
    against_dram = "{pipe_name} {pipe} busy, DRAM {dram}"
    neither = "{activity} active, but math units only {pipe} busy and DRAM {dram}"
    return [
        (by_pipe & np.isnan(seen.dram), Verdict("compute_bound", "medium", "{pipe_name} {pipe} busy")),
        (by_pipe & clear & (seen.activity >= th.FEW_GAPS_PCT), Verdict("compute_bound", "high", against_dram)),
        (by_pipe & clear, Verdict("compute_bound", "medium", against_dram)),
        (by_pipe, Verdict("compute_bound", "low", against_dram)),
        (profiled & ~pipe_may_be_unlogged, Verdict("busy", "medium", neither)),
        (by_power & profiled, Verdict("compute_bound", "low", _WITH_POWER)),
        (by_power, Verdict("compute_bound", "medium", _WITH_POWER)),
        (light_traffic & np.isnan(beyond_memory), Verdict("compute_bound", "low", _UTILIZATION)),
        (profiled, Verdict("busy", "low", neither + "; the FP32 units are not logged")),
        (
            has_traffic & ~np.isnan(beyond_memory),
            Verdict("busy", "low", _WITH_POWER + ", which fits more than one bottleneck"),
        ),
        (has_traffic, Verdict("busy", "low", _UTILIZATION + ", which fits more than one bottleneck")),
        (
            seen.mem_util < th.UNIT_QUIET_PCT,
            Verdict("busy", "low", _UTILIZATION + ": a busy-wait, work in cache or a dead counter"),
        ),
    ]

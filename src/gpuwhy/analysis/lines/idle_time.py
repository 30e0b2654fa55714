"""How much of each stack's time the GPU was idle. An empty default stream is believed only as far as NVML agrees."""

import math
from typing import NamedTuple

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats
from gpuwhy.analysis.lines.process import Process


class IdleTime(NamedTuple):
    idle_s: Floats  # by stack, as is `doubtful_s`
    doubtful_s: Floats
    unseen_work_s: float  # within the doubtful time
    is_coarse: bool = False  # from the activity alone


def idle_time(process: Process, rows: Bools, causes: list[str]) -> IdleTime | None:
    """None if neither the stream nor the activity tells anything."""
    is_wait, is_launch = np.isin(causes, ["synchronization"]), np.isin(causes, ["launches", "copy"])
    read = rows & ~np.isnan(process.activity.mean)
    if not read.any() and not process.uses_default_stream(rows):
        return None
    return _by_stream(process, rows, is_wait, is_launch) or _by_activity(process, read, is_wait)


def _unseen_work_s(process: Process, rows: Bools) -> float:
    return max(0.0, float(np.nansum((process.activity.mean * process.span_s - process.busy_s)[rows])))


def _by_stream(process: Process, rows: Bools, is_wait: Bools, is_launch: Bools) -> IdleTime | None:
    """None if the GPU did much more work than the stream showed."""
    span_s, busy_s = process.span_s[rows].sum(), process.busy_s[rows].sum()
    busy_share = min(1.0, busy_s / span_s)
    noise_s = 2 * span_s * math.sqrt(busy_share * (1 - busy_share) / process.rows["samples"].to_numpy()[rows].sum())
    believed = rows & ~(process.activity.least >= th.NO_GAPS_SHARE)
    idle_s, unsure_s = (process.by_stack(part * believed[process.row]) for part in (process.empty_s, process.unsure_s))
    unseen_s = _unseen_work_s(process, believed)
    # Samples fall just before a launch, where the GIL is let go, and so miss many short kernels.
    launches_s = _take(idle_s, is_launch, min(unseen_s - noise_s, th.MISSED_LAUNCHES_SHARE * idle_s[is_launch].sum()))
    excess_s = unseen_s - launches_s - unsure_s.sum() - noise_s
    denied_s = process.empty_s[(rows & ~believed)[process.row]].sum()
    is_unused = not process.uses_default_stream(rows) and _unseen_work_s(process, rows) > th.LINE_MIN_SHARE * span_s
    if is_unused or max(0.0, excess_s) + denied_s > th.STREAM_DISAGREES_SHARE * span_s:
        return None
    excess_s -= _take(idle_s, is_wait, excess_s)
    _take(idle_s, idle_s > 0, excess_s)
    return IdleTime(idle_s, unsure_s, unseen_s - launches_s)


def _by_activity(process: Process, rows: Bools, is_wait: Bools) -> IdleTime:
    """A stall is sure if it outlasts the readings. Of other time, only what exceeds all the work in it was idle."""
    _, least, most = process.activity
    stalled, working = rows & (most <= th.STALLED_SHARE), rows & (least >= th.WORKING_SHARE)
    between = rows & ~stalled & ~working
    idle_s = process.by_stack(process.seconds * np.where(stalled, 1 - most, 0)[process.row])
    working_s, doubtful_s = (process.by_stack(process.seconds * part[process.row]) for part in (working, between))
    # The work is taken to lie first of all where the host waited for the GPU, or was mostly seen beside it.
    waits_for_work = is_wait & (idle_s < working_s + doubtful_s)
    has_work = waits_for_work | (working_s > idle_s)
    unseen_s = _unseen_work_s(process, between)
    unseen_s -= _take(doubtful_s, has_work, unseen_s)
    return IdleTime(idle_s * ~waits_for_work, doubtful_s * ~has_work, unseen_s, is_coarse=True)


def _take(seconds: Floats, chosen: Bools, wanted_s: float) -> float:
    """Takes time from the chosen stacks in proportion, and gives how much they had to give."""
    total_s = float(seconds[chosen].sum())
    if (taken_s := min(max(0.0, wanted_s), total_s)) > 0:
        seconds[chosen] *= 1 - taken_s / total_s
    return taken_s

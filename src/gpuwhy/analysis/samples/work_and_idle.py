"""Cuts a log into stretches of work, of idleness and of no readings."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats, filled, long_runs, run_lengths, run_starts, span_means
from gpuwhy.analysis.samples.indicators import Indicators
from gpuwhy.analysis.samples.series import Series

States = NDArray[np.int8]


class State(IntEnum):
    IDLE = 0
    WORK = 1
    UNKNOWN = 2


def stretch_states(series: Series, indicators: Indicators) -> States:
    """Each sample's state, with short pauses counted to the work around them."""
    active = indicators.active()
    states = active.astype(np.int8)
    if (unread := np.isnan(indicators.activity)).any():
        states[unread] = State.UNKNOWN
        states = _bridge_unread(states, series)
    states = _bridge_pauses(states, series.weight_s)
    return _drop_blips(_drop_background(states, series, indicators), active, indicators)


def _is_short(seconds: Floats, samples: NDArray[np.int64]) -> Bools:
    # The tolerance keeps a hundred steps of 0.1 s from falling short of 10 s.
    return (seconds < th.PAUSE_MIN_S - 1e-6) | (samples < th.PAUSE_MIN_SAMPLES)


def _bridge_unread(states: States, series: Series) -> States:
    """A few missing readings take the state before them, or after them at the start."""
    starts = run_starts(states)
    if len(starts) == 1:
        return states
    lengths, runs = run_lengths(starts, len(states)), states[starts]
    brief = (runs == State.UNKNOWN) & _is_short(np.add.reduceat(series.weight_s, starts), lengths)
    neighbours = np.concatenate((runs[1:2], runs[:-1]))
    return np.repeat(np.where(brief, neighbours, runs), lengths)


def _bridge_pauses(states: States, weight_s: Floats) -> States:
    starts = run_starts(states)
    lengths, runs, seconds = run_lengths(starts, len(states)), states[starts], np.add.reduceat(weight_s, starts)
    inner = np.zeros(len(runs), dtype=bool)
    inner[1:-1] = (runs[1:-1] == State.IDLE) & (runs[:-2] == State.WORK) & (runs[2:] == State.WORK)
    rhythmic = long_runs(seconds <= th.RHYTHM_MAX_S, 2 * th.RHYTHM_MIN_PAUSES + 1)
    bridged = inner & (_is_short(seconds, lengths) | rhythmic)
    for edge, inward in ((0, slice(None)), (-1, slice(None, None, -1))):
        # A job that keeps pausing was as likely in a pause as not yet started, or over.
        is_job = (runs == State.WORK) | bridged
        in_a_row = np.logical_and.accumulate(is_job[inward][1:])
        pauses_s = seconds[inward][1:][in_a_row & (bridged & inner)[inward][1:]]
        if runs[edge] == State.IDLE and len(pauses_s) >= th.BURSTY_MIN_STALLS:
            bridged[edge] = seconds[edge] <= th.EDGE_PAUSE_RATIO * np.median(pauses_s)
    return np.repeat(np.where(bridged, np.int8(State.WORK), runs), lengths)


def _drop_background(states: States, series: Series, indicators: Indicators) -> States:
    """A desktop hovers around the idle line. A job with as low a mean has bursts."""
    starts = run_starts(states)
    runs = states[starts]
    faint = (runs == State.WORK) & (np.fmax.reduceat(indicators.activity, starts) < th.BLIP_MAX_PCT)
    if not faint.any():
        return states
    faint &= span_means(indicators.activity, series.weight_s, starts) < th.IDLE_PCT
    faint &= ~np.logical_or.reduceat(indicators._replace(activity=series.constant(0.0)).active(), starts)
    return np.repeat(np.where(faint, np.int8(State.IDLE), runs), run_lengths(starts, len(states)))


def _drop_blips(states: States, active: Bools, indicators: Indicators) -> States:
    """A reading or two just over the idle line, alone in a long quiet, is not a job."""
    starts = run_starts(states)
    lengths, runs = run_lengths(starts, len(states)), states[starts]
    if lengths[runs == State.IDLE].sum() < 2 * th.PAUSE_MIN_SAMPLES:
        return states
    faint = np.maximum.reduceat(filled(indicators.activity, 0.0), starts) < th.BLIP_MAX_PCT
    few = np.add.reduceat(active, starts, dtype=np.int64) < th.CONFIDENT_MIN_SAMPLES
    return np.repeat(np.where((runs == State.WORK) & faint & few, np.int8(State.IDLE), runs), lengths)

"""Reads from a trace when each piece of work reached the GPU's queues, and what it then waited for."""

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats, Ints, run_lengths, run_starts
from gpuwhy.analysis.replay.program import NOTHING, Queues
from gpuwhy.model.trace import TracedGpu, matching

_START, _END, _HANDED = pl.col("start_ns"), pl.col("end_ns"), pl.col("handed_ns")
_LAUNCH_START, _LAUNCH_END = pl.col("launch_start_ns"), pl.col("launch_end_ns")


def in_launch_order(gpu: TracedGpu) -> pl.DataFrame:
    """The events, with `handed_ns` (when the host had queued one), `launch` (a number) and `holds_host`.

    A copy holds the host if its call returns only when it is done, or nearly, as with pageable memory.
    """
    events = gpu.events.with_columns(gap_ns=_START - _END.cum_max().shift().over("stream"))
    is_held = (_END - _START > th.HOLDING_COPY_NS) & (_LAUNCH_END > (_START + _END) // 2)
    is_held |= _LAUNCH_START.is_in(gpu.host_events.filter("blocks_host")["start_ns"].implode())
    events = events.with_columns(holds_host=((pl.col("role") == "transfer") & is_held).fill_null(False))
    returned = pl.when("holds_host").then(_LAUNCH_START + th.USUAL_LAUNCH_NS)
    handed = pl.min_horizontal(_LAUNCH_END, returned, _START.min().over("launch_start_ns", "thread"))
    events = events.with_columns(handed_ns=pl.when(_LAUNCH_START.is_not_null()).then(handed.clip(_LAUNCH_START + 1)))
    if not events["handed_ns"].count():
        events = events.with_columns(handed_ns=_START)
    elif events["handed_ns"].null_count():
        events = events.with_columns(handed_ns=_for_missing_launches(gpu))
        events = events.with_columns(_HANDED.forward_fill().over("stream"))
    events = events.with_columns(_HANDED.cum_min(reverse=True).over("stream")).sort("handed_ns", maintain_order=True)
    return events.with_columns(launch=_HANDED.rle_id())


def _for_missing_launches(gpu: TracedGpu) -> pl.Expr:
    """Work that leads the trace was launched before it. Other work came just in time, or (null) with that before it."""
    began_ns = min(gpu.first_ns, int(gpu.host_events["start_ns"].to_numpy().min())) - 1
    was_queued = (pl.col("gap_ns") <= th.QUEUED_GAP_NS).fill_null(False)
    return pl.coalesce(_HANDED, pl.when(_HANDED.cum_count() == 0).then(began_ns), pl.when(~was_queued).then(_START))


def queues_of(work: pl.DataFrame, calls: pl.DataFrame, depth: int) -> Queues:
    """Whichever of its launch, its stream and another stream held a piece of work last keeps its traced delay.

    The others get the usual delay, or the traced one if that is less. So an unchanged program runs as it was traced.
    """
    stream = np.unique(work["stream"].fill_null(0).to_numpy(), return_inverse=True)[1]
    start_ns, end_ns, handed_ns = (work[name].to_numpy() for name in ("start_ns", "end_ns", "handed_ns"))
    other = _last_on_another_stream(stream, start_ns, end_ns)
    since_launch_ns = (start_ns - handed_ns).astype(np.float64)
    since_stream_ns = work["gap_ns"].cast(pl.Float64).fill_null(np.inf).to_numpy()
    since_other_ns = np.where(other == NOTHING, np.inf, start_ns - end_ns[other])
    was_queued = since_stream_ns < since_launch_ns
    launch_ns, gap_ns = _usual(since_launch_ns[~was_queued]), _usual(since_stream_ns[was_queued])
    own_slack_ns = np.minimum(since_launch_ns - launch_ns, since_stream_ns - gap_ns)
    by_other = (own_slack_ns > th.QUEUED_GAP_NS) & (since_other_ns < own_slack_ns)
    by_stream = ~by_other & (since_stream_ns - gap_ns <= since_launch_ns - launch_ns)

    def delay_ns(since_ns: Floats, is_last: Bools, usual_ns: float) -> Floats:
        return np.where(is_last, since_ns, np.minimum(since_ns, usual_ns))

    # A wait that did not hold anything up in the trace may do so once the host is quicker.
    told_ns = np.sort(calls.filter(matching(calls, "StreamWaitEvent"))["start_ns"].to_numpy())
    was_told_to_wait = np.diff(np.searchsorted(told_ns, handed_ns), prepend=0) > 0
    return Queues(
        stream=stream,
        after_launch_ns=delay_ns(since_launch_ns, ~by_other & ~by_stream, launch_ns),
        after_stream_ns=delay_ns(since_stream_ns, by_stream, gap_ns),
        awaits=np.where(by_other | was_told_to_wait, other, NOTHING),
        after_awaited_ns=delay_ns(since_other_ns, by_other, gap_ns),
        depth=depth,
    )


def _usual(delays_ns: Floats) -> float:
    short_ns = delays_ns[delays_ns <= th.QUEUED_GAP_NS]
    return float(np.median(short_ns)) if len(short_ns) else th.USUAL_DELAY_NS


def _last_on_another_stream(stream: Ints, start_ns: Ints, end_ns: Ints) -> Ints:
    """For each row, the one that ended last before it started, if that was launched earlier."""
    by_end = np.argsort(end_ns, kind="stable")
    last = np.searchsorted(end_ns[by_end], start_ns, side="right") - 1
    runs = run_starts(stream[by_end])
    before_run = np.repeat(runs, run_lengths(runs, len(stream))) - 1
    last = np.where((last >= 0) & (stream[by_end[last]] == stream), before_run[last], last)
    return np.where((last >= 0) & (by_end[last] < np.arange(len(stream))), by_end[last], NOTHING)

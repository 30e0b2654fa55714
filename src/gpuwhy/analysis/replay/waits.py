"""The times at which a traced host did no work of its own: it waited for the GPU, for its queue or for a loader."""

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Ints, run_starts
from gpuwhy.analysis.replay.program import ALL_WORK, NOTHING
from gpuwhy.analysis.replay.steps import StepEdges
from gpuwhy.model.trace import matching

_WHOLE_DEVICE = r"(Device|Ctx|Thread)Synchronize"
WORKERS_BATCH = r"^enumerate\(DataLoader\)#_MultiProcessingDataLoaderIter"


def waits_for_work(work: pl.DataFrame, calls: pl.DataFrame, steps: StepEdges | None) -> pl.DataFrame:
    """Each call that waited for the GPU, or would have: `start_ns` to `end_ns` of the waiting, and its stretch's end.

    A trace seldom says which stream or event a call waited for. It is taken to be the work that ended last before the
    call returned, of that launched before.
    """
    handed_ns, ends_ns = work["handed_ns"].to_numpy(), work["end_ns"].to_numpy()
    copies = work.with_row_index("row").filter("holds_host")
    calls = calls.filter("blocks_host", ~pl.col("start_ns").is_in(copies["launch_start_ns"].implode())).sort("end_ns")
    called_ns, returned_ns = calls["start_ns"].to_numpy(), calls["end_ns"].to_numpy()
    launched = np.searchsorted(handed_ns, called_ns, side="right")
    last = _last_ended(ends_ns, launched, returned_ns + th.CLOCKS_DIFFER_NS)
    ended_ns = np.where(last == NOTHING, called_ns, ends_ns[last])
    is_all_done = np.r_[called_ns[:1], np.maximum.accumulate(ends_ns)][launched] <= ended_ns if len(calls) else False
    is_device = calls.select(matching(calls, _WHOLE_DEVICE)).to_series().to_numpy()
    awaits = np.where((is_device & is_all_done) | (launched == 0), ALL_WORK, last)
    # An event that had passed may be any earlier step's.
    is_event = calls.select(matching(calls, "EventSynchronize")).to_series().to_numpy()
    awaits[is_event & (ended_ns <= called_ns)] = NOTHING
    if steps and steps.basis == "profiler_step" and not _ends_each_step(called_ns[is_device], handed_ns, steps):
        awaits[is_device & (called_ns >= handed_ns[-1])] = NOTHING  # it is there to end the trace
    waits = pl.DataFrame({"start_ns": called_ns, "ended_ns": ended_ns, "traced_end_ns": returned_ns, "awaits": awaits})
    copies = copies.select(
        start_ns="handed_ns", ended_ns="end_ns", traced_end_ns="launch_end_ns", awaits=pl.col("row").cast(pl.Int64)
    )
    lag_ns, has_waited = pl.col("traced_end_ns") - pl.col("ended_ns"), pl.col("ended_ns") > pl.col("start_ns")
    return pl.concat([waits, copies]).select(
        "start_ns",
        "traced_end_ns",
        "awaits",
        end_ns=pl.min_horizontal("ended_ns", "traced_end_ns").clip(pl.col("start_ns")),
        after_awaited_ns=pl.when(has_waited).then(lag_ns).otherwise(lag_ns.clip(None, th.USUAL_DELAY_NS)),
    )


def _last_ended(ends_ns: Ints, launched: Ints, by_ns: Ints) -> Ints:
    """For each call, the last row to end by its time, among the first `launched` rows."""
    by_end = np.argsort(ends_ns, kind="stable")
    at = np.searchsorted(ends_ns[by_end], by_ns, side="right") - 1
    moving = np.arange(len(at))
    while len(moving := moving[(at[moving] >= 0) & (by_end[at[moving]] >= launched[moving])]):
        at[moving] -= 1
    return np.where(at >= 0, by_end[at], NOTHING)


def _ends_each_step(called_ns: Ints, handed_ns: Ints, steps: StepEdges) -> bool:
    """Whether the step before the last has such a call after its last launch too."""
    edge_ns = steps.edges_ns[-2]
    launched = np.searchsorted(handed_ns, edge_ns, side="right")
    return steps.count > 1 and bool(((called_ns >= handed_ns[launched - 1]) & (called_ns <= edge_ns)).any())


def waits_for_queue(work: pl.DataFrame, calls: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """When calls were blocked by a full launch queue, and how many launches that holds."""
    firsts = run_starts(work["launch"].to_numpy())
    handed_ns = work["handed_ns"].to_numpy()[firsts]
    ends_ns = np.sort(np.maximum.reduceat(work["end_ns"].to_numpy(), firsts))

    def unfinished(times_ns: Ints) -> Ints:
        return np.searchsorted(handed_ns, times_ns, side="right") - np.searchsorted(ends_ns, times_ns, side="right")

    deepest = int(unfinished(handed_ns).max())
    calls = calls.filter(pl.col("end_ns") - pl.col("start_ns") > th.BLOCKED_CALL_NS, ~pl.col("blocks_host"))
    calls = calls.filter(unfinished(calls["start_ns"].to_numpy()) >= max(th.LEAST_FULL_QUEUE, th.MOSTLY * deepest))
    blocked = calls.select(pl.col("start_ns") + th.USUAL_LAUNCH_NS, "end_ns")
    was_full = blocked.select((pl.col("end_ns") - pl.col("start_ns")).sum()).item() > th.LONG_GAP_NS
    return blocked, deepest if was_full else max(deepest, th.LAUNCH_QUEUE_DEPTH)


def waits_for_batches(events: pl.DataFrame, steps: StepEdges | None) -> pl.DataFrame:
    """Waits for a DataLoader's workers, where those set the pace: a quicker host would only wait longer for them.

    They do if each step waits. The first wait follows the last, as when the steps go round again.
    """
    waits = events.filter(pl.col("end_ns") - pl.col("start_ns") > th.LOADER_WAIT_NS)
    waits = waits.filter(matching(waits, WORKERS_BATCH)).select("start_ns", "end_ns").sort("end_ns")
    edges_ns = steps.edges_ns if steps else np.zeros(2, np.int64)
    waits = waits.filter(pl.col("start_ns") >= edges_ns[0], pl.col("end_ns") <= edges_ns[-1])
    ends_ns, length_ns = waits["end_ns"].to_numpy(), edges_ns[-1] - edges_ns[0]
    is_pace = np.diff(np.searchsorted(ends_ns, edges_ns, side="right")).all()
    is_pace &= (ends_ns - waits["start_ns"].to_numpy()).sum() >= th.LOSS_WORTH_TELLING * length_ns
    waits = waits.with_columns(
        traced_end_ns="end_ns", after_batch_ns=np.diff(ends_ns, prepend=ends_ns[-1:] - length_ns)
    )
    return waits if is_pace else waits.clear()

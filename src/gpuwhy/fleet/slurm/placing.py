"""Gives each sample that has no job's label to the job that Slurm had on its GPU."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats, Ints
from gpuwhy.analysis.samples.series import Series
from gpuwhy.fleet.slurm.allocations import NodeJobs
from gpuwhy.fleet.slurm.deduction import Claim, Segment, is_all_known, members, settle

# What a sample has in place of a row of the node's jobs. `POOLED - row` stands for one of several jobs that all have
# that row's user, account and partition, as an array's tasks do.
NOBODY, UNASSIGNED, POOLED = -1, -2, -3

LINGER_S = 60.0  # after a job's end its processes get 30 s to go, and an exporter repeats a reading for 30 s
SKEW_S = 2.0  # between the controller's clock and a node's
_ALWAYS_LABELLED_S = 300.0  # a shorter job may fall between two scrapes


@dataclass(frozen=True)
class GpuSamples:
    time_s: Floats  # Unix time
    is_active: Bools
    is_in_use: Bools
    is_labelled: Bools

    @classmethod
    def of(cls, series: Series, start_s: float, is_labelled: Bools) -> "GpuSamples":
        activity_pct, memory_mib = series.activity_pct, series["mem_used_mib"]
        is_active = (activity_pct >= th.IDLE_PCT) & ~is_labelled
        is_unread = np.isnan(activity_pct) & np.isnan(memory_mib)  # and so cannot pass for unused
        is_in_use = is_active | (memory_mib >= th.MEMORY_HELD_MIB) | is_unread
        return cls(series.time_s + start_s, is_active, is_in_use & ~is_labelled, is_labelled)


def placed(gpus: Sequence[GpuSamples], jobs: NodeJobs, labelled_ids: Collection[str]) -> list[Ints]:
    """For each GPU and sample, a row of `jobs`, or what stands in its place."""
    rows = unlabelled(jobs, labelled_ids).filter(
        pl.col("start_s") <= max(gpu.time_s[-1] for gpu in gpus),
        pl.col("until_s") > min(gpu.time_s[0] for gpu in gpus),
    )
    starts_s, ends_s = rows["start_s"].to_numpy(), rows["until_s"].to_numpy()
    edges_s = np.unique(np.concatenate([starts_s, ends_s]))
    segments = _segments(gpus, edges_s, np.isin(edges_s, ends_s))
    present = _bits([(starts_s <= gpu.time_s[-1]) & (ends_s > gpu.time_s[0]) for gpu in gpus])
    firsts, stops = (np.searchsorted(edges_s, times_s, side="right").tolist() for times_s in (starts_s, ends_s))
    claims = list(map(Claim, map(range, firsts, stops), rows["count"], rows["is_exact"], present))
    settle(claims, segments)
    holders = np.full((len(gpus), len(segments)), NOBODY)
    for row, claim in zip(rows["row"], claims, strict=True):
        for gpu in members(claim.gpus if claim.is_settled else 0):
            holders[gpu, claim.segments.start : claim.segments.stop] = row
    unsettled: dict[int, dict[int, int]] = defaultdict(dict)  # by segment and payer, a row
    for row, payer, claim in zip(rows["row"], rows["payer"], claims, strict=True):
        for at in () if claim.is_settled else claim.segments:
            unsettled[at][payer] = row
    for at, payers in unsettled.items():
        segment, (row, *others) = segments[at], payers.values()
        gpus_held = _held_by_unsettled(segment)
        is_pooled = not others and is_all_known(segments, at, len(gpus_held))
        holders[gpus_held, at] = POOLED - row if is_pooled else UNASSIGNED
    return [
        np.where(gpu.is_labelled, NOBODY, holders[at, np.searchsorted(edges_s, gpu.time_s, side="right")])
        for at, gpu in enumerate(gpus)
    ]


def unlabelled(jobs: NodeJobs, labelled_ids: Collection[str]) -> pl.DataFrame:
    """The jobs that no sample names, each with its `row` and its `count` of GPUs on this node."""
    gpus, nodes, length_s = pl.col("gpus"), pl.col("node_count"), pl.col("until_s") - pl.col("start_s")
    rows = jobs.rows.select(
        "start_s",
        "until_s",
        row=pl.int_range(pl.len()),
        payer=pl.struct("user", "account", "partition").hash(),
        count=pl.max_horizontal((gpus + nodes - 1) // nodes, pl.col("is_divided").cast(pl.Int64)),
        is_exact=(gpus > 0) & (gpus % nodes == 0) & ~pl.col("is_divided"),
        is_wanted=(length_s > (_ALWAYS_LABELLED_S if labelled_ids else 0))
        & ~pl.any_horizontal(pl.col("job", "raw_id").is_in(list(labelled_ids)).fill_null(False)),
    )
    return rows.filter("is_wanted")


def _segments(gpus: Sequence[GpuSamples], edges_s: Floats, is_an_end: Bools) -> list[Segment]:
    """One before the first edge, and one after each."""
    from_s = np.concatenate([[-np.inf], edges_s + np.where(is_an_end, LINGER_S, SKEW_S)])
    to_s = np.concatenate([edges_s - SKEW_S, [np.inf]])
    in_use: list[Bools] = []
    labelled: list[Bools] = []
    is_watched = np.zeros(len(from_s), dtype=bool)
    for gpu in gpus:
        first, end = np.searchsorted(gpu.time_s, from_s), np.searchsorted(gpu.time_s, to_s)
        is_watched |= end > first
        for found, flags in ((in_use, gpu.is_in_use), (labelled, gpu.is_labelled)):
            so_far = np.concatenate([[0], np.cumsum(flags)])
            found.append(so_far[end] > so_far[first])
    return list(map(Segment, _bits(in_use), _bits(labelled), is_watched.tolist()))


def _bits(flags: Sequence[Bools]) -> list[int]:
    """From an array for each GPU to a set of GPUs for each of their elements."""
    packed = np.packbits(np.array(flags).T, axis=1, bitorder="little")
    return [int.from_bytes(row.tobytes(), "little") for row in packed]


def _held_by_unsettled(segment: Segment) -> list[int]:
    """As many GPUs as those jobs had, beginning with the ones in use."""
    left, count = 0, 0
    for claim in segment.claims:
        if not claim.is_settled:
            left, count = left | claim.present, count + claim.count
    for claim in segment.claims:
        left &= ~claim.gpus if claim.is_settled else -1
    left &= ~segment.labelled
    used = list(members(left & segment.in_use))
    return [*used, *members(left & ~segment.in_use)][: max(count, len(used))]

"""Checks that the records and the samples are on one clock, since a wrong time zone would charge the wrong people."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Ints, run_starts
from gpuwhy.fleet.slurm.allocations import Allocations, NodeJobs
from gpuwhy.fleet.slurm.placing import LINGER_S, GpuSamples, unlabelled
from gpuwhy.model.result import Note
from gpuwhy.model.words import duration, percent
from gpuwhy.readers.zone import zone_name

_REACH_S = th.ZONE_RANGE_S[1]
_SHIFTS_S = np.arange(-_REACH_S, _REACH_S + 1, th.ZONE_STEP_S)
_STEP_S = 300  # between the moments that are looked at; it divides every shift
_MUCH_OUTSIDE = 0.05  # of the work: health checks and the ends of jobs are less
_LEAST_JOBS = 4  # fewer could fit other work by chance
_LEAST_MISFIT, _BETTER_BY = 0.01, 10

Counts = Counter[tuple[str, str]]


def misfits(gpus: Sequence[GpuSamples], jobs: NodeJobs, labelled_ids: Collection[str]) -> Counts:
    """How often more GPUs worked than Slurm had given out, as it is and with the jobs moved by each time zone."""
    first_s, last_s = min(gpu.time_s[0] for gpu in gpus), max(gpu.time_s[-1] for gpu in gpus)
    rows = unlabelled(jobs, labelled_ids)
    steps, counts = np.unique(np.concatenate([_working_steps(gpu) for gpu in gpus]), return_counts=True)
    every_step = np.arange((first_s - _REACH_S) // _STEP_S, (last_s + _REACH_S) // _STEP_S + 1, dtype=np.int64)
    # A step counts as held if the job has any part of it.
    held = np.zeros(len(every_step), np.int64)
    for name, sign, after_s in (("start_s", 1, _STEP_S), ("until_s", -1, -LINGER_S)):
        ordered = rows.sort(name)
        so_far = np.concatenate([[0], ordered["count"].to_numpy().cumsum()])
        held += sign * so_far[np.searchsorted(ordered[name].to_numpy(), every_step * _STEP_S + after_s)]
    excess = np.maximum(counts - held[steps - every_step[0] - _SHIFTS_S[:, None] // _STEP_S], 0)
    is_near = (steps * _STEP_S > jobs.known_s[0] - _REACH_S) & (steps * _STEP_S < jobs.known_s[1] + _REACH_S)
    found: Counts = Counter({("misfit", str(s)): int(n) for s, n in zip(_SHIFTS_S, excess @ is_near, strict=True)})
    found["work", "near"], found["work", "all"] = int(counts @ is_near), int(counts.sum())
    found["work", "outside"] = int(excess[len(_SHIFTS_S) // 2].sum())
    found["work", "jobs"] = int(((rows["start_s"] < last_s + _REACH_S) & (rows["until_s"] > first_s - _REACH_S)).sum())
    return found


def _working_steps(gpu: GpuSamples) -> Ints:
    steps = (gpu.time_s / _STEP_S).astype(np.int64)
    firsts = run_starts(steps)
    return steps[firsts[gpu.is_active[firsts]]]


def on_one_clock(allocations: Allocations, counts: Counts) -> Allocations:
    shift_s = _better_shift_s(counts) if _has_local_time(allocations, counts) else 0
    return allocations.moved(shift_s) if shift_s else allocations


def _has_local_time(allocations: Allocations, counts: Counts) -> bool:
    return allocations.records.local_time or counts["hosts", "local_time"] > 0


def _better_shift_s(counts: Counts) -> int:
    """By how much the jobs must be moved, if one time zone fits far better than theirs. Otherwise 0."""
    misfit = {int(shift_s): counts["misfit", str(shift_s)] for shift_s in _SHIFTS_S}
    least = min(misfit.values())
    is_off = misfit[0] > max(_LEAST_MISFIT * counts["work", "near"], _BETTER_BY * least)
    best = [shift_s for shift_s, count in misfit.items() if count == least]
    best = [shift_s for shift_s in best if shift_s % 3600 == 0] or best
    return best[0] if is_off and len(best) == 1 and counts["work", "jobs"] >= _LEAST_JOBS else 0


def clock_notes(allocations: Allocations, counts: Counts) -> Iterator[Note]:
    advice = "If the cluster is in another, set TZ, as in TZ=Europe/Berlin."
    if shift_s := allocations.shift_s:
        moved = f"{duration(abs(shift_s))} {'later' if shift_s > 0 else 'earlier'}"
        message = f"The jobs were moved {moved}, since only so do they fit the samples."
        yield Note("assumed_zone", f"{message} This machine's time zone is {zone_name()}. {advice}")
    elif allocations.records.local_time != (counts["hosts", "local_time"] > 0):
        yield Note("assumed_zone", f"Local times were taken in this machine's zone, {zone_name()}. {advice}")
    if (
        allocations.counts_gpus
        and (outside := counts["work", "outside"] / max(counts["work", "all"], 1)) >= _MUCH_OUTSIDE
    ):
        message = f"{percent(outside)} of the GPUs' work lies outside Slurm's jobs, so owners may be wrong or missing."
        yield Note("outside_jobs", f"{message} Check the time zone, and that sacct has --allusers and the whole time.")

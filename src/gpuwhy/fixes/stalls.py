"""The host's time that is not spent launching the model's kernels."""

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats
from gpuwhy.fixes.job import PART, Job, remembered
from gpuwhy.model.intervals import Intervals
from gpuwhy.model.trace import matching

IN_PROCESS_LOADER = r"^enumerate\(DataLoader\)#_SingleProcess"
_MOST_KERNELS_A_READING = 8  # such as a norm of a gradient, and the copy that brings it to the host
_MOST_READING_SHARE = 0.2  # of the kernels' time; more is the job's own work
_SETUP_LAUNCHES = 200  # PyTorch's own longest pauses, before the backward pass and in the optimizer, last about so many


@remembered
def other_work_ns(job: Job) -> Floats:
    """For each stretch, the time of a pause in which the host did something else."""
    own_ns = job.program.host.own_ns
    follows = np.r_[True, np.diff(job.work["part"].rle_id().to_numpy()) > 0]
    is_pytorchs = job.stretches_of(job.where(PART != "forward") | (follows & job.where(PART == "optimizer").any()))
    least_ns = np.where(is_pytorchs, max(th.LONG_GAP_NS, _SETUP_LAUNCHES * job.usual_launch_ns), th.LONG_GAP_NS)
    pauses_ns = own_ns - np.minimum(job.usual_launch_ns, th.LONG_GAP_NS / 10)
    return np.asarray(np.maximum(np.where(own_ns > least_ns * job.stretch_runs, pauses_ns, 0.0), in_loader_ns(job)))


@remembered
def in_loader_ns(job: Job) -> Floats:
    """For each stretch, the time in a DataLoader that has no workers."""
    loading = job.host_events.filter(matching(job.host_events, IN_PROCESS_LOADER))
    host = job.program.host
    return host.own_within(Intervals.covering(loading)) if len(loading) else 0 * host.own_ns


@remembered
def readings(job: Job) -> tuple[Bools, Bools]:
    """The rows and stretches that only bring values to the host, as logging and saving do."""
    host, launched_in = job.program.host, job.program.launched_in
    runs = np.r_[0, np.cumsum(host.waits)[:-1]]  # each ends in a wait
    downloads = job.where(pl.col("direction") == "device_to_host")
    counts, copies = (np.bincount(runs[launched_in], rows, runs[-1] + 1) for rows in (job.where(), downloads))
    is_reading = (copies > 0) & (counts <= _MOST_KERNELS_A_READING)
    rows = is_reading[runs[launched_in]] & job.where()
    kernels_ns = job.duration_ns * job.where(pl.col("role") == "compute")
    if kernels_ns[rows].sum() > _MOST_READING_SHARE * kernels_ns.sum():
        return downloads, job.stretches_of(downloads)
    return rows | downloads, is_reading[runs]

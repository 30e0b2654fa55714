"""Why a starved GPU gets no work, as far as the host's readings can tell."""

from typing import NamedTuple

import numpy as np
import polars as pl

from gpuwhy.model.words import counted, figure

SATURATED_PCT = 80.0  # of one core: the rest goes to launching, locks and the moments that the GPU keeps up
ALL_CORES_SHARE = 0.9
WANTS_CPU_PCT = 20.0  # of one core; below it the job is asleep, not squeezed
ONE_CORE_AT_MOST_PCT = 125.0  # threads that take turns at the GIL add up to little more than one core
BLOCKED_PROCESSES = 0.3  # on average; a job that reads from the page cache is almost never caught waiting
IOWAIT_PCT = 30.0  # of one core, since a share of a large machine would hide one stalled reader
READING_BYTES_S = 2e5  # more than logs and imports, less than random reads of small files
MORE_WORKERS = "Raise the DataLoader's num_workers, and set persistent_workers=True."
STREAMING_BYTES_S = 1e7
READING_HARD_BYTES_S = 5e7  # where a hard disk or a cloud volume begins to run out
FAST_DISK_BYTES_S = 1e9  # only NVMe drives and parallel file systems deliver this
LEAST_COVERED_S = 1.0

Means = dict[str, float]


class HostCause(NamedTuple):
    """`code` is cpu_cores, loader_workers, storage, python_thread or unclear. `summary` is a sentence."""

    code: str
    summary: str
    advice: str
    evidence: dict[str, float]


def starvation_cause(host: pl.DataFrame, spans_s: list[tuple[float, float]]) -> HostCause | None:
    """What the host was short of during these spans, or None if it was not recorded then."""
    means = _means_within(host, spans_s)
    if not means:
        return None
    for judge in (_out_of_cores, _too_few_workers, _storage, _one_thread, _reading_hard, _crowded):
        if cause := judge(means):
            return cause
    return _unclear(means)


def _means_within(host: pl.DataFrame, spans_s: list[tuple[float, float]]) -> Means:
    """Each reading covers the interval that ends at it, and weighs by how much of that lies in the spans."""
    if host.is_empty():
        return {}
    ends_s = host["time_s"].to_numpy()
    usual_s = float(np.median(np.diff(ends_s))) if len(ends_s) > 1 else LEAST_COVERED_S
    starts_s = np.concatenate(([ends_s[0] - usual_s], ends_s[:-1]))
    weights_s = np.zeros(len(ends_s))
    for start_s, end_s in spans_s:
        rows = slice(np.searchsorted(ends_s, start_s), np.searchsorted(starts_s, end_s))
        weights_s[rows] += np.clip(np.minimum(ends_s[rows], end_s) - np.maximum(starts_s[rows], start_s), 0, None)
    means = {}
    for name in host.drop("time_s").columns:
        values = host[name].cast(pl.Float64).to_numpy()
        known = np.isfinite(values)
        if weights_s[known].sum() >= LEAST_COVERED_S:
            means[name] = float(np.average(values[known], weights=weights_s[known]))
    return means


def _out_of_cores(means: Means) -> HostCause | None:
    cores, job_pct = means.get("cores", 0), means.get("job_cpu_pct", 0)
    if cores and job_pct >= 100 * cores * ALL_CORES_SHARE:
        return HostCause(
            "cpu_cores",
            f"The cause looks like too few CPU cores: the job kept all it may use ({figure(cores)}) busy.",
            "Give the job more cores (--cpus-per-task, or the container's CPU limit), or move decoding and "
            "augmentation to the GPU. More loader workers alone will not help.",
            _only(means, "cores", "job_cpu_pct"),
        )
    return None


def _is_crowded(means: Means) -> bool:
    return means.get("cores_busy_pct", 0) >= 100 * ALL_CORES_SHARE


def _crowded(means: Means) -> HostCause | None:
    """Busy cores hold back only a job that wants them."""
    if not _is_crowded(means) or means.get("job_cpu_pct", WANTS_CPU_PCT) < WANTS_CPU_PCT:
        return None
    own = f", and the job got {means['job_cpu_pct'] / 100:.1f} of them" if "job_cpu_pct" in means else ""
    return HostCause(
        "cpu_cores",
        f"The cause may be a crowded host: its cores were {means['cores_busy_pct']:.0f}% busy{own}."
        + _may_be_reading(means),
        "See what runs on this machine, and give the job cores of its own.",
        _only(means, "cores", "cores_busy_pct", "job_cpu_pct", "job_read_bytes_s"),
    )


def _too_few_workers(means: Means) -> HostCause | None:
    workers = means.get("workers", 0)
    if (
        _is_crowded(means)
        or not round(workers)
        or (each_pct := means.get("workers_cpu_pct", 0) / workers) < SATURATED_PCT
    ):
        return None
    return HostCause(
        "loader_workers",
        f"The cause looks like too few loader workers: {counted(round(workers), 'worker')} ran at "
        f"{each_pct:.0f}% of a core{' each' if round(workers) > 1 else ''}, with cores to spare.",
        MORE_WORKERS,
        _only(means, "workers", "workers_cpu_pct", "job_cpu_pct", "cores"),
    )


def _storage(means: Means) -> HostCause | None:
    blocked, iowait = means.get("job_blocked", 0) >= BLOCKED_PROCESSES, means.get("iowait_pct", 0) >= IOWAIT_PCT
    disk_bytes_s, net_bytes_s = means.get("job_read_bytes_s", 0), means.get("net_read_bytes_s", 0)
    # I/O wait and network reads are the whole machine's, so each needs a witness from the job itself.
    if disk_bytes_s >= READING_BYTES_S and (blocked or (iowait and means.get("main_thread_pct", 0) < SATURATED_PCT)):
        detail = f" while it read {_rate(disk_bytes_s)}"
    elif blocked and net_bytes_s >= READING_BYTES_S:
        detail = f" while the machine received {_rate(net_bytes_s)}, as from a network file system"
    elif blocked and iowait:
        detail = " but read little, so it may be writing or opening many small files"
    else:
        return None
    return HostCause(
        "storage",
        f"The cause looks like storage: the job waited for I/O{detail}.",
        _storage_advice(means),
        _only(means, "job_blocked", "iowait_pct", "job_read_bytes_s", "net_read_bytes_s", "job_cpu_pct"),
    )


def _storage_advice(means: Means) -> str:
    if means.get("job_read_bytes_s", 0) >= FAST_DISK_BYTES_S:
        return "The disk is fast already: store the data in a smaller form, or read ahead in worker processes."
    return "Copy the data to a local SSD, pack small files into shards, or read further ahead with more workers."


def _may_be_reading(means: Means) -> str:
    """Small random reads move few bytes, and their waits can be too short to catch."""
    bytes_s = means.get("job_read_bytes_s", 0)
    return (
        f" It also read {_rate(bytes_s)} from disk, so small reads may hold it up."
        if bytes_s >= READING_BYTES_S
        else ""
    )


def _reading_hard(means: Means) -> HostCause | None:
    """A busy core counts no I/O wait, and a look once a second can miss short waits."""
    if (bytes_s := means.get("job_read_bytes_s", 0)) < READING_HARD_BYTES_S:
        return None
    return HostCause(
        "storage",
        f"The cause may be storage: the job read {_rate(bytes_s)} from disk, and none of its threads was saturated.",
        _storage_advice(means),
        _only(means, "job_read_bytes_s", "job_blocked", "iowait_pct", "job_cpu_pct"),
    )


def _one_thread(means: Means) -> HostCause | None:
    thread_pct, process_pct = means.get("main_thread_pct", 0), means.get("main_process_pct", 0)
    if thread_pct >= SATURATED_PCT:
        detail = f"it ran at {min(thread_pct, 100):.0f}% of a core"
    elif 100 * ALL_CORES_SHARE <= process_pct <= ONE_CORE_AT_MOST_PCT:
        detail = f"the job's threads shared {process_pct:.0f}% of a core, as they do under the GIL"
    else:
        return None
    reads_itself = not round(means.get("workers", 0)) and means.get("job_read_bytes_s", 0) >= READING_BYTES_S
    return HostCause(
        "python_thread",
        f"The cause looks like one Python thread: {detail}.",
        "It also reads the data: move that to worker processes (num_workers above 0). "
        * reads_itself
        + "Give that thread less to do in each step: fewer launches (larger batches, torch.compile, CUDA graphs), no "
        ".item() or .cpu(), and no preprocessing. A profiler trace or py-spy shows where its time goes.",
        _only(means, "main_thread_pct", "main_process_pct", "job_cpu_pct", "workers", "cores"),
    )


def _unclear(means: Means) -> HostCause:
    evidence = _only(means, "job_cpu_pct", "main_thread_pct", "cores_busy_pct", "iowait_pct", "net_read_bytes_s")
    if "job_cpu_pct" not in means:
        return HostCause(
            "unclear",
            "The host's readings cannot tell why: cores were free, and the process that fed the GPU was not recorded.",
            "Record that process: start it under `gpuwhy run`, or give its id to `gpuwhy record --pid`.",
            evidence,
        )
    net_bytes_s = means.get("net_read_bytes_s", 0)
    streaming = f" The machine received {_rate(net_bytes_s)}, so the job may be waiting for the network."
    return HostCause(
        "unclear",
        "The host's readings cannot tell why: no thread or loader worker was saturated, or seen waiting for a disk."
        + _may_be_reading(means)
        + (streaming if net_bytes_s >= STREAMING_BYTES_S else ""),
        "Look for waits that use no CPU: remote data, too few requests, a lock or a sleep. "
        "`py-spy record --idle` shows where the job waits.",
        evidence,
    )


def _only(means: Means, *names: str) -> dict[str, float]:
    return {name: means[name] for name in names if name in means}


def _rate(bytes_s: float) -> str:
    return f"{figure(bytes_s / 1e6)} MB/s"

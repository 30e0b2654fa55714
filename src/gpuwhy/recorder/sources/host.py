"""The host's readings: the job's CPU and I/O, and the machine's."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from gpuwhy.recorder.sources.job_processes import Job

WORKER_AT_WORK_PCT = 2.0  # resource trackers and idle compile pools stay below it
TORCH_WORKER_NAME = "pt_data_worker"
CGROUP_ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class _Usage:
    """What one process has used since it began."""

    cpu_s: float
    threads_s: dict[int, float]
    read_bytes: int
    blocked: bool
    worker: bool


_NOTHING_YET = _Usage(0.0, {}, 0, blocked=False, worker=False)


class HostSource:
    """Each call to `read` gives rates since the one before."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._quota_cores = cgroup_quota_cores(Path("/proc/self/cgroup"), CGROUP_ROOT)
        self._read_s, self._read_unix_s = time.monotonic(), time.time()
        self._cores_s = psutil.cpu_times(percpu=True)
        self._bytes = _machine_bytes()
        self._usage: dict[psutil.Process, _Usage] = {}
        self._read_job(1.0)

    def read(self) -> dict[str, float]:
        now_s = time.monotonic()
        span_s, self._read_s = now_s - self._read_s, now_s
        return self._read_machine(span_s) | self._read_job(span_s)

    def _read_machine(self, span_s: float) -> dict[str, float]:
        before, self._cores_s = self._cores_s, psutil.cpu_times(percpu=True)
        bytes_before, self._bytes = self._bytes, _machine_bytes()
        readings = {
            name: max(0, total - bytes_before[name]) // span_s
            for name, total in self._bytes.items()
            if name in bytes_before
        }
        allowed = self._allowed_cores()
        readings["cores"] = min(len(allowed), self._quota_cores or len(allowed))
        # With a core offline, or a container's view of /proc, positions in the list are not core numbers.
        if len(before) == len(self._cores_s) > max(allowed):
            pairs = list(zip(before, self._cores_s, strict=True))
            waited_s = [getattr(now, "iowait", 0) - getattr(then, "iowait", 0) for then, now in pairs]
            busy_s = [now.user + now.nice + now.system - then.user - then.nice - then.system for then, now in pairs]
            readings["iowait_pct"] = max(0, 100 * sum(waited_s) / span_s)
            readings["cores_busy_pct"] = min(100, 100 * sum(busy_s[core] for core in allowed) / len(allowed) / span_s)
        return readings

    def _allowed_cores(self) -> set[int]:
        """Ranks are often pinned to a few cores each, so the job has their union."""
        cores: set[int] = set()
        for process in self._usage or [psutil.Process()]:
            with suppress(psutil.Error):
                cores.update(process.cpu_affinity())
        return cores or set(range(len(self._cores_s)))

    def _read_job(self, span_s: float) -> dict[str, float]:
        before, self._usage = self._usage, {}
        members = {process.pid: process for process in self._job.processes()}
        pairs = []
        for process in members.values():
            with suppress(psutil.Error):
                now = self._usage[process] = self._usage_of(process, before.get(process), members)
                if process in before or _began_after(process, self._read_unix_s):
                    pairs.append((before.get(process, _NOTHING_YET), now))
        self._read_unix_s = time.time()
        return _job_rates(pairs, span_s) if pairs else {}

    def _usage_of(self, process: psutil.Process, before: _Usage | None, members: dict[int, psutil.Process]) -> _Usage:
        with process.oneshot():
            times = process.cpu_times()
            cpu_s = times.user + times.system
            worker = self._is_worker(process, members.get(process.ppid()))
            if worker:
                threads_s = {}
            elif before and before.cpu_s == cpu_s:
                threads_s = before.threads_s  # a file for each thread is the costly part
            else:
                threads_s = {thread.id: thread.user_time + thread.system_time for thread in process.threads()}
            read_bytes = 0
            with suppress(psutil.AccessDenied, AttributeError):  # not every kernel counts I/O
                read_bytes = process.io_counters().read_bytes
            return _Usage(cpu_s, threads_s, read_bytes, process.status() == psutil.STATUS_DISK_SLEEP, worker)

    def _is_worker(self, process: psutil.Process, parent: psutil.Process | None) -> bool:
        """A child of a process on the GPU; or, where those are unknown, a fork of its parent."""
        if process.name() == TORCH_WORKER_NAME:
            return True
        if parent is None or process.pid in self._job.gpu_pids:
            return False
        if self._job.gpu_pids:
            return parent.pid in self._job.gpu_pids
        return process.cmdline() == parent.cmdline()


def _began_after(process: psutil.Process, unix_s: float) -> bool:
    """Only then is all that it has used part of this interval. Start times count from a boot time in whole seconds."""
    return process.create_time() >= unix_s - 1


def _job_rates(pairs: list[tuple[_Usage, _Usage]], span_s: float) -> dict[str, float]:
    mains_pct, threads_pct, workers_pct = [0.0], [0.0], []
    total_pct = 0.0
    for then, now in pairs:
        cpu_pct = 100 * (now.cpu_s - then.cpu_s) / span_s
        total_pct += cpu_pct
        if not now.worker:
            mains_pct.append(cpu_pct)
            used_s = [total_s - then.threads_s.get(thread, 0) for thread, total_s in now.threads_s.items()]
            threads_pct.append(min(cpu_pct, 100 * max(used_s, default=0) / span_s))
        elif cpu_pct >= WORKER_AT_WORK_PCT or now.blocked:
            workers_pct.append(cpu_pct)
    return {
        "job_cpu_pct": total_pct,
        "main_process_pct": max(mains_pct),
        "main_thread_pct": max(threads_pct),
        "workers": len(workers_pct),
        "workers_cpu_pct": sum(workers_pct),
        "job_blocked": sum(now.blocked for _, now in pairs),
        "job_read_bytes_s": sum(max(0, now.read_bytes - then.read_bytes) for then, now in pairs) // span_s,
    }


def _machine_bytes() -> dict[str, int]:
    totals = {}
    with suppress(OSError, NotImplementedError):
        if disks := psutil.disk_io_counters():
            totals["disk_read_bytes_s"] = disks.read_bytes
    with suppress(OSError):
        cards = psutil.net_io_counters(pernic=True)
        totals["net_read_bytes_s"] = sum(card.bytes_recv for name, card in cards.items() if name != "lo")
    return totals


def cgroup_quota_cores(membership: Path, root: Path) -> float | None:
    """The tightest CPU quota on this process's cgroup and those above it, in cores."""
    quotas = []
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            own = Path(group.lstrip("/"))
            for folder in (root / controllers / part for part in (own, *own.parents)):
                names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
                with suppress(OSError, ValueError):  # absent, or "max"
                    quota_us, period_us = map(int, " ".join((folder / name).read_text() for name in names).split())
                    quotas.append(quota_us / period_us)
    return min((quota for quota in quotas if quota > 0), default=None)

"""The words and cells that a fleet's text and HTML have in common."""

from collections.abc import Callable

from gpuwhy.fleet.report.jobs import ADVICE
from gpuwhy.fleet.report.words import moment, unit_of
from gpuwhy.fleet.result import Change, FleetDiagnosis, Job, SlowGpu, StalledJob, Usage
from gpuwhy.model.words import counted, duration, figure, listed, money, percent

# In the order shown: each use's name, and what it means.
USES = {
    "working": ("working", "kernels ran"),
    "power_wall": ("power wall", "normal at the default power limit"),
    "transfer": ("transfer", "moving data"),
    "underfilled": ("underfilled", "SMs left empty"),
    "idle": ("idle", "allocated, nothing ran"),
    "starved": ("starved", "gaps between kernels"),
    "waiting": ("waiting", "a kernel busy-waited"),
    "throttled": ("throttled", "low clock (upper bound)"),
    "model_loaded": ("model loaded", "little or no traffic"),
    "unknown": ("unknown", "no activity reading"),
    "unallocated": ("unallocated", "no owner, no work"),
}
TREND_HEADERS = ("before", "now", "change", "share before", "share now")


def shares_of(usage: Usage) -> dict[str, float]:
    """Each use that there was, as a share of all the hours."""
    return {use: hours / usage.gpu_hours for use in USES if (hours := usage.hours_of(use))}


def amount(value: float | None) -> str:
    """A figure for a column, in which a trace of something should not pass for a loss."""
    if value is None:
        return "-"
    return figure(value) if value >= 0.01 or not value else "<0.01"


def time_amounts(fleet: FleetDiagnosis) -> Callable[[float | None], str]:
    """`amount` for GPU-hours, in the fleet's unit."""
    per_hour = unit_of(fleet).per_hour
    return lambda gpu_hours: amount(gpu_hours and gpu_hours * per_hour)


def priced(value: float | None, currency: str | None) -> str:
    if value is None:
        return ""
    is_sign = currency is not None and not currency[-1].isalpha()
    return f"{currency}{money(value)}" if is_sign else f"{money(value)} {currency or ''}".rstrip()


def owner_beside(job: Job | StalledJob) -> str | None:
    """A pod's name has its namespace already."""
    return None if job.owner == job.labels.get("namespace") else job.owner


def verdict_of(job: Job) -> str:
    """With the advice, where that is the job's own and not the same for all with its cause."""
    is_own = job.advice != ADVICE.get(job.cause) and job.cause != "oversized"
    return f"{job.verdict} {job.advice}" if is_own else job.verdict


def change_cells(fleet: FleetDiagnosis, change: Change) -> list[str]:
    """Under TREND_HEADERS."""
    time, now, before = time_amounts(fleet), change.wasted_gpu_hours, change.previous_wasted_gpu_hours
    step = (
        "-" if now is None or before is None else "+" * (now > before) + "-" * (now < before) + time(abs(now - before))
    )
    shares = (
        percent(wasted / held) if held and wasted is not None else "-"
        for wasted, held in ((before, change.previous_allocated_gpu_hours), (now, change.allocated_gpu_hours))
    )
    return [time(before), time(now), step, *shares]


def stalled_verdict(jobs: tuple[StalledJob, ...]) -> str:
    if not jobs:
        return "No job is idle or hung now."
    gpus = counted(sum(job.gpu_count for job in jobs), "GPU")
    return f"{counted(len(jobs), 'job')} {'is' if len(jobs) == 1 else 'are'} idle or hung now, on {gpus}."


def stall(job: StalledJob) -> str:
    owner, where = owner_beside(job), f" of {listed(job.hosts, 3)}" if job.hosts else ""
    since = f"for {duration(job.stalled_s)}, since {moment(job.since_unix_s)} UTC"
    return f"{job.name}{f' ({owner})' if owner else ''}: {job.state} {since}, on {counted(job.gpu_count, 'GPU')}{where}"


def extent(fleet: FleetDiagnosis) -> str:
    size = f"{counted(fleet.gpu_count, 'GPU')} on {counted(fleet.host_count, 'host')}"
    if fleet.start_unix_s is None or fleet.end_unix_s is None:
        return size
    return f"{size}, {moment(fleet.start_unix_s)} to {moment(fleet.end_unix_s)} UTC"


def gpu_called(gpu: SlowGpu) -> str:
    return f"{gpu.host} GPU {gpu.id or gpu.uuid or 0}"

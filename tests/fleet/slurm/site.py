"""A made-up Slurm cluster whose totals can be worked out by hand: a log for each node, and sacct's output."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

START_S, STEP_S = 1_772_409_600, 120  # Monday, 2 March 2026
MODEL = "NVIDIA A100-SXM4-80GB"
HEADER = "JobID|JobIDRaw|User|Account|Partition|State|Start|End|Elapsed|Timelimit|NodeList|AllocTRES|JobName"
_COLUMNS = (
    "timestamp, index, name, utilization.gpu [%], utilization.memory [%], memory.used [MiB], memory.total [MiB], "
    "power.draw [W]"
)
FREE, BUSY, HUNG = (0, 0, 0, 60), (96, 50, 60_000, 330), (100, 0, 60_000, 95)


# What a job's GPU reads, from its rank and the hours since the job's start.
def busy(rank, hours):
    return BUSY


def idle(rank, hours):
    return FREE


def notebook(rank, hours):
    return (100, 40, 30_720, 250) if round(hours * 3600 / STEP_S) % 40 == 20 else (0, 0, 30_720, 70)


def first_gpu_only(rank, hours):
    return FREE if rank else BUSY


def small(rank, hours):
    return 10, 4, 5000, 90


def then(reading, after_hours):
    return lambda rank, hours: BUSY if hours < after_hours else reading


@dataclass(frozen=True)
class Job:
    id: str
    user: str
    gpus: dict  # by node, their indexes
    start_h: float
    end_h: float | None
    reads: object = busy
    account: str = "lab"
    partition: str = "batch"
    name: str = "train"
    state: str = "COMPLETED"
    raw_id: str | None = None


@dataclass
class Site:
    jobs: list
    hours: float
    nodes: dict = field(default_factory=lambda: {"gpu01": 4, "gpu02": 4})
    models: dict = field(default_factory=dict)

    def write(self, folder, *, offset_h=0, labelled=False):
        """The inputs. Both have local time, which is `offset_h` ahead of UTC."""
        (folder / "logs").mkdir(parents=True)
        for node in self.nodes:
            lines = [_COLUMNS + ", hpc_job" * labelled]
            for hours, gpu, job, (util, memory_util, memory, power) in self.readings(node):
                stamp = _local(hours + offset_h).strftime("%Y/%m/%d %H:%M:%S.000")
                model, size = self.models.get(node, (MODEL, 81_920))
                line = f"{stamp}, {gpu}, {model}, {util} %, {memory_util} %, {memory} MiB, {size} MiB, {power}.00 W"
                lines.append(line + f", {(job.raw_id or job.id) if job else ''}" * labelled)
            (folder / "logs" / f"{node}.csv").write_text("\n".join(lines) + "\n")
        (folder / "sacct.txt").write_text(self.sacct(offset_h))
        return [folder / "logs", folder / "sacct.txt"]

    def readings(self, node):
        for step in range(round(self.hours * 3600 / STEP_S)):
            hours = (step + 0.5) * STEP_S / 3600
            held = {
                gpu: (job, job.reads(rank, hours - job.start_h))
                for job in self.jobs
                if job.start_h <= hours < (job.end_h or self.hours)
                for rank, gpu in enumerate(job.gpus.get(node, ()))
            }
            for gpu in range(self.nodes[node]):
                yield hours, gpu, *held.get(gpu, (None, FREE))

    def sacct(self, offset_h=0):
        lines = [HEADER]
        for job in self.jobs:
            start, end = (
                "Unknown" if hours is None else _local(hours + offset_h).strftime("%Y-%m-%dT%H:%M:%S")
                for hours in (job.start_h, job.end_h)
            )
            minutes, seconds = divmod(round(3600 * ((job.end_h or self.hours) - job.start_h)), 60)
            elapsed = f"{minutes // 1440}-{minutes // 60 % 24:02}:{minutes % 60:02}:{seconds:02}"
            count, state = sum(map(len, job.gpus.values())), job.state if job.end_h else "RUNNING"
            whose = f"{job.id}|{job.raw_id or job.id}|{job.user}|{job.account}|{job.partition}"
            where = f"{','.join(job.gpus)}|cpu=8,gres/gpu:a100={count},gres/gpu={count},node={len(job.gpus)}"
            lines.append(f"{whose}|{state}|{start}|{end}|{elapsed}|2-00:00:00|{where}|{job.name}")
        return "\n".join(lines) + "\n"


def moment(hours):
    return _local(hours).strftime("%Y-%m-%dT%H:%M:%SZ")


def _local(hours):
    return datetime.fromtimestamp(START_S, UTC) + timedelta(seconds=round(3600 * hours))


ALL = (0, 1, 2, 3)
# Two days. In the second, ana wastes 30 GPU-hours, ben 48, cy 23 and dee 6.
TWO_DAYS = Site(
    [
        Job("100", "ana", {"gpu01": ALL}, 1, 21, account="vision"),
        Job("101", "ben", {"gpu02": (1, 2)}, 2, 12, idle),
        Job("110", "ana", {"gpu01": ALL}, 25, 35, first_gpu_only, account="vision"),
        Job("111", "ben", {"gpu01": ALL, "gpu02": ALL}, 36, 44, then(HUNG, 2), state="TIMEOUT"),
        Job("112", "cy", {"gpu03": (2,)}, 24, None, notebook, name="jupyter"),
        Job("113_4", "dee", {"gpu02": (0,)}, 25, 32, small, raw_id="117"),
        Job("118", "eve", {"gpu04": (0,)}, 24, None, notebook, partition="serve"),
    ],
    hours=48,
    nodes={"gpu01": 4, "gpu02": 4, "gpu03": 4, "gpu04": 1},
)

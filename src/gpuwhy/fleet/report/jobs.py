"""Ranks the jobs, and says of each what it lost and why."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, cast

import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Bottleneck, Confidence
from gpuwhy.analysis.vocabulary import BOTTLENECKS
from gpuwhy.fleet.accounting.charges import JOB_KEYS, WHOLE_US
from gpuwhy.fleet.accounting.tally import Tally
from gpuwhy.fleet.accounting.uses import LITTLE_TRAFFIC_PCT, WASTE
from gpuwhy.fleet.report.smaller_gpus import with_smaller_gpu
from gpuwhy.fleet.report.usage import HOUR_US, WASTED_US, Meter, Row
from gpuwhy.fleet.report.words import moment
from gpuwhy.fleet.result import Job
from gpuwhy.fleet.slurm.allocations import RECORD_LABELS, Allocations
from gpuwhy.model.result import Named
from gpuwhy.model.words import counted, listed, memory_size, percent

JOBS_OF_OWNER = 3
_AT_ONCE = 0.9  # of a job's GPUs times its length; with less it moved from some GPUs to others

ADVICE = {
    "idle": "Release the GPU when nothing runs: cull idle notebooks, and do CPU stages in a job with no GPU.",
    "starved": "Feed it faster (more loader workers, prefetching, data on local disk), or give it a smaller GPU.",
    "waiting": "Look for a hung or slow rank, and set a collective timeout so that a hang ends the job.",
    "throttled": "This is the machine's fault, not the job's: see the GPUs that run slow.",
    "model_loaded": "If it serves requests, share its GPU or scale it to zero when quiet. If it never does, stop it.",
}
_LOST = {
    "idle": "Ran nothing for {share} of its time",
    "starved": "Starved: gaps between kernels took {share} of its time",
    "waiting": "Busy-waited for {share} of its time, as in a hang or a stalled collective",
    "throttled": "Lost up to {share} of its time to a low clock",
}


class JobTable:
    """`rows` has each job's sums, what Slurm knows of it, and what it could do without."""

    def __init__(self, tally: Tally, meter: Meter, allocations: Allocations | None) -> None:
        self._meter, self._verdicts, gpus = meter, tally.tables["verdicts"], tally.tables["gpus"]
        self._host_of = dict(gpus.select("gpu_key", "host").iter_rows())
        rows = _with_records(tally.tables["jobs"].with_columns(whole_us=WHOLE_US), allocations)
        self.rows = with_smaller_gpu(_with_unused_gpus(rows), gpus, tally.counted("mig"))
        is_wasteful = (WASTED_US > 0) & (pl.col("model_loaded_us") * th.LOSS_WORTH_TELLING <= WASTED_US)
        self._wasteful = self.rows.filter(is_wasteful).sort(-WASTED_US, *JOB_KEYS, "owner")

    def wasteful(self, most: int) -> tuple[Job, ...]:
        return self._jobs(self._wasteful.head(most))

    def wasteful_by_owner(self) -> dict[str | None, list[Job]]:
        is_listed = pl.int_range(pl.len()).over("owner") < JOBS_OF_OWNER
        found = defaultdict(list)
        for job in self._jobs(self._wasteful.filter(_has_owner()).filter(is_listed)):
            found[job.owner].append(job)
        return found

    def resting(self, most: int) -> tuple[Job, ...]:
        """Those that most keep a model loaded with little traffic."""
        resting = pl.col("model_loaded_us")
        rows = self.rows.filter(resting >= th.MOSTLY * WHOLE_US).sort(-resting, *JOB_KEYS, "owner")
        return self._jobs(rows.head(most), "model_loaded")

    def oversized(self, most: int) -> tuple[Job, ...]:
        rows = self.rows.drop_nulls("fits").sort(-pl.col("freed_us"), *JOB_KEYS, "owner")
        return self._jobs(rows.head(most), "oversized")

    def hosts_of(self, row: Row) -> tuple[str, ...]:
        return tuple(sorted({host for key in row["gpus"] if (host := self._host_of[key])}))

    def _jobs(self, rows: pl.DataFrame, cause: str | None = None) -> tuple[Job, ...]:
        verdicts = self._verdicts.join(rows, on=JOB_KEYS, how="semi", nulls_equal=True)
        readings = verdicts.rows_by_key(JOB_KEYS, named=True)
        return tuple(
            self._job(row, readings[tuple(row[key] for key in JOB_KEYS)], cause) for row in rows.iter_rows(named=True)
        )

    def _job(self, row: Row, readings: Sequence[Row], cause: str | None) -> Job:
        (bottleneck, confidence), hosts = _overall(readings), self.hosts_of(row)
        cause = cause or max(WASTE, key=lambda use: row[f"{use}_us"])
        return Job(
            **identity(row),
            cause=cause,
            bottleneck=bottleneck,
            confidence=confidence,
            verdict=_verdict(row, cause, bottleneck, confidence) + _when_and_where(row, cause, hosts),
            advice=_advice(row, cause),
            start_unix_s=row["first_s"],
            end_unix_s=row["last_s"],
            hosts=hosts,
            used_gpu_count=row["used_count"],
            peak_memory_mib=row["peak_memory_mib"],
            fits=row["fits"],
            freed_gpu_hours=row["fits"] and row["freed_us"] / HOUR_US,
            **self._meter.usage(row),
        )


def identity(row: Row) -> dict[str, Any]:
    label, value, namespace = (row[key] for key in JOB_KEYS)
    of_slurm = {"job": value, **{name: row[name] for name in RECORD_LABELS}} if row["asked_count"] is not None else {}
    name = value if label in ("pod", "job_name", "job") else f"job {value}"
    return {
        "name": f"{namespace}/{value}" if namespace else name,
        "labels": Named({**({"namespace": namespace} if namespace else {}), label: value, **of_slurm}),
        "owner": None if row["owner"] == value and not namespace else row["owner"],
    }


def _has_owner() -> pl.Expr:
    return (pl.col("owner") != pl.col("job_value")) | pl.col("job_namespace").is_not_null()


def _with_records(rows: pl.DataFrame, allocations: Allocations | None) -> pl.DataFrame:
    """Each job's last attempt."""
    if allocations is None:
        texts = dict.fromkeys(RECORD_LABELS, pl.lit(None, pl.String))
        return rows.with_columns(**texts, asked_count=pl.lit(None, pl.Int64), until_s=pl.lit(None, pl.Float64))
    asked_count = pl.col("gpus") * ~pl.col("is_divided")
    records = allocations.rows.unique(["job", "user"], keep="last").select(
        *RECORD_LABELS, "until_s", asked_count=asked_count, job_value="job", owner=pl.coalesce("user", "account", "job")
    )
    return rows.join(records, on=["job_value", "owner"], how="left")


def _with_unused_gpus(rows: pl.DataFrame) -> pl.DataFrame:
    """`used_count` is set where a job worked on some of its GPUs and never on the others."""
    count, used, whole_us = pl.col("gpus").list.len(), pl.col("used_gpus").list.len(), pl.col("whole_us")
    is_at_once = (whole_us >= _AT_ONCE * count * 1e6 * (pl.col("last_s") - pl.col("first_s"))).fill_null(True)
    unused_us = whole_us * (count - used) / count
    is_so = (used > 0) & (used < count) & is_at_once & (pl.col("idle_us") >= th.MOSTLY * unused_us)
    is_all_seen = pl.col("asked_count").fill_null(0) <= count
    return rows.with_columns(used_count=pl.when(is_so & is_all_seen).then(used), unused_us=unused_us)


def _leaves_gpus_unused(row: Row, cause: str) -> bool:
    return cause == "idle" and row["used_count"] is not None and row["unused_us"] >= th.MOSTLY * row["idle_us"]


def _advice(row: Row, cause: str) -> str:
    if _leaves_gpus_unused(row, cause):
        used, count = row["used_count"], len(row["gpus"])
        return f"Ask for {counted(used, 'GPU')}, not {count}, or start a process for each GPU, as torchrun does."
    if cause == "oversized":
        return f"Ask for {row['fits']}."
    if cause == "starved" and row["fits"]:
        return f"Feed it faster (more loader workers, prefetching, data on local disk), or ask for {row['fits']}."
    return ADVICE[cause]


def _when_and_where(row: Row, cause: str, hosts: Sequence[str]) -> str:
    if cause != "waiting" or row["last_spin_s"] is None:
        return ""
    where = f" on {listed(hosts, 4)}" if hosts else ""
    if (row["last_work_s"] or 0) < row["last_spin_s"]:
        return f" It did no work{where} after {moment(row['last_work_s'] or row['first_s'])} UTC."
    return f" It last busy-waited{where} at {moment(row['last_spin_s'])} UTC."


def _overall(readings: Sequence[Row]) -> tuple[Bottleneck, Confidence]:
    """As for one GPU: the bottleneck of most of the time with work, and the confidence of most of that."""
    readings = sorted(readings, key=lambda row: (-row["whole_us"], row["bottleneck"], row["confidence"]))
    with_work = [row for row in readings if row["bottleneck"] not in ("idle", "unknown")]
    held_us: Counter[str] = Counter()
    for row in with_work or [row for row in readings if row["bottleneck"] == "idle"] or readings:
        held_us[row["bottleneck"]] += row["whole_us"]
    bottleneck, most_us = held_us.most_common(1)[0]
    confidence = next(row["confidence"] for row in readings if row["bottleneck"] == bottleneck)
    if confidence == "high" and most_us < th.DOMINANT_SHARE * held_us.total():
        confidence = "medium"
    return cast(Bottleneck, bottleneck), confidence


def _verdict(row: Row, cause: str, bottleneck: Bottleneck, confidence: Confidence) -> str:
    if cause == "oversized":
        needs = f"{memory_size(row['peak_memory_mib'])} of memory and {percent(row['peak_load_pct'] / 100)} activity"
        return f"With at most {needs}, it would fit {row['fits']}."
    if _leaves_gpus_unused(row, cause):
        return f"Used {row['used_count']} of its {len(row['gpus'])} GPUs."
    share = row[f"{cause}_us"] / row["whole_us"]
    if cause == "model_loaded":
        if bottleneck == "idle":
            return "Holds memory, and no work was seen: a server without requests, or a forgotten process."
        return f"Holds memory and is {percent(row['active_us'] / row['read_us'])} active, as a quiet server is."
    is_parked = cause == "idle" and 100 * row["active_us"] < LITTLE_TRAFFIC_PCT * row["read_us"]
    if is_parked and (row["peak_memory_mib"] or 0) >= th.MEMORY_HELD_MIB:
        activity = percent(row["active_us"] / row["read_us"])
        return f"Held up to {memory_size(row['peak_memory_mib'])} of memory, and was {activity} active."
    if bottleneck == "idle":
        return "Held the GPU and ran nothing."
    reading = BOTTLENECKS[bottleneck] + (" (low confidence)" if confidence == "low" else "")
    if share < th.LOSS_WORTH_TELLING and bottleneck != cause:
        return f"Mostly {reading}, and loses little for its size."
    lost = _LOST[cause].format(share=percent(share))
    return f"{lost}." if bottleneck == cause else f"{lost}; otherwise {reading}."

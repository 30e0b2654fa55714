"""The jobs that are idle or hung now. A script may cancel what is listed, so a job in any doubt is not."""

import polars as pl

from gpuwhy.fleet.report.jobs import JobTable, identity
from gpuwhy.fleet.result import StalledJob
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.words import duration
from gpuwhy.readers.prometheus.window import utc_text

FRESH_S = 600.0  # a GPU with no sample this recent may have gone back to work
_SAME_POLL_S = 1.0


def stalled_jobs(jobs: JobTable, gpus: pl.DataFrame, least_s: float, now_s: float) -> tuple[StalledJob, ...]:
    _check_is_fresh(gpus.select(pl.max("last_s")).item(), now_s)
    if len(jobs.rows.filter(pl.col("state") == "RUNNING", pl.col("until_s") <= now_s)):
        raise GpuwhyError("What is stalled now cannot be told: sacct's output is old. Save it again, or use --sacct.")
    seen_s = pl.col("gpus").list.eval(pl.element().replace_strict(gpus["gpu_key"], gpus["last_s"])).list.min()
    rows = jobs.rows.with_columns(seen_s=seen_s, since_s=pl.max_horizontal("first_s", "last_work_s", "last_doubt_s"))
    rows = rows.with_columns(stalled_s=pl.col("last_s") - pl.col("since_s")).filter(
        pl.col("stalled_s") >= least_s,
        pl.col("seen_s") >= now_s - FRESH_S,
        pl.col("last_s") >= pl.col("seen_s") - _SAME_POLL_S,  # it has its GPUs in their latest samples
        (pl.col("until_s") > now_s).fill_null(True),
        pl.col("state").ne_missing("SUSPENDED"),  # Slurm stopped it, and it keeps its GPUs
        pl.col("asked_count").fill_null(0) <= pl.col("gpus").list.len(),
    )
    rows = rows.sort(-pl.col("stalled_s") * pl.col("gpus").list.len(), "job_value", "job_namespace")
    return tuple(
        StalledJob(
            **identity(row),
            id=row["job_value"],
            state="hung" if (row["last_spin_s"] or 0) >= row["last_s"] - FRESH_S else "idle",
            since_unix_s=row["since_s"],
            stalled_s=row["stalled_s"],
            gpu_count=len(row["gpus"]),
            hosts=jobs.hosts_of(row),
        )
        for row in rows.iter_rows(named=True)
    )


def _check_is_fresh(last_s: float | None, now_s: float) -> None:
    if last_s is None:
        raise GpuwhyError("--stalled-for needs samples with dates. Log `timestamp` too.")
    if abs(age_s := now_s - last_s) > FRESH_S:
        when = f"{duration(abs(age_s))} {'ago' if age_s > 0 else 'ahead'}"
        raise GpuwhyError(
            f"What is stalled now cannot be told: the last sample is from {when}. Check the logger and the time zone, "
            f"or ask about that moment with --until {utc_text(last_s)}."
        )

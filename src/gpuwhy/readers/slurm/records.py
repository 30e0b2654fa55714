"""The table that both of sacct's formats become."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from gpuwhy.model.result import Note

FIELDS = "JobID,JobIDRaw,User,Account,Partition,State,Start,End,Elapsed,Timelimit,NodeList,AllocTRES,JobName"
COMMAND = f"SLURM_TIME_FORMAT=%s sacct --allusers --allocations --duplicates --parsable2 -S now-14days -o {FIELDS}"
COLUMNS: dict[str, Any] = {
    "job": pl.String,  # as people know it: 12, 12_3 for an array's task, 12+1 for a part of a heterogeneous job
    "raw_id": pl.String,  # its SLURM_JOB_ID
    **dict.fromkeys(("user", "account", "partition", "job_name", "state"), pl.String),
    "nodes": pl.String,  # with ranges
    "resources": pl.String,  # as in AllocTRES
    **dict.fromkeys(("start_s", "end_s", "elapsed_s", "limit_s"), pl.Float64),  # no end while it runs
}
_GRACE_S = 300.0  # samples this much newer than the records were saved along with them


@dataclass(frozen=True)
class Records:
    """A row for each attempt of a job that started, in order of start.

    `gpus` is the count on all nodes. `is_divided` says that they are slices or shares of a GPU. `until_s` is the end,
    or for a running job the moment up to which it is known to run.
    """

    rows: pl.DataFrame
    local_time: bool = False  # the times had no zone
    notes: tuple[Note, ...] = ()


def joined(parts: Sequence[Records]) -> Records:
    """From tables of COLUMNS. A job that is in several, as in a file for each day, counts once, as it was last."""
    rows = pl.concat([part.rows.select(*COLUMNS) for part in parts]).drop_nulls(["job", "start_s", "nodes"])
    rows = rows.filter(pl.col("start_s") > 0, ~pl.col("nodes").is_in(["", "None assigned", "(null)"]))
    rows = rows.sort("end_s", "elapsed_s").unique(["job", "start_s", "nodes"], keep="last")
    resources = pl.col("resources")
    # A typed GPU is listed twice where the cluster tracks both: gres/gpu:a100=2,gres/gpu=2.
    typed = resources.str.extract_all(r"gres/gpu:[^=,]+=\d{1,6}\b").list.eval(
        pl.element().str.extract(r"(\d+)$").cast(pl.Int64)
    )
    saved_s = pl.max_horizontal((pl.col("start_s") + pl.col("elapsed_s")).max(), pl.max("start_s"), pl.max("end_s"))
    running_until_s = pl.when(pl.col("elapsed_s").is_null()).then(float("inf")).otherwise(saved_s + _GRACE_S)
    rows = rows.with_columns(
        pl.col("user", "account", "partition", "job_name", "state").replace("", None),
        gpus=pl.coalesce(resources.str.extract(r"gres/gpu=(\d{1,6})\b").cast(pl.Int64), typed.list.sum(), 0),
        is_divided=resources.str.contains(r"gres/(gpu:[^=,]*\dg\.\d+gb|shard|mps)").fill_null(False),
        until_s=pl.coalesce("end_s", running_until_s),
    )
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    rows = rows.drop("resources", "elapsed_s").sort("start_s", "job", "nodes")
    return Records(rows, any(part.local_time for part in parts), notes)

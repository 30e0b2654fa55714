"""Charges a host's stretches to their owners, in whole microseconds and millijoules so that sums are exact."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
import polars as pl

from gpuwhy.fleet.accounting.gpu_time import JOULES, PEAKS, SECONDS, Stretches
from gpuwhy.fleet.accounting.holders import is_batch_job, matching, serves_requests, with_holders
from gpuwhy.fleet.accounting.uses import USES
from gpuwhy.fleet.query import LABEL, Query
from gpuwhy.model.telemetry import Gpu, Telemetry

_RENAMED = {name: name[:-1] + "us" for name in SECONDS} | {name: name[:-1] + "mj" for name in JOULES}
AMOUNTS = (*_RENAMED.values(), "shared_us")
WHOLE_US = pl.sum_horizontal(f"{use}_us" for use in USES)
_DATED = ("hour", "first_s", "last_s", "last_work_s", "last_spin_s", "last_doubt_s")
JOB_KEYS = ("job_label", "job_value", "job_namespace")


def gpu_key(gpu: Gpu, position: int) -> int:
    """The same for one GPU in every part, even under two host names."""
    name = gpu.uuid or f"{gpu.host}\0{gpu.id or position}"
    return int.from_bytes(blake2b(name.encode(errors="replace"), digest_size=8).digest())


def charges_of(telemetry: Telemetry, found: Sequence[tuple[int, Stretches]], query: Query) -> pl.DataFrame:
    """A row for each stretch and owner. Owners of one GPU at once pay equal shares: the readings say no more."""
    rows = _with_owners(telemetry.gpus, found).with_columns(pl.col(PEAKS).fill_nan(None))
    if telemetry.start_unix_s is None:
        rows = rows.with_columns(pl.when(False).then(name).alias(name) for name in _DATED)
    rows = _with_rest_judged(with_holders(rows, query), query)
    # A job with two containers on the GPU is still one workload.
    workload = pl.concat_str("owner", "job_value", separator="\0", ignore_nulls=True)
    rows = rows.with_columns(workload=workload).with_columns(workloads=pl.col("workload").n_unique().over("stretch"))
    share = 1 / (pl.col("workloads") * pl.len().over("stretch", "workload"))
    rows = rows.with_columns(share=share).with_columns(
        (pl.col(name) * pl.col("share") * (1e6 if name in SECONDS else 1e3)).round().cast(pl.Int64).alias(renamed)
        for name, renamed in _RENAMED.items()
    )
    rows = rows.with_columns(whole_us=WHOLE_US, shared_us=WHOLE_US * (pl.col("workloads") > 1))
    return matching(rows, query.filters).filter(pl.col("whole_us") > 0)


def _with_rest_judged(rows: pl.DataFrame, query: Query) -> pl.DataFrame:
    """A model that waits in memory is idle in a batch job, and anywhere else once the admin has said what serves."""
    serves = serves_requests(rows, query.serving)
    is_idle = ~serves & (is_batch_job() | (pl.col("is_held") & ~pl.col("is_unassigned") & bool(query.serving)))
    may_rest = (serves | (~is_idle & (pl.col("model_loaded_s") > 0))) & pl.col("last_spin_s").is_null()
    return rows.with_columns(
        *(pl.col(f"idle_{unit}") + pl.col(f"model_loaded_{unit}") * is_idle for unit in "sj"),
        pl.col("model_loaded_s", "model_loaded_j") * ~is_idle,
        last_doubt_s=pl.when(may_rest).then("last_s").otherwise("last_doubt_s"),
    )


def _with_owners(gpus: Sequence[Gpu], found: Sequence[tuple[int, Stretches]]) -> pl.DataFrame:
    counts = [len(stretches.columns["hour"]) for _, stretches in found]
    firsts = np.cumsum([0, *counts]).tolist()
    columns = {name: np.concatenate([one.columns[name] for _, one in found]) for name in found[0][1].columns}
    described = pl.DataFrame(
        [
            (gpu_key(gpu, at), gpu.host, gpu.name, gpu.id or str(at), gpu.uuid, one.mig_profile)
            for at, one in found
            for gpu in [gpus[at]]
        ],
        {"gpu_key": pl.UInt64} | {LABEL + name: pl.String for name in ("host", "model", "gpu", "uuid", "mig_profile")},
        orient="row",
    )
    rows = pl.DataFrame({"stretch": np.arange(firsts[-1]), **columns})
    owners = [
        one.owners.with_columns(one.owners["stretch"] + first) for (_, one), first in zip(found, firsts, strict=False)
    ]
    return rows.hstack(described[np.repeat(np.arange(len(found)), counts)]).join(
        pl.concat(owners, how="diagonal"), on="stretch", how="left"
    )

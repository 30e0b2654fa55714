"""Charges a host's stretches to their owners, in whole microseconds and millijoules so that sums are exact."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
import polars as pl

from gpuwhy.fleet.accounting.gpu_time import JOULES, SECONDS, Stretches
from gpuwhy.fleet.accounting.uses import USES
from gpuwhy.fleet.query import LABEL, OWNER_LABELS, Query
from gpuwhy.model.telemetry import Gpu
from gpuwhy.readers.prometheus.matchers import plain_name

_RENAMED = {name: name[:-1] + "us" for name in SECONDS} | {name: name[:-1] + "mj" for name in JOULES}
AMOUNTS = (*_RENAMED.values(), "shared_us")
WHOLE_US = pl.sum_horizontal(f"{use}_us" for use in USES)
JOB_KEYS = ("job_label", "job_value", "job_namespace")


def gpu_key(gpu: Gpu, position: int) -> int:
    """The same for one GPU in every part, even under two host names."""
    name = gpu.uuid or f"{gpu.host}\0{gpu.id or position}"
    return int.from_bytes(blake2b(name.encode(errors="replace"), digest_size=8).digest())


def charges_of(gpus: Sequence[Gpu], found: Sequence[tuple[int, Stretches]], query: Query) -> pl.DataFrame:
    """A row for each stretch and owner. Owners of one GPU at once pay equal shares: the readings say no more."""
    rows = _with_owners(gpus, found)
    wanted = [*query.owning_labels, *query.named_labels]
    absent = [LABEL + name for name in dict.fromkeys(wanted) if LABEL + name not in rows.columns]
    rows = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    job_label, job_value = _first_of(query.job_labels)
    owner_label, owner = _first_of((*OWNER_LABELS, *query.job_labels))
    namespace = pl.when(job_label == "pod").then(LABEL + "namespace")
    rows = rows.with_columns(
        job_label=job_label, job_value=job_value, job_namespace=namespace, owner_label=owner_label, owner=owner
    )
    # A job with two containers on the GPU is still one workload.
    workload = pl.concat_str("owner", "job_value", separator="\0", ignore_nulls=True)
    rows = rows.with_columns(workload=workload).with_columns(workloads=pl.col("workload").n_unique().over("stretch"))
    share = 1 / (pl.col("workloads") * pl.len().over("stretch", "workload"))
    rows = rows.with_columns(share=share).with_columns(
        (pl.col(name) * pl.col("share") * (1e6 if name in SECONDS else 1e3)).round().cast(pl.Int64).alias(renamed)
        for name, renamed in _RENAMED.items()
    )
    rows = rows.with_columns(whole_us=WHOLE_US, shared_us=WHOLE_US * (pl.col("workloads") > 1))
    for matcher in query.filters:
        values = rows[LABEL + plain_name(matcher.name)].fill_null("")
        rows = rows.filter(values.is_in([value for value in values.unique() if matcher.accepts(value)]))
    return rows.filter(pl.col("whole_us") > 0)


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


def _first_of(labels: Sequence[str]) -> tuple[pl.Expr, pl.Expr]:
    """The name and the value of the first of these labels that a row has."""
    name = pl.coalesce(pl.when(pl.col(LABEL + label).is_not_null()).then(pl.lit(label)) for label in labels)
    return name, pl.coalesce(LABEL + label for label in labels)

"""GPUs whose readings add up the work of several processes, pods or jobs."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis
from gpuwhy.analysis.gpu_groups import Group
from gpuwhy.analysis.rule import Rule, RuleInput
from gpuwhy.model.telemetry import OWNER_KEYS
from gpuwhy.model.words import counted, figure, listed

ACTIVE_FROM_PCT = 1.0
DISTURBING_FROM_PCT = 3.0  # over the whole log; a desktop's compositor stays below it
HOLDING_FROM_MIB = 1024.0  # more than a display server, or the bare context that each rank leaves on GPU 0
TOGETHER_FROM_SHARE = 0.1  # of the polls with any process; below it one job is only handing over to the next
TOGETHER_FROM_POLLS = 3  # an exporter's old series outlives its pod by a poll or two
MOST_LISTED = 20

_WORKLOAD_LABELS = ("pod", "hpc_job")  # a pod's containers are one workload
_NOT_APART = "Give each workload a GPU or a MIG instance of its own, if its speed or its readings matter."


def find(run: RuleInput) -> Iterator[Finding]:
    processes, owners = run.telemetry.processes, run.telemetry.owners
    if len(processes) and processes["in_job"].is_not_null().any():
        yield from _beside_the_job(run, processes)
    elif len(processes):
        # The table does not say which MIG instance a process is in.
        whole_gpus = ~pl.col("gpu").is_in(run.telemetry.instances["gpu"].unique().implode())
        yield from _at_once(run, processes.filter(whole_gpus))
    if len(owners):
        yield from _several_owners(run, owners)


def _beside_the_job(run: RuleInput, processes: pl.DataFrame) -> Iterator[Finding]:
    others = _by_process(processes).filter(~pl.col("in_job"))
    # Without the driver's per-process figure, one that holds memory may well be running.
    holds = pl.col("mem_used_mib") >= HOLDING_FROM_MIB
    disturbs = (pl.col("log_util_pct") >= DISTURBING_FROM_PCT).fill_null(holds).fill_null(True)
    others = others.with_columns(disturbs=disturbs).filter(pl.col("disturbs") | holds)
    has_job = pl.col("gpu").is_in(processes.filter("in_job")["gpu"].unique().implode())
    if len(rows := others.filter(has_job)):
        if rows["disturbs"].any():
            summary = f"The job shared its GPU with {_described(rows)}. The readings and the verdict include that work."
        else:
            summary = f"Beside the job, {_described(rows)} held memory but did next to no work."
        advice = "Pick a free GPU with CUDA_VISIBLE_DEVICES, or stop the other work, and record again."
        yield _group(run, rows).finding(
            "shared_gpu", "warning" if rows["disturbs"].any() else "info", summary, advice, **_evidence(rows)
        )
    if len(rows := others.filter(~has_job)):
        group, summary = _group(run, rows), f"No process of the job was seen here, only {_described(rows)}."
        if processes["in_job"].any():
            advice = "List the job's GPUs in CUDA_VISIBLE_DEVICES to leave the others out."
            yield group.finding("shared_gpu", "info", summary, advice, **_evidence(rows))
        else:
            summary += " The verdict is about that work."
            advice = "If the command hands its work to a container or a server, this may be it: run gpuwhy there."
            yield group.finding("shared_gpu", "warning", summary, advice, **_evidence(rows))


def _at_once(run: RuleInput, processes: pl.DataFrame) -> Iterator[Finding]:
    has_utilization = pl.col("gpu_util_pct").is_not_null().any().over("gpu")
    is_active = pl.when(has_utilization).then(pl.col("gpu_util_pct") >= ACTIVE_FROM_PCT)
    active = processes.filter(is_active.otherwise(pl.col("mem_used_mib") >= HOLDING_FROM_MIB))
    active = active.with_columns(together=pl.col("pid").n_unique().over("gpu", "time_s") > 1)
    share = pl.col("time_s").filter("together").n_unique() / pl.col("time_s").n_unique()
    together = active.filter(pl.col("together") & (share.over("gpu") >= TOGETHER_FROM_SHARE))
    if len(rows := _by_process(processes).join(together, on=("gpu", "pid"), how="semi", maintain_order="left")):
        verb = "ran" if rows["gpu_util_pct"].is_not_null().any() else "held memory"
        summary = f"Several processes {verb} on one GPU at once: {_each(rows)}. The readings are of all of them."
        yield _group(run, rows).finding("shared_gpu", "info", summary, _NOT_APART, **_evidence(rows))


def _several_owners(run: RuleInput, owners: pl.DataFrame) -> Iterator[Finding]:
    for label in (label for label in _WORKLOAD_LABELS if label in owners.columns):
        parts = [column for column in ("namespace", label) if column in owners.columns]
        named = owners.filter(pl.col(label) != "").select(
            *OWNER_KEYS, owner=pl.concat_str(parts, separator="/", ignore_nulls=True)
        )
        polls = (
            named.group_by(*OWNER_KEYS).agg(pl.col("owner").unique()).with_columns(at_once=pl.col("owner").list.len())
        )
        shared_polls = (pl.col("at_once") > 1).sum().over("gpu", "instance")
        lasts = (shared_polls >= TOGETHER_FROM_POLLS) | (shared_polls == pl.len().over("gpu", "instance"))
        if len(rows := polls.filter(lasts & (pl.col("at_once") > 1))):
            names, most = sorted(rows["owner"].explode().unique()), int(rows["at_once"].to_numpy().max())
            noun = "pod" if label == "pod" else "job"
            summary = (
                f"Up to {counted(most, noun)} held one GPU at once ({listed(names, most=4)}). "
                f"The readings are the whole GPU's, so each {noun}'s share is unknown."
            )
            yield _group(run, rows).finding(
                "shared_gpu", "info", summary, _NOT_APART, most_at_once=most, owners=names[:MOST_LISTED]
            )
            return


def _by_process(processes: pl.DataFrame) -> pl.DataFrame:
    """One row a GPU and process, the busiest first. `log_util_pct` counts the polls that it was absent from too."""
    polls = pl.col("time_s").n_unique().over("gpu")
    return (
        processes.with_columns(log_util_pct=pl.col("gpu_util_pct") / polls)
        .group_by("gpu", "pid")
        .agg(
            pl.col("name").drop_nulls().last(),
            pl.col("in_job").max(),
            pl.col("gpu_util_pct").mean(),
            pl.col("mem_used_mib").max(),
            pl.when(pl.col("log_util_pct").count() > 0).then(pl.col("log_util_pct").sum()),
        )
        .sort("log_util_pct", "mem_used_mib", "pid", descending=[True, True, False], nulls_last=True)
    )


def _group(run: RuleInput, rows: pl.DataFrame) -> Group:
    return Group(tuple(run.every_gpu[position] for position in sorted(rows["gpu"].unique())))


def _described(rows: pl.DataFrame) -> str:
    count = rows["pid"].n_unique()
    return _each(rows) if count == 1 else f"{count} other processes: {_each(rows)}"


def _each(rows: pl.DataFrame) -> str:
    texts = []
    for row in rows.unique("pid", keep="first", maintain_order=True).iter_rows(named=True):
        facts = [f"pid {row['pid']}"]
        if row["gpu_util_pct"] is not None:
            facts.append(f"{row['gpu_util_pct']:.0f}% of the GPU")
        if row["mem_used_mib"] is not None:
            facts.append(f"{figure(row['mem_used_mib'])} MiB")
        texts.append(f"{row['name'] or 'a process'} ({', '.join(facts)})")
    return listed(texts, most=4)


def _evidence(rows: pl.DataFrame) -> dict[str, Any]:
    listed_rows = rows.head(MOST_LISTED).select("pid", "name", "gpu_util_pct", "mem_used_mib")
    return {"process_count": rows["pid"].n_unique(), "processes": listed_rows.to_dicts()}


def _listed_users(_: GpuDiagnosis, run: RuleInput) -> str | None:
    is_listed = len(run.telemetry.processes) or len(run.telemetry.owners)
    return None if is_listed else "no processes or pods are listed. Record the job with `gpuwhy run`."


RULE = Rule(("shared_gpu",), find, needs=(_listed_users,))

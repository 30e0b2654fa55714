"""What a part hands back. Tallies hold whole numbers, so they merge to the same result in any order and grouping."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.fleet.accounting.charges import AMOUNTS, JOB_KEYS, charges_of, gpu_key
from gpuwhy.fleet.accounting.clock_health import HEALTH_COLUMNS, clock_health_of
from gpuwhy.fleet.accounting.gpu_time import PEAKS, GpuTime, Stretches
from gpuwhy.fleet.accounting.holders import places_like
from gpuwhy.fleet.accounting.host import Host
from gpuwhy.fleet.accounting.uses import USES
from gpuwhy.fleet.query import LABEL, OWNER_LABELS, Query
from gpuwhy.fleet.result import Failure
from gpuwhy.model.telemetry import Gpu, Telemetry

SPAN_ROWS = 300_000  # of one host at a time: 13 days of eight GPUs at 30 s
_UNUSED_RATIO = 0.1  # of the work of its job's busiest GPU
_MERGE_EVERY = 32  # tallies; merging each as it comes would go over the whole total every time


@dataclass
class Tally:
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)  # groups, owners, jobs, verdicts, hours and gpus
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # mostly of hosts, by "field", "note" and so on
    examples: dict[str, tuple[str, str]] = field(default_factory=dict)  # for each note's code, a host and its message
    failures: list[Failure] = field(default_factory=list)

    def counted(self, kind: str) -> dict[str, int]:
        return {name: count for (of_kind, name), count in sorted(self.counts.items()) if of_kind == kind}


def tally_host(spans: Iterable[Telemetry], query: Query) -> Tally:
    """A long history comes in spans of time, in order, so that only one is in memory."""
    last_s: dict[Gpu, float] = {}
    total = merge(_tally_span(Host(telemetry, query, last_s), query) for telemetry in spans)
    # What is counted by host counts once, however many spans had it.
    total.counts = Counter({key: n if key[0] in ("misfit", "work") else min(n, 1) for key, n in total.counts.items()})
    if total.tables:
        total.tables["gpus"] = total.tables["gpus"].with_columns(pl.col("hosts").clip(upper_bound=1))
    return total


def _tally_span(host: Host, query: Query) -> Tally:
    telemetry, start_s = host.telemetry, host.telemetry.start_unix_s
    tally = Tally(counts=host.counts)
    found: list[tuple[int, Stretches]] = []
    health = []
    for at, gpu in enumerate(telemetry.gpus):
        gpu_time = GpuTime(host, at, query.options)
        found += [(at, stretches) for stretches in gpu_time.stretches()]
        first_s, last_s = (None if start_s is None else start_s + gpu_time.board.series.time_s[end] for end in (0, -1))
        described = {"gpu_key": gpu_key(gpu, at), "host": gpu.host, "id": gpu.id, "name": gpu.name, "uuid": gpu.uuid}
        health.append(described | {"first_s": first_s, "last_s": last_s} | clock_health_of(gpu_time))
    charges = charges_of(telemetry, found, query)
    if charges.is_empty():
        return tally
    gpus = pl.DataFrame(health, HEALTH_COLUMNS).join(charges, on="gpu_key", how="semi")
    tally.tables = {name: _summed(name, rows) for name, rows in (_views(charges, query) | {"gpus": gpus}).items()}
    name = telemetry.gpus[0].host or ""
    tally.examples = {note.code: (name, note.message) for note in reversed((*telemetry.notes, *host.notes))}
    tally.counts.update(("note", code) for code in tally.examples)
    tally.counts.update(("field", field) for field in {*telemetry.samples.columns, *telemetry.instances.columns})
    tally.counts.update([("hosts", "all"), ("format", telemetry.format or "")])
    tally.counts.update(("mig", profile) for profile in telemetry.instances["profile"].unique().drop_nulls())
    tally.counts.update({("serving", pattern): len(places_like(charges, pattern)) for pattern in query.serving})
    tally.counts["hosts", "simulated"] += telemetry.simulated
    return tally


def merge(tallies: Iterable[Tally]) -> Tally:
    """Holds only a few tallies at a time beside the total."""
    waiting: list[Tally] = []
    for tally in tallies:
        waiting.append(tally)
        if len(waiting) > _MERGE_EVERY:
            waiting = [_merged(waiting)]
    return _merged(waiting)


def group_keys(query: Query) -> list[str]:
    """Pods of one name in two namespaces are two pods, and GPU 0 of two hosts two GPUs."""
    if not query.by:
        return ["owner_label", "owner", "unowned_host"]
    wider = {"pod": [LABEL + "namespace"], "gpu": [LABEL + "host"], "job": ["job_namespace"]}
    return list(dict.fromkeys(key for name in query.by for key in (*wider.get(name, ()), column_of(name))))


def column_of(label: str) -> str:
    return "job_value" if label == "job" else LABEL + label


def _views(charges: pl.DataFrame, query: Query) -> dict[str, pl.DataFrame]:
    unowned_host = pl.when(pl.col("owner").is_null()).then(LABEL + "host")
    charges = charges.with_columns(unowned_host=unowned_host, gpus="gpu_key")
    jobs = charges.drop_nulls("job_value")
    jobs = jobs.with_columns(
        used_gpus=_key_if_used(jobs), sliced_us=pl.col("whole_us") * pl.col(LABEL + "mig_profile").is_not_null()
    )
    is_owned = pl.col("owner_label").is_in(OWNER_LABELS)
    return {
        "groups": charges.select(*group_keys(query), "is_held", "is_free", "is_unassigned", "gpus", *AMOUNTS),
        "owners": charges.select(pl.when(is_owned).then("owner").alias("owner"), "gpus", *AMOUNTS),
        "jobs": jobs.select(
            *JOB_KEYS, "owner", "gpus", "used_gpus", "first_s", "last_s", *PEAKS, "sliced_us", *AMOUNTS
        ),
        "verdicts": jobs.select(*JOB_KEYS, "bottleneck", "confidence", "whole_us"),
        "hours": charges.drop_nulls("hour").select("hour", *(f"{use}_us" for use in USES)),
    }


def _key_if_used(jobs: pl.DataFrame) -> pl.Series:
    """Creating a context on a GPU is not using it."""
    of_gpu = (*JOB_KEYS, "gpu_key")
    ran_us = (pl.col("whole_us") - pl.col("nothing_ran_us")).sum().over(of_gpu)
    jobs = jobs.select(*of_gpu, ran_us=ran_us, held_us=pl.col("whole_us").sum().over(of_gpu))
    is_used = (pl.col("ran_us") > (1 - th.UNUSED_IDLE_SHARE) * pl.col("held_us")) | (
        pl.col("ran_us") > (_UNUSED_RATIO * pl.col("ran_us").max().over(JOB_KEYS)).clip(1e3)
    )
    return jobs.select(pl.when(is_used).then("gpu_key")).to_series()


def _merged(tallies: Sequence[Tally]) -> Tally:
    total = Tally()
    for tally in tallies:
        total.counts.update(tally.counts)
        total.failures += tally.failures
        for code, example in tally.examples.items():
            total.examples[code] = min(example, total.examples.get(code, example))
    filled = [tally.tables for tally in tallies if tally.tables]
    for name in filled[0] if filled else ():
        total.tables[name] = _summed(name, pl.concat([tables[name] for tables in filled]))
    return total


def _summed(name: str, rows: pl.DataFrame) -> pl.DataFrame:
    """One row for each key. The same step serves a host's charges and the fleet's tallies."""
    if name == "gpus":
        keys = ["gpu_key"]
    else:
        keys = [one for one, kind in rows.schema.items() if kind in (pl.String, pl.Boolean) or one == "hour"]
    return summed_by(rows, keys)


def summed_by(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    def combined(name: str, kind: pl.DataType) -> pl.Expr:
        column = pl.col(name)
        if name in ("gpus", "used_gpus"):
            return (column.explode() if kind == pl.List else column).drop_nulls().unique()
        return column.sum() if kind == pl.Int64 else column.min() if name == "first_s" else column.max()

    return rows.group_by(keys).agg(combined(name, kind) for name, kind in rows.schema.items() if name not in keys)

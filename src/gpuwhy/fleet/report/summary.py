"""From the merged tally to the answer."""

import math
import re
from dataclasses import dataclass, replace

import polars as pl

from gpuwhy.analysis.prices import Prices
from gpuwhy.fleet.accounting.charges import AMOUNTS, WHOLE_US
from gpuwhy.fleet.accounting.gpu_time import HOUR_S
from gpuwhy.fleet.accounting.tally import Tally, column_of, group_keys, summed_by
from gpuwhy.fleet.accounting.uses import USES
from gpuwhy.fleet.query import LABEL, Query
from gpuwhy.fleet.report.findings import findings_on, headline
from gpuwhy.fleet.report.jobs import JobTable
from gpuwhy.fleet.report.notes import notes_on
from gpuwhy.fleet.report.slow_gpus import slow_gpus_of
from gpuwhy.fleet.report.stalled import stalled_jobs
from gpuwhy.fleet.report.usage import HOUR_US, WASTED_US, Meter
from gpuwhy.fleet.result import UNALLOCATED, UNASSIGNED, FleetDiagnosis, Group, Owner, Period
from gpuwhy.fleet.slurm.allocations import Allocations
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Named
from gpuwhy.readers.prometheus.window import Window

MOST_PERIODS = 200
_CURRENCY = r"[^\s\x00-\x1f\x7f-\x9f]{1,12}"
_PERIOD_HOURS = (1, 2, 3, 6, 12, 24, 48, 168)


@dataclass(frozen=True)
class Presentation:
    prices: Prices
    top: int  # jobs and GPUs to list
    currency: str | None = None
    stalled_for_s: float | None = None
    now_s: float = math.inf

    def __post_init__(self) -> None:
        if self.top < 1:
            raise GpuwhyError(f"--top must be 1 or more, not {self.top}.")
        if self.currency is not None and not (self.prices and re.fullmatch(_CURRENCY, self.currency)):
            raise GpuwhyError("--currency takes a short name or sign, such as EUR or $, and goes with a price.")


def summarize(
    tally: Tally, source: str, window: Window, query: Query, shown: Presentation, allocations: Allocations | None
) -> FleetDiagnosis:
    rows, gpus = tally.tables["groups"], tally.tables["gpus"]
    meter = Meter(shown.prices, has_clocks="sm_clock_mhz" in tally.counted("field"))
    totals = summed_by(rows.select("gpus", *AMOUNTS, everything=True), ["everything"]).row(0, named=True)
    by, groups = groups_of(rows, query, meter)
    table = JobTable(tally, meter, allocations)
    if shown.stalled_for_s and table.rows.is_empty() and allocations is None and not rows["is_free"].all():
        raise GpuwhyError("No sample names a job or a pod, so none can be listed. Under Slurm, add --sacct.")
    slow_gpus = slow_gpus_of(gpus)
    start_s, end_s, missing_us = gpus.select(pl.min("first_s"), pl.max("last_s"), pl.sum("missing_us")).row(0)
    fleet = FleetDiagnosis(
        verdict="",
        complete=not tally.failures,
        source=source,
        simulated=tally.counts["hosts", "simulated"] > 0,
        by=by,
        start_unix_s=start_s,
        end_unix_s=end_s,
        host_count=tally.counts["hosts", "all"],
        **meter.usage(totals),
        missing_gpu_hours=missing_us / HOUR_US,
        unassigned_gpu_hours=rows.filter("is_unassigned").select(WHOLE_US.sum()).item() / HOUR_US,
        currency=shown.currency,
        unallocated_cost=meter.cost(totals, ("unallocated",)),
        has_owners=bool(rows["is_held"].any()),
        groups=groups,
        job_count=len(tally.tables["jobs"]),
        jobs=table.wasteful(shown.top),
        model_loaded_jobs=table.resting(shown.top),
        oversized_jobs=table.oversized(shown.top),
        stalled_jobs=stalled_jobs(table, gpus, shown.stalled_for_s, shown.now_s) if shown.stalled_for_s else None,
        trend=None,
        owners=_owners(tally.tables["owners"], table, meter),
        slow_gpu_count=len(slow_gpus),
        slow_gpus=tuple(slow_gpus[: shown.top]),
        timeline=_timeline(tally.tables["hours"]),
        findings=(),
        failures=tuple(sorted(set(tally.failures), key=lambda failure: (failure.source, failure.message))),
        notes=(),
    )
    fleet = replace(fleet, notes=notes_on(fleet, tally, window, allocations))
    return replace(fleet, verdict=headline(fleet), findings=findings_on(fleet, tally, table))


def _owners(rows: pl.DataFrame, table: JobTable, meter: Meter) -> tuple[Owner, ...]:
    jobs = table.wasteful_by_owner()
    return tuple(
        Owner(name=row["owner"], jobs=tuple(jobs.get(row["owner"], ())), **meter.usage(row))
        for row in rows.sort(-WASTED_US, "owner").iter_rows(named=True)
    )


def _timeline(hours: pl.DataFrame) -> tuple[Period, ...]:
    """Periods without samples are left out."""
    if hours.is_empty():
        return ()
    span = hours.select(pl.max("hour") - pl.min("hour") + 1).item()
    step = next((step for step in _PERIOD_HOURS if span <= step * MOST_PERIODS), -(-span // MOST_PERIODS))
    periods = summed_by(hours.with_columns(pl.col("hour") // step * step), ["hour"]).sort("hour")
    return tuple(
        Period(
            float(row["hour"] * HOUR_S),
            float((row["hour"] + step) * HOUR_S),
            Named({use: row[f"{use}_us"] / HOUR_US for use in USES}),
        )
        for row in periods.iter_rows(named=True)
    )


def groups_of(rows: pl.DataFrame, query: Query, meter: Meter) -> tuple[tuple[str, ...], tuple[Group, ...]]:
    """The labels grouped by, and the groups."""
    if query.by:
        by, keys = query.by, group_keys(query)
        columns = [column_of(name) for name in by]
    else:
        by, columns = _default_grouping(rows)
        keys = columns
    rows = rows.with_columns(
        name=pl.concat_str((_shown(name, column) for name, column in zip(by, columns, strict=True)), separator="/")
    )
    is_nameless = pl.all_horizontal(pl.col(columns).is_null())
    rows = rows.with_columns(
        *(pl.when(~is_nameless).then(key).alias(key) for key in keys),
        name=pl.when(is_nameless & pl.col("is_free"))
        .then(pl.lit(UNALLOCATED))
        .when(is_nameless & pl.col("is_unassigned"))
        .then(pl.lit(UNASSIGNED))
        .otherwise("name"),
    )
    rows = _told_apart(summed_by(rows.select("name", *keys, "gpus", *AMOUNTS), ["name", *keys]), by, keys, columns)
    rows = rows.sort(pl.col("name") == UNALLOCATED, pl.col("name") == UNASSIGNED, -WASTED_US, -WHOLE_US, "name", *keys)
    label_names = {"job_namespace": "namespace"} | dict(zip(columns, by, strict=True))
    return by, tuple(
        Group(
            name=row["name"],
            labels=Named({label_names.get(key, key.removeprefix(LABEL)): row[key] for key in keys}),
            **meter.usage(row),
        )
        for row in rows.iter_rows(named=True)
    )


def _default_grouping(rows: pl.DataFrame) -> tuple[tuple[str, ...], list[str]]:
    labels = rows["owner_label"].drop_nulls().unique().to_list()
    if not labels:
        return (("user",), ["owner"]) if rows["is_unassigned"].any() else (("host",), ["unowned_host"])
    return (labels[0] if len(labels) == 1 else "owner",), ["owner"]


def _shown(label: str, column: str) -> pl.Expr:
    nobody = pl.when("is_free").then(pl.lit(UNALLOCATED)).when("is_unassigned").then(pl.lit(UNASSIGNED))
    return pl.col(column).fill_null(nobody.otherwise(pl.lit(f"(no {label})")))


def _told_apart(rows: pl.DataFrame, by: tuple[str, ...], keys: list[str], columns: list[str]) -> pl.DataFrame:
    """A pod gets its namespace in front where another has its name; a GPU always gets its host."""
    if not (wider := [key for key in keys if key not in columns]):
        return rows
    needs_more = pl.lit(True) if "gpu" in by else pl.col("name").is_duplicated()
    in_full = pl.concat_str(*wider, "name", separator="/", ignore_nulls=True)
    return rows.with_columns(name=pl.when(needs_more).then(in_full).otherwise("name"))

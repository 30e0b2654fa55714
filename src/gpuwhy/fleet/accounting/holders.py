"""Names the job and the owner of each stretch, from its labels and Slurm's records, and applies the filters."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import polars as pl

from gpuwhy.fleet.query import BATCH_LABELS, LABEL, OWNER_LABELS, Query
from gpuwhy.fleet.slurm.allocations import RECORD_LABELS, NodeJobs
from gpuwhy.fleet.slurm.placing import NOBODY, POOLED, UNASSIGNED
from gpuwhy.readers.prometheus.matchers import Matcher, plain_name

_PLACES = (LABEL + "partition", LABEL + "namespace")
_SAME_JOB_S = 86_400  # a label further than this from a record, in any time zone, is another job with its number


def with_holders(rows: pl.DataFrame, query: Query) -> pl.DataFrame:
    """`rows` have labels, `is_held`, `placed` and `first_s`, which is null without dates."""
    wanted = dict.fromkeys([*query.owning_labels, *query.named_labels, *RECORD_LABELS])
    rows = rows.with_columns(
        *(pl.lit(None, pl.String).alias(LABEL + name) for name in wanted if LABEL + name not in rows.columns),
        is_held=pl.col("is_held").fill_null(False) | (pl.col("placed") != NOBODY),
        is_unassigned=pl.col("placed") <= UNASSIGNED,
        raw_id=pl.lit(None, pl.String),
    )
    if query.jobs and len(query.jobs.rows):
        rows = _with_records(rows, query.jobs, query)
    job_label, job_value = _first_of(query.job_labels)
    owner_label, owner = _first_of((*OWNER_LABELS, *query.job_labels))
    namespace = pl.when(job_label == "pod").then(LABEL + "namespace")
    return rows.with_columns(
        job_label=job_label, job_value=job_value, job_namespace=namespace, owner_label=owner_label, owner=owner
    )


def matching(rows: pl.DataFrame, filters: Sequence[Matcher]) -> pl.DataFrame:
    for matcher in filters:
        name = plain_name(matcher.name)
        columns = [rows["job_value" if name == "job" else LABEL + name].fill_null("")]
        if name in ("job", "hpc_job"):  # its other names: its own number, its array's, and the label as it came
            family = columns[0].str.extract(r"^(\d+)[_+]\d+$")
            columns += [other.fill_null(columns[0]) for other in (rows["raw_id"], family, rows[LABEL + name])]
        accepted = [one.is_in([value for value in one.unique() if matcher.accepts(value)]) for one in columns]
        combined = pl.all_horizontal if matcher.operator.startswith("!") else pl.any_horizontal
        rows = rows.filter(combined(pl.lit(one) for one in accepted))
    return rows


def serves_requests(rows: pl.DataFrame, patterns: Sequence[str]) -> pl.Expr:
    """Whether a partition or namespace is one of these."""
    serving = [name for pattern in patterns for name in places_like(rows, pattern)]
    return pl.any_horizontal(pl.col(_PLACES).is_in(serving).fill_null(False))


def places_like(rows: pl.DataFrame, pattern: str) -> list[str]:
    return [name for place in _PLACES for name in rows[place].unique().drop_nulls() if fnmatchcase(name, pattern)]


def is_batch_job() -> pl.Expr:
    return pl.col("job_label").is_in(BATCH_LABELS).fill_null(False) | pl.col(LABEL + "partition").is_not_null()


def _with_records(rows: pl.DataFrame, jobs: NodeJobs, query: Query) -> pl.DataFrame:
    ids = rows.select(pl.coalesce(LABEL + name for name in query.id_labels).alias("id"), "first_s")
    placed = pl.col("placed")
    row = rows.select(pl.when(placed >= 0).then(placed).when(placed <= POOLED).then(POOLED - placed)).to_series()
    if ids["id"].count():
        row = row.fill_null(_rows_named(ids, jobs.rows))
    records = jobs.rows.select(pl.col("job", "raw_id", *RECORD_LABELS).gather(row))
    records = records.with_columns(pl.when(rows["placed"] > POOLED).then(pl.col("job", "raw_id", "job_name", "state")))
    columns = {LABEL + name: name for name in RECORD_LABELS} | {LABEL + query.job_labels[0]: "job", "raw_id": "raw_id"}
    return rows.with_columns(records[source].fill_null(rows[name]).alias(name) for name, source in columns.items())


def _rows_named(ids: pl.DataFrame, records: pl.DataFrame) -> pl.Series:
    """The record with each id, as people know it or raw. Of a requeued job's, the nearest in time."""
    records = records.select("job", "raw_id", "start_s", "until_s", row=pl.int_range(pl.len()))
    named = pl.concat(
        [records.rename({name: "id"}).drop(other) for name, other in (("job", "raw_id"), ("raw_id", "job"))]
    )
    apart_s = pl.max_horizontal(pl.col("start_s") - pl.col("first_s"), pl.col("first_s") - pl.col("until_s"), 0)
    ids = ids.with_row_index("at")
    found = ids.join(named, on="id").filter(apart_s <= _SAME_JOB_S).sort(apart_s, -pl.col("row"))
    return ids.join(found.unique("at", keep="first"), on="at", how="left", maintain_order="left")["row"]


def _first_of(labels: Sequence[str]) -> tuple[pl.Expr, pl.Expr]:
    """The name and the value of the first of these labels that a row has."""
    name = pl.coalesce(pl.when(pl.col(LABEL + label).is_not_null()).then(pl.lit(label)) for label in labels)
    return name, pl.coalesce(LABEL + label for label in labels)

"""Names and ranks the groups that `--by` asks for."""

import polars as pl

from gpuwhy.fleet.accounting.charges import AMOUNTS, WHOLE_US
from gpuwhy.fleet.accounting.tally import column_of, group_keys, summed_by
from gpuwhy.fleet.query import LABEL, Query
from gpuwhy.fleet.report.usage import WASTED_US, Meter
from gpuwhy.fleet.result import UNALLOCATED, Group
from gpuwhy.model.result import Named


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
        name=pl.when(is_nameless & pl.col("is_free")).then(pl.lit(UNALLOCATED)).otherwise("name"),
    )
    rows = _told_apart(summed_by(rows.select("name", *keys, "gpus", *AMOUNTS), ["name", *keys]), by, keys, columns)
    rows = rows.sort(pl.col("name") == UNALLOCATED, -WASTED_US, -WHOLE_US, "name", *keys)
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
        return ("host",), ["unowned_host"]
    return (labels[0] if len(labels) == 1 else "owner",), ["owner"]


def _shown(label: str, column: str) -> pl.Expr:
    return pl.col(column).fill_null(pl.when("is_free").then(pl.lit(UNALLOCATED)).otherwise(pl.lit(f"(no {label})")))


def _told_apart(rows: pl.DataFrame, by: tuple[str, ...], keys: list[str], columns: list[str]) -> pl.DataFrame:
    """A pod gets its namespace in front where another has its name; a GPU always gets its host."""
    if not (wider := [key for key in keys if key not in columns]):
        return rows
    needs_more = pl.lit(True) if "gpu" in by else pl.col("name").is_duplicated()
    in_full = pl.concat_str(*wider, "name", separator="/", ignore_nulls=True)
    return rows.with_columns(name=pl.when(needs_more).then(in_full).otherwise("name"))

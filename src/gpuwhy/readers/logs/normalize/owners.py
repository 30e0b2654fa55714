"""Finds the workload among the labels that exporters and Prometheus attach to a GPU."""

import polars as pl

from gpuwhy.model.telemetry import OWNER_KEYS
from gpuwhy.readers.logs.stages import LABEL

_WORKLOAD = ("pod", "namespace", "container")
_EXPORTER = r"(dcgm|gpu|smi)-exporter"


def workload_labels(rows: pl.DataFrame) -> pl.DataFrame:
    """The owners table, from rows with their keys and prefixed labels."""
    rows = rows.rename({name: _label_name(name) for name in rows.columns if name.startswith(LABEL)})
    # The exporter's old-namespace mode, and Prometheus when its own labels clash, move the workload's labels aside.
    moved = {
        label: [
            name
            for name in (f"exported_{label}", "pod_namespace" if label == "namespace" else f"{label}_name")
            if name in rows.columns
        ]
        for label in _WORKLOAD
    }
    own = [label for label in _WORKLOAD if label in rows.columns]
    if own:
        is_exporter = pl.any_horizontal(
            pl.col(label).is_in(_exporter_values(rows, label, moved[label])) for label in own
        )
        rows = rows.with_columns(pl.when(~is_exporter.fill_null(False)).then(label).alias(label) for label in own)
    for label, names in moved.items():
        if names:
            rows = rows.with_columns(pl.coalesce(*names, *([label] * (label in rows.columns))).alias(label)).drop(names)
    labels = [name for name in rows.columns if name not in OWNER_KEYS and rows[name].null_count() < rows.height]
    if not labels:
        return rows.clear()
    rows = rows.select(*(name for name in OWNER_KEYS if name in rows.columns), *labels)
    return rows.filter(pl.any_horizontal(pl.col(name).is_not_null() for name in labels)).unique(maintain_order=True)


def _exporter_values(rows: pl.DataFrame, label: str, moved: list[str]) -> list[str]:
    """The values of a label that are the exporter's own: by their name, or since the workload's stand beside them."""
    values = rows[label].unique().cast(pl.String)
    found = values.filter(values.str.contains(_EXPORTER)).to_list() if label != "namespace" else []
    for name in moved:
        found += rows[label].filter(rows[name].is_not_null()).unique().drop_nulls().to_list()
    return found


def _label_name(column: str) -> str:
    name = column.removeprefix(LABEL).strip("^$*")  # which Polars would take for a pattern
    return f"{name}_label" if name in (*OWNER_KEYS, "") else name

"""Finds the workload among the labels that exporters and Prometheus attach to a GPU."""

import polars as pl

from gpuwhy.model.telemetry import OWNER_KEYS
from gpuwhy.readers.raw import LABEL

_WORKLOAD = ("pod", "namespace", "container")
_EXPORTER_POD = r"(dcgm|gpu|smi)-exporter"
_EXPORTER_CONTAINERS = ["dcgm-exporter", "nvidia-dcgm-exporter"]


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
    if "pod" in rows.columns:
        pod = pl.col("pod").cast(pl.String)
        pods = rows["pod"].unique().cast(pl.String)
        exporters = pods.filter(pods.str.contains(_EXPORTER_POD)).to_list()
        for name in moved["pod"]:
            exporters += rows.filter(pl.col(name).is_not_null()).select(pod.unique().drop_nulls())["pod"].to_list()
        is_exporter = pod.is_in(exporters).fill_null(False)
        if "container" in rows.columns:
            is_exporter |= pl.col("container").is_in(_EXPORTER_CONTAINERS).fill_null(False)
        rows = rows.with_columns(
            pl.when(~is_exporter).then(name).alias(name) for name in _WORKLOAD if name in rows.columns
        )
    for label, names in moved.items():
        if names:
            rows = rows.with_columns(pl.coalesce(*names, *([label] * (label in rows.columns))).alias(label)).drop(names)
    labels = [name for name in rows.columns if name not in OWNER_KEYS and rows[name].null_count() < rows.height]
    if not labels:
        return rows.clear()
    rows = rows.select(*(name for name in OWNER_KEYS if name in rows.columns), *labels)
    return rows.filter(pl.any_horizontal(pl.col(name).is_not_null() for name in labels)).unique(maintain_order=True)


def _label_name(column: str) -> str:
    name = column.removeprefix(LABEL).strip("^$*")  # which Polars would take for a pattern
    return f"{name}_label" if name in (*OWNER_KEYS, "") else name

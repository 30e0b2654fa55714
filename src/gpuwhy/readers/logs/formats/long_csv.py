"""CSV with a row for each reading: a column that names the metric, and one with its value."""

from collections.abc import Sequence

import polars as pl

from gpuwhy.readers.logs.normalize.polls import codes_of, polls_within
from gpuwhy.readers.logs.normalize.row_times import with_seconds
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.csv_header import Header, find_header
from gpuwhy.readers.logs.parse.csv_rows import CellReader
from gpuwhy.readers.logs.parse.labelled_series import METRIC, SeriesSet, labels_in
from gpuwhy.readers.logs.parse.wide_table import WideTable
from gpuwhy.readers.logs.stages import IDENTITY, LABEL, MIG, POLL, TIMES, RawLog
from gpuwhy.readers.logs.values.column_names import Column, column_named, dcgm_tag, key_of, mapped
from gpuwhy.readers.logs.values.legends import labels_of_legend
from gpuwhy.readers.source import Source

NAME = "long CSV"
PRIORITY = 20

_METRIC_NAMES = (
    *("metricname", "metric", "fieldname", "field", "fieldid", "variable", "countername", "counter", "series"),
    *("measurename", "measure", "sensor", "parameter", "tag", "key", "measurement", "name"),
)
_VALUE_NAMES = ("value", "valuea", "metricvalue", "fieldvalue", "measurevalue", "val", "reading")
_OWN_NAMES = {"labels": "labels", "tags": "labels", "unit": "unit", "units": "unit", "instance": "address"}
_AS_LABELS = {"gpu_host": "host", "gpu_index": "gpu", "gpu_bus": "bus_id", "instance": "GPU_I_ID"}
_AS_LABELS |= {"profile": "GPU_I_PROFILE", "address": "instance"}


def locate(log: Source) -> Header | None:
    def is_header(names: Sequence[str]) -> bool:
        has_value = any(name.lower().endswith(("val", "value", "reading", "#a")) for name in names)
        return has_value and {"metric", "value"} <= {column.target for column in _columns(names) if column}

    return find_header(log, is_header)


def read(log: Source, options: ReadOptions) -> RawLog:
    header = locate(log)
    assert header is not None
    key_map = {
        source: target for source, target in options.column_map.items() if "*" not in source and source != "value"
    }
    reader = CellReader(log, header, lambda names: mapped(names, _columns(names), key_map))
    table, frames = WideTable(), []
    for names, columns, cells in reader.blocks():
        named = table.used(names, columns)
        if value := next((name for name, column in named.items() if column.target == "value"), None):
            keys = {name: column for name, column in named.items() if name != value and not column.is_reading}
            frames.append(table.converted(cells, keys).with_columns(value=cells[value]))
    long = table.finish(frames=frames)
    if "metric" not in long.samples.columns:
        return RawLog()
    is_local = "time_s" not in long.samples.columns
    points = long.samples.drop_nulls("metric")
    if "time_text" in points.columns:
        points, is_local = with_seconds(RawLog(points), options)
        points = points.rename({"time_s": "local_s"} if is_local else {}, strict=False)
    raw = _pivoted(points, reader, log, options)
    raw.skipped_lines = reader.skipped_lines + long.samples.height - points.height
    raw.ignored_columns += long.ignored_columns
    return raw


def _pivoted(points: pl.DataFrame, reader: CellReader, log: Source, options: ReadOptions) -> RawLog:
    keys = [name for name in points.columns if name not in (*TIMES, "value")]
    points = points.with_columns(series=codes_of(points, keys))
    described = points.unique("series").sort("series").select(keys).iter_rows(named=True)
    series = SeriesSet([_labels(row, log, options) for row in described], options)
    times = [name for name in TIMES if name in points.columns]
    codes = points["series"].to_numpy()
    if not times and points.height:
        points = points.with_columns(pl.Series(POLL, polls_within(series.devices()[codes], codes)))
    elif points.select(pl.struct("series", *times).is_duplicated().any()).item():
        points = points.with_columns(pl.int_range(pl.len()).over("series", *times).alias(POLL))
    return series.rows(points, reader.spelling)


def _labels(row: dict[str, str | None], log: Source, options: ReadOptions) -> dict[str, str]:
    cells = {name: cell.strip() for name, cell in row.items() if cell}
    metric, unit = cells.pop("metric", ""), cells.pop("unit", None)
    labels = labels_of_legend(dcgm_tag(metric) or metric, log.name, options)
    labels |= labels_in("{" + cells.pop("labels", "").lstrip("{"))
    if unit and METRIC in labels:
        labels[METRIC] += f" [{unit}]"
    return labels | {_AS_LABELS.get(name, name.removeprefix(LABEL)): cell for name, cell in cells.items()}


def _columns(names: Sequence[str]) -> list[Column | None]:
    keys = [key_of(name) for name in names]
    metric = "name" if "__name__" in names else next((key for key in _METRIC_NAMES if key in keys), None)
    own = _OWN_NAMES | {metric: "metric", next((key for key in _VALUE_NAMES if key in keys), None): "value"}
    columns = [Column(own[key]) if key in own else column_named(name) for name, key in zip(names, keys, strict=True)]
    wanted = (*own.values(), *IDENTITY, *MIG, "time", "date", "entity_type")
    return [
        column if column and (column.target in wanted or column.target.startswith(LABEL)) else None
        for column in columns
    ]

"""Turns labelled series, as Prometheus and its exporters have them, into rows with a column for each metric."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note
from gpuwhy.model.words import listed
from gpuwhy.readers.logs.normalize.polls import Floats, Integers, aligned_times, dense, examples_of
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.wide_table import WideTable
from gpuwhy.readers.logs.stages import IDENTITY, LABEL, MIG, POLL, TIMES, RawLog
from gpuwhy.readers.logs.values.column_names import Column, column_named, mapped
from gpuwhy.readers.logs.values.numbers import Spelling
from gpuwhy.readers.source import MOST_COLUMNS, refuse_if_over

Labels = Mapping[str, str]
METRIC = "__name__"
UNNAMED = "value"  # a query that aggregates drops the metric's name

# From Prometheus 3 a label's name may be any text in quotes.
LABEL_PAIR = r'([A-Za-z_][\w.]*|"[^"\\,=]+") ?= ?"((?:[^"\\]|\\.)*)"'
_MOST_LABELS = 200
_ADDRESS = "instance"  # Prometheus's label for the exporter's address
_NOT_OWNERS = (
    *(METRIC, _ADDRESS, "err_code", "err_msg", "endpoint", "unit", "dcgm_fi_driver_version", "driver_version"),
    *("clock_type", "clock_index", "serial_number", "card_vendor", "vbios_version"),
)
_INFO_METRIC = "gpu_info"  # nvidia_gpu_exporter names its GPUs there only


def labels_in(text: str) -> dict[str, str]:
    """The labels of `metric{label="value",...}`."""
    name, _, rest = text.partition("{")
    labels = {
        key.strip('"'): re.sub(r"\\(.)", r"\1", value) if "\\" in value else value
        for key, value in re.findall(LABEL_PAIR, rest)
    }
    return {METRIC: name.strip()} | labels if name.strip() else labels


def is_read(metric: str) -> bool:
    """Whether a metric of this name is one of the catalogue's fields."""
    column = column_named(metric)
    return column is not None and column.is_reading


def rows_of_arrays(series: Iterable[tuple[Labels, Floats, Floats]], options: ReadOptions | None = None) -> RawLog:
    """A raw log from the labels, Unix times and values of each series."""
    listing = list(series)
    points = pl.DataFrame(
        {
            "series": np.repeat(np.arange(len(listing)), [len(times_s) for _, times_s, _ in listing]),
            "time_s": np.concatenate([np.empty(0), *(times_s for _, times_s, _ in listing)]),
            "value": np.concatenate([np.empty(0), *(values for _, _, values in listing)]),
        }
    )
    return SeriesSet([labels for labels, _, _ in listing], options or ReadOptions()).rows(points)


class SeriesSet:
    """What each series is: of which GPU, instance and owner, and of which metric."""

    def __init__(self, series: Sequence[Labels], options: ReadOptions) -> None:
        self._series = series
        metrics = [_metric_of(labels) for labels in series]
        names = list(dict.fromkeys(metrics))
        refuse_if_over(len(names), MOST_COLUMNS, "metrics")
        found = mapped(names, [column_named(name) for name in names], options.column_map)
        self.columns = {name: column for name, column in zip(names, found, strict=True) if column and column.is_reading}
        self.ignored = [name for name in names if name not in self.columns]
        positions = {name: position for position, name in enumerate(self.columns)}
        self.metric = np.array([positions.get(name, -1) for name in metrics], np.int64)
        self._label_targets = _label_targets(series, options)
        described = {
            labels["uuid"]: labels
            for labels, name in zip(series, metrics, strict=True)
            if name.endswith(_INFO_METRIC) and "uuid" in labels
        }
        self._keys = [self._keys_of(labels, described.get(labels.get("uuid", ""))) for labels in series]
        self._stand_ins = _labels_in_place_of_gpus(self._keys, self.metric)
        for keys in self._keys if self._stand_ins else ():
            keys["gpu_index"] = ",".join(f"{name.removeprefix(LABEL)}={keys.get(name, '')}" for name in self._stand_ins)

    def codes(self, targets: Sequence[str] | None = None) -> Integers:
        """For each series a number that is the same where these keys are, or all keys."""
        seen: dict[object, int] = {}
        wanted = (frozenset(keys.items()) if targets is None else tuple(map(keys.get, targets)) for keys in self._keys)
        return np.array([seen.setdefault(keys, len(seen)) for keys in wanted], np.int64)

    def devices(self) -> Integers:
        """For each series the number of its GPU or MIG instance."""
        return self.codes((*IDENTITY, "instance"))

    def rows(self, points: pl.DataFrame, spelling: Spelling | None = None) -> RawLog:
        """`points` has `series` (a position), `value` (text or number), and a time, a poll or both."""
        if not self.columns:
            raise GpuwhyError(self._nothing_known())
        series = points["series"].to_numpy()
        if (self.metric < 0).any():
            points = points.filter(self.metric[series] >= 0)
            series = points["series"].to_numpy()
        if points.is_empty():
            return RawLog()
        group, metric = self.codes()[series], self.metric[series]
        row, count = _row_numbers(points, group)
        if POLL not in points.columns and count * len(self.columns) > 1.5 * points.height:
            points = _with_aligned_times(points, self.codes(IDENTITY)[series], series.astype(np.int64))
            row, count = _row_numbers(points, group)
        examples = examples_of(row, count)
        table = WideTable(spelling, has_certain_units=spelling is None)
        cells = {str(at): _placed(points["value"], row, metric == at, count) for at in range(len(self.columns))}
        readings = table.converted(
            pl.DataFrame(cells), {str(at): column for at, column in enumerate(self.columns.values())}
        )
        when = points.select(name for name in (*TIMES, POLL) if name in points.columns)[examples]
        if POLL not in when.columns:
            when = when.with_columns(pl.lit(0, pl.UInt8).alias(POLL))  # rows with one time are one poll
        raw = table.finish(frames=[readings.hstack(when).hstack(self._key_table()[series[examples]])])
        raw.ignored_columns = self.ignored
        raw.format = "AMD exporter" if any(name.endswith("gpu_gfx_activity") for name in self.columns) else None
        if self._stand_ins:
            names = listed([name.removeprefix(LABEL) for name in self._stand_ins])
            message = f"No series names its GPU, so each {names} was taken as one. Keep the UUID label to settle it."
            raw.notes.append(Note("assumed_gpus", message))
        return raw

    def _keys_of(self, labels: Labels, description: Labels | None) -> dict[str, str]:
        keys: dict[str, str] = {}
        given = {name: (description or {}).get(name, "") for name in ("name", "index")} | dict(labels)
        for name in sorted(
            (name for name in given if given[name] and name in self._label_targets),
            key=lambda name: self._label_targets[name].rank,
        ):
            target = self._label_targets[name].target
            # On Kubernetes the exporter's own host name is that of its pod.
            if target not in keys or (target == "gpu_host" and "exporter" in keys[target]):
                keys[target] = given[name]
        if "gpu_host" not in keys and (address := labels.get(_ADDRESS)):
            keys["gpu_host"] = re.sub(r":\d+$", "", address)
        return keys

    def _key_table(self) -> pl.DataFrame:
        names = dict.fromkeys(name for keys in self._keys for name in keys)
        refuse_if_over(len(names), _MOST_LABELS, "different labels")
        columns = {name: pl.Series([keys.get(name) for keys in self._keys], dtype=pl.Categorical) for name in names}
        return pl.DataFrame(columns or {"gpu_index": pl.Series([None] * len(self._keys), dtype=pl.Categorical)})

    def _nothing_known(self) -> str:
        if not self._series:
            return "it holds no series. Check the metric's name and the time range of the query."
        if self.ignored == [UNNAMED]:
            return f"its series do not name their metric. Say what they hold, as in --map {UNNAMED}=gpu_util_pct."
        return (
            f"none of its metrics ({listed([name[:60] for name in self.ignored], 4)}) is a GPU reading that gpuwhy "
            "knows. Export DCGM_FI_DEV_GPU_UTIL and DCGM_FI_DEV_POWER_USAGE, or name one with --map METRIC=FIELD."
        )


def _metric_of(labels: Labels) -> str:
    """AMD's exporter gives all of a GPU's clocks one name."""
    name = labels.get(METRIC) or UNNAMED
    if not name.endswith("gpu_clock") or "clock_type" not in labels:
        return name
    kind = labels["clock_type"].lower().removeprefix("gpu_clock_type_")
    return {"system": "gfx_clock", "memory": "mem_clock"}.get(kind, f"{name}_of_{kind}")


def _labels_in_place_of_gpus(keys: Sequence[Labels], metric: Integers) -> list[str]:
    """After a query such as `avg by (pod)`, the labels that alone tell one metric's series on a host apart."""
    if any(name in found for found in keys for name in ("gpu_index", "gpu_uuid", "gpu_bus", "instance")):
        return []
    firsts: dict[tuple[int, str | None], Labels] = {}
    differing: set[str] = set()
    for found, position in zip(keys, metric.tolist(), strict=True):
        if position >= 0:
            first = firsts.setdefault((position, found.get("gpu_host")), found)
            differing |= {name for name, _ in first.items() ^ found.items() if name.startswith(LABEL)}
    # A label that only some metrics carry, such as a clock's domain, names no GPU.
    return sorted(name for name in differing if all(name in first for first in firsts.values()))


def _label_targets(series: Sequence[Labels], options: ReadOptions) -> dict[str, Column]:
    names = [
        name
        for name in dict.fromkeys(name for labels in series for name in labels)
        if name.lower() not in _NOT_OWNERS or name in options.column_map
    ]
    found = [column_named(name) for name in names]
    found = [
        column
        if column and (column.target in (*IDENTITY, *MIG) or column.target.startswith(LABEL))
        else Column(LABEL + name)
        for name, column in zip(names, found, strict=True)
    ]
    own_map = {source: target for source, target in options.column_map.items() if "*" not in source}
    found = mapped(names, found, own_map)
    return {name: column for name, column in zip(names, found, strict=True) if column and not column.is_reading}


def _row_numbers(points: pl.DataFrame, group: Integers) -> tuple[Integers, int]:
    """The row of each point: one for each group and poll, in the order in which the polls first appear."""
    row, count = group, 0
    for name in (*TIMES, POLL):
        if name in points.columns:
            distinct = points[name].unique(maintain_order=True)
            if len(distinct) > 1:
                nth = points[name].replace_strict(distinct, pl.int_range(len(distinct), eager=True)).to_numpy()
                row, count = dense(row * len(distinct) + nth)
    return (row, count) if count else dense(group)


def _with_aligned_times(points: pl.DataFrame, gpu: Integers, series: Integers) -> pl.DataFrame:
    name = next((name for name in ("time_s", "local_s") if name in points.columns), None)
    if name is None or points[name].has_nulls():
        return points
    return points.with_columns(pl.Series(name, aligned_times(points[name].to_numpy(), gpu, series)))


def _placed(values: pl.Series, row: Integers, is_wanted: NDArray[np.bool_], count: int) -> pl.Series:
    source = np.full(count, -1)
    wanted = np.flatnonzero(is_wanted)
    source[row[wanted]] = wanted
    placed = values.gather(source if source.min() >= 0 else pl.Series(source).replace(-1, None))
    return placed.fill_nan(None) if placed.dtype.is_float() else placed

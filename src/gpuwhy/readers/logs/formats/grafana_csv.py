"""Grafana's CSV export of a panel: the time, and a column for each series, named by its labels or its legend."""

import re
from collections.abc import Sequence

import polars as pl

from gpuwhy.model.words import listed
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.csv_header import Header, find_header
from gpuwhy.readers.logs.parse.csv_rows import CellReader
from gpuwhy.readers.logs.parse.labelled_series import METRIC, UNNAMED, SeriesSet
from gpuwhy.readers.logs.parse.wide_table import WideTable
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column, column_named, name_columns
from gpuwhy.readers.logs.values.legends import labels_of_legend, metric_in_title
from gpuwhy.readers.source import Source

NAME = "Grafana CSV"
PRIORITY = 15

_TIMES = ("time", "timestamp")
_LEGEND = r"(?i)\{.*=|(^|[ :/|-])gpu[ :#-]?\d+$|GPU-[0-9a-f]{8}-|^\d\d?$|^\S+ (- )?gpu ?\d+ "


def locate(log: Source) -> Header | None:
    def is_header(names: Sequence[str]) -> bool:
        others = [name for name in names if name and name.lower() not in _TIMES]
        if not others or not any(name.lower() in _TIMES for name in names):
            return False
        is_export = "-data-" in log.name and metric_in_title(log.name) is not None
        if is_export and not any(map(column_named, others)):
            return True
        # Beside its series, people add columns of their own.
        own = [name for name in others if not re.search(_LEGEND, name[:2000])]
        has_series = len(own) * 2 < len(others) or any(re.search(r'\{\w+="', name) for name in others)
        return has_series and not any(name_columns(own))

    return find_header(log, is_header)


def read(log: Source, options: ReadOptions) -> RawLog:
    header = locate(log)
    assert header is not None
    reader = CellReader(log, header, _columns)
    table, frames = WideTable(), []
    positions: dict[tuple[str, int], int] = {}
    for names, columns, cells in reader.blocks():
        used = table.used(names, columns)
        times = table.converted(cells, {at: column for at, column in used.items() if column.target == "time"})
        seen: dict[str, int] = {}
        for at, name in ((at, names[int(at)]) for at, column in used.items() if column.target == "value"):
            seen[name] = seen.get(name, -1) + 1
            series = pl.lit(positions.setdefault((name, seen[name]), len(positions)))
            frames.append(times.with_columns(value=cells[at], series=series).drop_nulls("value"))
    if not frames:
        return RawLog()
    labels = [labels_of_legend(name, log.name, options) for name, _ in positions]
    for found, (_, repeat) in zip(labels, positions, strict=True):
        if any(repeats for _, repeats in positions) and not {"host", "uuid", "UUID", "Hostname"} & set(found):
            found["host"] = f"series {repeat + 1}"  # NVIDIA's dashboard calls a GPU of each host "GPU 0"
    known = SeriesSet(labels, options)
    if not known.columns and all(found.get(METRIC, UNNAMED).lower() == UNNAMED for found in labels):
        raise log.refusal(
            f"its series ({listed([name[:40] for name, _ in positions], 3)}) do not say what they measure, nor "
            "does the file's name. Say it for all of them, as in --map '*=gpu_util_pct'."
        )
    raw = known.rows(pl.concat(frames, how="diagonal_relaxed"), reader.spelling)
    raw.skipped_lines = reader.skipped_lines
    raw.ignored_columns += table.finish().ignored_columns
    return raw


def _columns(names: Sequence[str]) -> list[Column | None]:
    if not any(name.lower() in _TIMES for name in names):
        return [None] * len(names)
    is_legend = [re.search(_LEGEND, name[:2000]) is not None for name in names]
    return [
        Column("time") if name.lower() in _TIMES else Column("value") if is_series or not any(is_legend) else None
        for name, is_series in zip(names, is_legend, strict=True)
    ]

"""Grafana's CSV export of a panel: the time, then a column for each series, named by its labels or its legend."""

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
from gpuwhy.readers.logs.values.column_names import Column, column_named
from gpuwhy.readers.logs.values.legends import labels_of_legend, metric_in_title
from gpuwhy.readers.source import Source

NAME = "Grafana CSV"
PRIORITY = 15

_LEGEND = r"(?i)\{.*=|(^|[ :/|-])gpu[ :#-]?\d+$|GPU-[0-9a-f]{8}-|^\d\d?$|^\S+ (- )?gpu ?\d+ "


def locate(log: Source) -> Header | None:
    def is_header(names: Sequence[str]) -> bool:
        if len(names) < 2 or names[0].lower() not in ("time", "timestamp"):
            return False
        is_export = (
            "-data-" in log.name and metric_in_title(log.name) is not None and not any(map(column_named, names[1:]))
        )
        return is_export or all(re.search(_LEGEND, name[:2000]) for name in names[1:] if name)

    return find_header(log, is_header)


def read(log: Source, options: ReadOptions) -> RawLog:
    header = locate(log)
    assert header is not None
    reader = CellReader(log, header, _columns)
    table, frames = WideTable(), []
    positions: dict[tuple[str, int], int] = {}
    for names, _, cells in reader.blocks():
        times = table.converted(cells, {"0": Column("time")})
        seen: dict[str, int] = {}
        for position, name in enumerate(names[1:], start=1):
            seen[name] = seen.get(name, -1) + 1
            series = pl.lit(positions.setdefault((name, seen[name]), len(positions)))
            frames.append(times.with_columns(value=cells[str(position)], series=series).drop_nulls("value"))
    if not frames:
        return RawLog()
    labels = [labels_of_legend(name, log.name, options) for name, _ in positions]
    for found, (_, repeat) in zip(labels, positions, strict=True):
        if any(repeats for _, repeats in positions) and not {"host", "uuid", "UUID", "Hostname"} & set(found):
            found["host"] = f"series {repeat + 1}"  # NVIDIA's dashboard calls a GPU of each host "GPU 0"
    known = SeriesSet(labels, options)
    if not known.columns and all(found.get(METRIC, UNNAMED).lower() == UNNAMED for found in labels):
        raise log.refusal(
            f"its series ({listed([name[:40] for name in header.names[1:]], 3)}) do not say what they measure, nor "
            "does the file's name. Say it for all of them, as in --map '*=gpu_util_pct'."
        )
    raw = known.rows(pl.concat(frames, how="diagonal_relaxed"), reader.spelling)
    raw.skipped_lines = reader.skipped_lines
    return raw


def _columns(names: Sequence[str]) -> list[Column | None]:
    is_header = bool(names) and names[0].lower() in ("time", "timestamp")
    return [Column("value" if position else "time") if is_header else None for position in range(len(names))]

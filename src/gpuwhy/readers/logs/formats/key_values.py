"""Lines of `name=value` pairs with names that the catalogue knows, as scripts print them amid their other output."""

import re

import polars as pl

from gpuwhy.readers.logs.formats import any_csv
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.time_prefix import DATE_AND_CLOCK
from gpuwhy.readers.logs.parse.wide_table import WideTable
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column, mapped
from gpuwhy.readers.source import Source

NAME = "name=value lines"
PRIORITY = -20

_FIRST_CHARACTERS = 20_000
_MOST_NAMES = 60
_LEAST_READINGS = 2  # one alone, such as a sampler's temperature=0.7, may be anything
_NAME = r"([A-Za-z][\w.]{0,60})="
_GPU = r"(?i)(?:\b(?:gpu|cuda|card|device|rank)[ :#\[]{0,2}|^\[)(\d{1,3})(?:[\] ,|]|: )"
_VALUE = rf"({DATE_AND_CLOCK}|(?:\d+,\d)?[^\s,;|]*(?: (?:%|(?:W|MHz|MiB|MB|GiB|GB)\b))?)"


def locate(log: Source) -> int | None:
    return len(log.head) + 2 if _names(log) else None


def read(log: Source, options: ReadOptions) -> RawLog:
    names = _names(log)
    table = WideTable()
    columns = table.used(names, mapped(names, any_csv.columns_named(names), options.column_map))
    line = pl.col("line")
    cells = {at: line.str.extract(rf"(?:^|[^\w.]){re.escape(names[int(at)])}={_VALUE}") for at in columns}
    is_sample = pl.any_horizontal(False, *(pl.col(at).is_not_null() for at in columns if columns[at].is_reading))
    stamp = line.str.extract(rf"^\[?({DATE_AND_CLOCK}(?:,\d{{3}})?|[12]\d{{9}}(?:\.\d+)?)\b")
    for block in log.blocks():
        rows = pl.read_lines(block).select(**cells, stamp=stamp, gpu=line.str.extract(_GPU)).filter(is_sample)
        if rows.height:  # beside a stamp, time= is more often how long a step took
            table.add(rows, columns | {"stamp": Column("time", rank=-2), "gpu": Column("gpu_index", rank=99)})
    return table.finish(log.torn_lines)


def _names(log: Source) -> list[str]:
    """Those of the first line that is a sample of one GPU."""
    for line in log.head[:_FIRST_CHARACTERS].split("\n"):
        names = re.findall(rf"(?<![\w.]){_NAME}", line)[:_MOST_NAMES] if "=" in line else []
        if len(set(names)) < len(names):
            continue
        targets = {column.target for column in any_csv.columns_named(names) if column and column.is_reading}
        if len(targets) >= _LEAST_READINGS and "gpu_util_pct" in targets:
            return names
    return []

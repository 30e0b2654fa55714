"""A table whose columns stand apart by spaces, under names that the catalogue knows."""

import re

import polars as pl

from gpuwhy.model.fields import ACTIVITY_FIELDS
from gpuwhy.readers.logs.formats import any_csv
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.time_prefix import rewritten
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.source import Source

NAME = "spaced table"
PRIORITY = -10

_TITLE_LINES = 20
_LONGEST_LINE = 2000
_JOINT = "\x1f"  # stands for a space within a cell
_UNIT = (r"(\d|N/A) (%|W|°C|C|MHz|MiB|MB|GiB|GB)( |$)", r"\1\2\3")
_BRACKET = (r" ([\[(])", _JOINT + r"\1")
_DATE = (r"(\d[-/.]\d\d?[-/.]\d+) (\d\d?:\d\d)", rf"\1{_JOINT}\2")


def locate(log: Source) -> int | None:
    """After every other format, since many of them have lines that look like this."""
    return len(log.head) + 1 if _joins(log) else None


def read(log: Source, options: ReadOptions) -> RawLog:
    header, joins = _joins(log) or ("", [])
    line = pl.col("line").str.replace_all(r"\s+", " ").str.strip_chars("# ")
    for pattern, replacement in joins:
        line = line.str.replace_all(pattern, re.sub(r"\\(\d)", r"${\1}", replacement))
    # A row with a cell left blank cannot be told from its neighbours' cells, so it is made one that is skipped.
    is_whole = line.str.count_matches(" ", literal=True) == header.count(" ")
    cells = line.str.replace_all(" ", "\t").str.replace_all(_JOINT, " ")
    is_comment = pl.col("line").str.contains(r"^\s*#|^[-=\s]*$") & (line != header)
    return any_csv.read(
        rewritten(log, pl.when(~is_comment).then(pl.when(is_whole).then(cells).otherwise(pl.lit("?")))), options
    )


def _joins(log: Source) -> tuple[str, list[tuple[str, str]]] | None:
    """The header, and the spaces to close up for its rows to have a cell under each name."""
    lines = [" ".join(line[:_LONGEST_LINE].split()) for line in log.head.split("\n", _TITLE_LINES)[:_TITLE_LINES]]
    lines = [line.strip("# ") for line in lines if line.strip("-=# ")]
    for number, header in enumerate(lines):
        if re.search(r"[,;|=:{<]|(^| )\d", header):
            continue
        names = _joined(header, [_BRACKET]).split(" ")
        columns = any_csv.columns_named([name.replace(_JOINT, " ") for name in names])
        if len(names) < 2 or not any(column and column.target in ACTIVITY_FIELDS for column in columns):
            # Any words may stand over numbers, so a power or a temperature alone is not enough.
            continue
        rows = [line for line in lines[number + 1 : number + 4] if re.search(r"(^| )\d", line)]
        for joins in ([_BRACKET, _UNIT], [_BRACKET, _UNIT, _DATE]):
            cells = _joined(rows[0], joins).split(" ") if rows else []
            if len(cells) == len(names) and sum(cell[:1].isdigit() for cell in cells) * 2 >= len(cells):
                return " ".join(names), joins
    return None


def _joined(line: str, joins: list[tuple[str, str]]) -> str:
    for pattern, replacement in joins:
        line = re.sub(pattern, replacement, line)
    return line

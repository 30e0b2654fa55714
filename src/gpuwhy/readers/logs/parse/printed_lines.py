"""Reads what tools print for people: a GPU's readings on a line or two, among borders, titles and other output."""

import re
from collections.abc import Iterator, Mapping

import polars as pl

from gpuwhy.readers.logs.parse.spaced_rows import MonitorTable, squeezed
from gpuwhy.readers.logs.parse.time_prefix import STAMP_PREFIX
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column
from gpuwhy.readers.logs.values.times import STAMP
from gpuwhy.readers.source import Source

_BEFORE_TEXT = STAMP_PREFIX.replace("(?: |$)", " ")
_REST_OF_DATE = r"(?:[AP]M ?)?(?:[A-Z]{2,5}|[+-]\d+)? ?(?:\d{4})?\s*"


def printed_lines(log: Source) -> pl.DataFrame:
    """The lines with a digit, with single spaces: `number`, `line`, and as `prefix` any stamp that `ts` put first."""
    line, number = pl.col("line"), 0
    frames = [pl.DataFrame(schema={"number": pl.get_index_type(), "line": pl.String})]
    for block in log.blocks():
        lines = pl.read_lines(squeezed(block)).filter(line != "").with_row_index("number", number)
        number += lines.height
        frames.append(lines.filter(line.str.contains(r"\d")))
    is_stamp = line.str.contains(STAMP) & ~line.str.contains("[|│]")
    lines = pl.concat(frames)
    if lines.filter(line.str.contains(_BEFORE_TEXT) & ~is_stamp).height * 2 < lines.height:
        return lines.with_columns(prefix=pl.lit(""))
    return lines.with_columns(line.str.replace(STAMP_PREFIX, ""), prefix=line.str.extract(STAMP_PREFIX).fill_null(""))


def with_next_line(lines: pl.DataFrame, first: str) -> pl.DataFrame:
    """Each line that matches `first` runs on into the one below it."""
    line = pl.col("line")
    is_joined = line.str.contains(first) & (pl.col("number").shift(-1) == pl.col("number") + 1)
    return lines.with_columns(pl.when(is_joined).then(line + " " + line.shift(-1)).otherwise(line))


def read_printed(
    log: Source, lines: pl.DataFrame, starts: str, whole: str, cells: Mapping[str, str | pl.Expr]
) -> RawLog:
    """A line that `starts` as a row is one if it is `whole` too. `cells` has a pattern or an expression by target."""
    line, table = pl.col("line"), MonitorTable()
    found = {name: line.str.extract(cell) if isinstance(cell, str) else cell for name, cell in cells.items()}
    lines = lines.with_columns(**found, is_row=line.str.contains(starts) & line.str.contains(whole))
    torn = lines.filter(~pl.col("is_row") & line.str.contains(starts)).height
    rows, others = lines.filter("is_row"), lines.filter(~pl.col("is_row") & line.str.contains(STAMP))
    table.add_lines(rows, {name: Column(name) for name in cells if rows[name].count()}, others)
    raw = table.finish_lines(log, "")
    raw.skipped_lines += torn
    return raw


def stamped_lines(log: Source) -> Iterator[tuple[str | None, str]]:
    """Each line as it is indented, with the latest time that `ts` or a `date` line gave."""
    stamp = None
    for block in log.blocks():
        for line in block.decode().split("\n"):
            prefix = re.match(STAMP_PREFIX, line)
            if prefix and not re.fullmatch(_REST_OF_DATE, text := line[prefix.end() :]):
                yield (stamp := prefix[1]), text
            elif not line.startswith(" ") and (found := re.match(STAMP, line[:80])):
                stamp = found[1]
            else:
                yield stamp, line

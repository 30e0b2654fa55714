"""Collects the rows of a monitor's output, with what other programs put before and between its lines."""

import polars as pl

from gpuwhy.readers.logs.parse.spaced_rows import with_stamp_lines
from gpuwhy.readers.logs.parse.wide_table import WideTable
from gpuwhy.readers.logs.raw_log import RawLog
from gpuwhy.readers.logs.values.column_names import Column
from gpuwhy.readers.source import Source

_HOST_PREFIX = r"^\[?([A-Za-z][\w.-]*)[\]:]+(?: |$)"  # as pdsh and clush write it
_PREFIX_EDGES = " []():|,-"


class MonitorTable(WideTable):
    def __init__(self) -> None:
        super().__init__(has_certain_units=True)
        self._others: list[pl.DataFrame] = []

    def add_lines(self, rows: pl.DataFrame, columns: dict[str, Column], others: pl.DataFrame) -> None:
        """Takes rows with their `number`, `prefix` and cells, and the lines among them that are no rows."""
        self._others.append(others.select("number", "line"))
        if rows.is_empty():
            return
        prefix = pl.col("prefix")
        if (rows["prefix"] != "").sum() * 2 > rows.height:
            if rows["prefix"].head(8).str.contains(_HOST_PREFIX).any():
                rows = rows.with_columns(prefix.str.replace(_HOST_PREFIX, ""), host=prefix.str.extract(_HOST_PREFIX))
                columns = columns | {"host": Column("gpu_host")}
            rows = rows.with_columns(prefix.str.strip_chars(_PREFIX_EDGES))
            if rows["prefix"].head(8).str.contains(r"\d[:.]\d|\d{9}").any():
                columns = columns | {"prefix": Column("time", rank=50)}
        elif (rows["prefix"] != "").any():  # the start of a torn line, with a whole one after it
            is_spliced = prefix.str.contains(r"\d")
            self._others.append(rows.filter(is_spliced).select("number", line=pl.lit("spliced")))
            rows = rows.filter(~is_spliced)
        self._frames.append(self.converted(rows, columns).with_columns(rows["number"]))

    def finish_lines(self, log: Source, chatter_pattern: str) -> RawLog:
        """The raw log. Lines after its first row count as skipped unless `chatter_pattern` expects them."""
        raw = self.finish()
        rows = raw.samples
        if rows.is_empty():
            return raw
        rows = rows if rows["number"].is_sorted() else rows.sort("number")
        others = pl.concat(self._others)
        others = others.filter(~pl.col("line").str.contains(chatter_pattern) | pl.col("line").str.contains(r"\d:\d\d:"))
        if not {"time_s", "local_s", "time_text"} & set(rows.columns) and others.height:
            polls = rows.height // rows.select(pl.struct("^gpu_index|instance|pid$").n_unique()).item()
            rows, others = with_stamp_lines(rows, others, polls)
        is_skipped = (pl.col("number") > rows["number"][0]) & ~pl.col("line").str.contains(chatter_pattern)
        raw.samples, raw.skipped_lines = rows.drop("number"), others.filter(is_skipped).height + log.torn_lines
        return raw

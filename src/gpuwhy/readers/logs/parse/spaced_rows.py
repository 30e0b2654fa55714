"""The rows of monitors that print columns apart by spaces, under a header that repeats and may change."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from gpuwhy.readers.logs.parse.wide_table import WideTable
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column
from gpuwhy.readers.logs.values.times import STAMP
from gpuwhy.readers.source import MOST_COLUMNS, Source, refuse_if_over

_SPACE, _NEWLINE = ord(" "), ord("\n")
_HOST_PREFIX = r"^\[?([A-Za-z][\w.-]*)[\]:]+(?: |$)"  # as pdsh and clush write it
_NUMBERS = r"(^| )[\d.]+ [\d.]+ [\d.]+( |$)"
_PREFIX_EDGES = " []():|,-"


def sections(log: Source, header_pattern: str, first_header: str) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each header, from the start of `header_pattern`, with the lines under it that are not blank.

    The lines come as `line`, with single spaces, as `padded`, the way they were printed, and with their `number`.
    """
    header, first_number = first_header, 0
    for block in log.blocks():
        lines = pl.read_lines(squeezed(block), row_index_name="number", row_index_offset=first_number)
        lines = lines.with_columns(padded=pl.read_lines(block.replace(b"\t", b" "))["line"])
        first_number += lines.height
        is_header = pl.col("line").str.contains(f"(?i){header_pattern}")
        found = pl.when(is_header).then(pl.col("padded")).str.extract(f"(?i)({header_pattern}.*?)\\s*$")
        lines = lines.with_columns(is_header=is_header, header=found.forward_fill().fill_null(header))
        header = lines["header"][-1]
        lines = lines.filter(~pl.col("is_header") & (pl.col("line") != ""))
        for part in lines.partition_by("header"):
            refuse_if_over(len(part["header"][0].split()), MOST_COLUMNS, "columns")
            yield part["header"][0], part.select("number", "line", "padded")


def without_text_after(names: list[str], columns: Sequence[Column | None], widths: pl.Series) -> int:
    """How many of a header's words are names. A job that prints into the same file can write on after the last."""
    counts = widths.drop_nulls().to_list()
    usual: int = max(counts, key=counts.count, default=0)
    is_longer = 0 < usual < len(names) and counts.count(usual) > 1 and not columns[usual]
    return usual if is_longer else len(names)


def split_cells(text: pl.Expr, count: int) -> pl.Expr:
    """A struct of `count` cells named by position, and `rest`, which is null unless the line has more."""
    return text.str.splitn(" ", count + 1).struct.rename_fields([*map(str, range(count)), "rest"])


def with_stamp_lines(rows: pl.DataFrame, others: pl.DataFrame, polls: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Times `rows` by the `date` lines among `others`, if a loop wrote one for each poll. Also the other lines left."""
    if others.is_empty():
        return rows, others
    others = others.with_columns(time_text=pl.col("line").str.extract(STAMP))
    stamps = others.drop_nulls("time_text").select("number", "time_text").sort("number")
    if stamps.height >= polls * 0.8 and "time_text" not in rows.columns:
        strategy = "backward" if stamps["number"][0] < rows["number"][0] else "forward"
        rows = rows.join_asof(stamps, on="number", strategy=strategy)  # type: ignore[arg-type]
    return rows, others.filter(pl.col("time_text").is_null())


def squeezed(block: bytes) -> bytes:
    """The lines with one space between words and none at either end."""
    signs = np.frombuffer(block.replace(b"\t", b" "), np.uint8)
    is_space = signs == _SPACE
    # Of a run of spaces keep the last, if a word follows it; then drop those that start a line.
    is_space[:-1] &= is_space[1:] | (signs[1:] == _NEWLINE)
    return bytes(signs[~is_space].data).replace(b"\n ", b"\n").removeprefix(b" ")


class MonitorTable(WideTable):
    """Collects the rows, with what other programs put before and between them."""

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
        """The raw log. Other lines count as skipped, but for titles and where `chatter_pattern` expects them."""
        raw = self.finish()
        rows = raw.samples
        if rows.is_empty():
            return raw
        rows = rows if rows["number"].is_sorted() else rows.sort("number")
        others, self._others = pl.concat(self._others), []
        others = others.filter(~pl.col("line").str.contains(chatter_pattern) | pl.col("line").str.contains(r"\d:\d\d:"))
        if not {"time_s", "local_s", "time_text"} & set(rows.columns) and others.height:
            polls = rows.height // rows.select(pl.struct("^gpu_index|instance|pid$").n_unique()).item()
            stamps = others.filter(pl.col("line").str.contains(STAMP)).sort("number")
            if stamps.height and stamps["number"][0] < rows["number"][0]:
                self._others.append(stamps.tail(1))  # it also times the first rows of the next part
            rows, others = with_stamp_lines(rows, others, polls)
        is_after_titles = (pl.col("number") > rows["number"][0]) | pl.col("line").str.contains(_NUMBERS)
        is_skipped = is_after_titles & ~pl.col("line").str.contains(chatter_pattern)
        raw.samples, raw.skipped_lines = rows.drop("number"), others.filter(is_skipped).height + log.torn_lines
        return raw

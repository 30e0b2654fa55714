"""dcgm-exporter's text, and that of other Prometheus exporters: one scrape or many."""

import re

import polars as pl

from gpuwhy.readers.logs.normalize.polls import polls_within
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.labelled_series import LABEL_PAIR, SeriesSet, labels_in
from gpuwhy.readers.logs.parse.spaced_rows import with_stamp_lines
from gpuwhy.readers.logs.stages import POLL, RawLog
from gpuwhy.readers.logs.values.times import STAMP
from gpuwhy.readers.source import Source

NAME = "dcgm-exporter text"
PRIORITY = 60

_STAMP = r"^((?:(?:[\[\d]|[A-Z][a-z]{2} +\d)[^{\n]{4,40}[ \t])?)"
_SAMPLE = _STAMP + r' *[A-Za-z_][\w:]*\{(?:[A-Za-z_][\w.]*|"[^"\n]+")=".*\}[ \t]+[-+\dNI]'
_DECLARATION = r"^# (HELP|TYPE) [A-Za-z_][\w:]* |^DCGM_FI_\w+ +\d"
_WHOLE_SERIES = rf"[A-Za-z_][\w:]*(?:\{{(?:{LABEL_PAIR}, ?)*(?:{LABEL_PAIR})?\}})?"


def locate(log: Source) -> int | None:
    starts = (log.find(_SAMPLE, holding='="'), log.find(_DECLARATION, holding="# type "))
    return min((start for start in starts if start is not None), default=None)


def read(log: Source, options: ReadOptions) -> RawLog:
    points, others = _lines(log)
    texts = points["series"].unique(maintain_order=True)
    is_whole = texts.cast(pl.String).str.contains(f"^{_WHOLE_SERIES}$")
    known = texts.filter(is_whole)
    position = pl.col("series").to_physical().replace_strict(known.to_physical(), range(len(known)), default=None)
    whole = points.with_columns(position).drop_nulls("series")
    series = SeriesSet([labels_in(text) for text in known], options)
    codes = whole["series"].cast(pl.Int64).to_numpy()
    whole = whole.with_columns(pl.Series(POLL, polls_within(series.devices()[codes], codes, series.metric[codes])))
    if whole.height and not {"time_s", "time_text"} & set(whole.columns):
        whole, others = with_stamp_lines(whole, others, int(whole[POLL].to_numpy().max()) + 1)
    if "time_s" in whole.columns:
        whole = whole.drop(POLL)
    elif "time_text" in whole.columns:
        # The second may turn while one scrape is printed.
        whole = whole.with_columns(pl.col("time_text").first().over(POLL, pl.Series(series.devices()[codes])))
        whole = whole.with_columns(pl.col(POLL) - pl.col(POLL).min().over("time_text", "series"))
    raw = series.rows(whole)
    is_skipped = (pl.col("number") > points["number"].min()) & ~pl.col("line").str.contains(r"^(#|[-=]+$)")
    raw.skipped_lines = points.height - whole.height + others.filter(is_skipped).height + log.torn_lines
    return raw


def _lines(log: Source) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The lines that end in a value, and the others that may matter."""
    first = re.search(_SAMPLE, log.head, re.MULTILINE)
    has_prefix = first is not None and bool(first[1])
    line, number = pl.col("line"), 0
    points, others = [], [pl.DataFrame(schema={"number": pl.get_index_type(), "line": pl.String})]
    for block in log.blocks():
        lines = pl.read_lines(block, row_index_name="number", row_index_offset=number)
        number += lines.height
        if has_prefix:
            halves = line.str.extract_groups(r"^(?<time_text>.*?)[ \t]+(?<line>#.*|[A-Za-z_][\w:]*\{.*)$")
            lines = lines.select("number", halves.struct.unnest())
        lines = _with_values(lines.with_columns(line.str.strip_chars()))
        is_point = pl.col("value").is_not_null() & ~line.str.starts_with("#")
        points.append(lines.filter(is_point).drop("line").with_columns(pl.col("series").cast(pl.Categorical)))
        rest = lines.filter(~is_point & (line != "")).select("number", "line")
        others.append(rest.filter(~line.str.starts_with("#") | line.str.contains(STAMP)).select("number", line + ""))
    table = pl.concat(points)
    return table.drop("time_s") if table["time_s"].null_count() * 2 >= table.height else table, pl.concat(others)


def _with_values(lines: pl.DataFrame) -> pl.DataFrame:
    line = pl.col("line")
    # A label's value may hold a brace, so the end of the labels is found from the end of the line.
    tail = line.str.tail(64).str.extract(r"[}\w][ \t]+([-+.\deENaInf]+(?:[ \t][\d.]+)?)$")
    lines = lines.with_columns(tail=tail).with_columns(
        series=line.str.strip_suffix(pl.col("tail")).str.strip_chars_end(),
        tail=pl.col("tail").str.splitn(" ", 2).struct.rename_fields(["value", "time_s"]),
    )
    return lines.unnest("tail").with_columns(pl.col("value", "time_s").cast(pl.Float64, strict=False))

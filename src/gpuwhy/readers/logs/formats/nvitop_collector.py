"""The metrics of nvitop's ResourceMetricCollector, saved as CSV or JSON lines."""

import re
from collections.abc import Sequence

import polars as pl

from gpuwhy.model.fields import FIELDS
from gpuwhy.model.result import Note
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.csv_header import Header, find_header
from gpuwhy.readers.logs.parse.json_documents import JSON_START, flattened, objects_in, read_csv_or_json
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column, column_named, may_hold_missing_fields
from gpuwhy.readers.source import Source

NAME = "nvitop collector"
PRIORITY = 40

_SERIES = r"(?i)(?:(.*)/)?(?:cuda:\d+ \()?gpu:(\d+)\)?/([^/]+\W)/(mean|min|max|last)"
_DURATION = r"(?i)(.*/)?duration \(s\)"
_ELAPSED = "elapsed"  # since the tag was started or cleared
_SLACK = 0.1  # of a reading's range: a mean ends at the last snapshot, a little before its row's time


def locate(log: Source) -> int | Header | None:
    if log.find(r"gpu:\d+\)?/[^/]{1,60}\W/mean", holding="/mean") is None:
        return None
    return find_header(log, lambda names: "{" not in names[0] and any(map(_series, names))) or log.find(JSON_START)


def read(log: Source, options: ReadOptions) -> RawLog:
    def table(statistic: str) -> RawLog:
        return read_csv_or_json(
            log, locate(log), lambda rows: map(flattened, objects_in(rows)), lambda n: _columns(n, statistic), options
        )

    raw = table("mean")
    of_gpus = [name for name in raw.ignored_columns if re.search("(?i)gpu:.*/mean", name) and "pid:" not in name]
    raw.ignored_columns = may_hold_missing_fields(of_gpus, raw.samples.columns)
    may_run = _ELAPSED in raw.samples and "gpu_index" in raw.samples
    if may_run and (own := _of_each_interval(raw.samples, table("min").samples, table("max").samples)) is not None:
        raw.samples = own
        message = "The collector's means run from the start of its tag, so each interval's own was worked out."
        raw.notes.append(Note("running_means", message))
    raw.samples = raw.samples.drop(_ELAPSED, strict=False)
    return raw


def _series(name: str) -> re.Match[str] | None:
    return None if "pid:" in name else re.fullmatch(_SERIES, name[:300])


def _columns(names: Sequence[str], statistic: str) -> list[Column | None]:
    """Of tags within tags, the innermost: it is started again most often."""
    columns: list[Column | None] = []
    for name in names:
        rank, column = 100 - name.count("/"), None
        if found := _series(name):
            known = column_named(found[3]) if found[4].lower() == statistic else None
            column = known and known._replace(gpu=found[2], rank=rank)
        elif re.fullmatch(_DURATION, name):
            column = Column(_ELAPSED, rank=rank)
        elif (known := column_named(name.rpartition("/")[2])) and known.target == "time":
            column = known._replace(rank=known.rank + rank)
        columns.append(column)
    return columns


def _of_each_interval(means: pl.DataFrame, lows: pl.DataFrame, highs: pl.DataFrame) -> pl.DataFrame | None:
    """Unless its user clears the collector, every figure covers all the time so far. None if these do not."""
    fields = [name for name in means.columns if name in FIELDS and name in lows and name in highs]
    if not fields or not means.height == lows.height == highs.height:
        return None
    elapsed_s = means[_ELAPSED].cast(pl.String).str.replace(",", ".").cast(pl.Float64, strict=False)
    rows = means.with_columns(elapsed_s, *(lows[f].alias(f"low {f}") for f in fields))
    rows = rows.with_columns(highs[f].alias(f"high {f}") for f in fields)

    def step(values: pl.Expr) -> pl.Expr:
        return values.diff().over("gpu_index")

    goes_on = (step(pl.col(_ELAPSED)) > 0).fill_null(False)
    own, is_running = [], []
    for field in fields:
        mean, low, high = pl.col(field), pl.col(f"low {field}"), pl.col(f"high {field}")
        since = step(mean * pl.col(_ELAPSED)) / step(pl.col(_ELAPSED))
        fits = since.is_between(low - (high - low) * _SLACK - 1e-6, high + (high - low) * _SLACK + 1e-6)
        is_running += [((step(low) <= 0) & (step(high) >= 0)).filter(goes_on).all(), fits.filter(goes_on).mean() > 0.5]
        own.append(pl.when(goes_on).then(since.clip(low, high).round(3)).otherwise(mean).alias(field))
    if not rows.select(pl.all_horizontal(is_running)).item():
        return None
    return rows.with_columns(own).select(means.columns)

"""`nvidia-smi pmon`: a row for each process, from which each GPU's own readings are summed."""

import numpy as np
import polars as pl

from gpuwhy.model.fields import FIELDS
from gpuwhy.readers.logs.formats._smi_monitor import header_pattern, monitor_parts
from gpuwhy.readers.logs.normalize.polls import Integers, codes_of, polls_between_repeats, previous_occurrence
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.stages import POLL, TIMES, RawLog
from gpuwhy.readers.logs.values.column_names import Column
from gpuwhy.readers.source import Source

NAME = "nvidia-smi pmon"
PRIORITY = 50

_HEADER = header_pattern("pid")
_OWN_NAMES: dict[str, Column | None] = {"mem": Column("mem_util_pct")}


def locate(log: Source) -> int | None:
    return log.find(_HEADER, holding=" pid ")


def read(log: Source, options: ReadOptions) -> RawLog:
    raw = next(monitor_parts(log, _HEADER, _OWN_NAMES, options))
    if raw.samples.is_empty():
        return raw
    rows = raw.samples.with_columns(pl.Series(POLL, _polls(raw.samples)))
    keys = [name for name in ("gpu_host", "gpu_index") if name in rows.columns]
    rows = rows.with_columns(pl.col(name).first().over(POLL) for name in TIMES if name in rows.columns)
    fields = [name for name in rows.columns if name in FIELDS]
    # pmon prints "-" for a process that did nothing, and for every process on a GPU that cannot tell.
    can_tell = {name: rows[name].is_not_null().any() or rows["pid"].is_null().all() for name in fields}
    gpus = rows.group_by(*keys, POLL, maintain_order=True).agg(
        *(pl.col(name).first() for name in TIMES if name in rows.columns),
        *(pl.col(name).sum().clip(*FIELDS[name].valid_range) for name in fields if can_tell[name]),
    )
    own = {"gpu_util_pct": "process_util_pct", "mem_used_mib": "process_mem_mib"}
    processes = rows.drop_nulls("pid").rename(own, strict=False).drop(fields, strict=False)
    raw.samples = pl.concat([gpus, processes], how="diagonal_relaxed").sort(POLL, maintain_order=True)
    return raw


def _polls(rows: pl.DataFrame) -> Integers:
    """A poll lists the GPUs in order, and for each either its processes or one row of dashes."""
    previous = previous_occurrence(codes_of(rows, ("gpu_host", "gpu_index", "pid")))
    index, is_vacant = pl.col("gpu_index").cast(pl.String).cast(pl.Int32), pl.col("pid").is_null()
    starts = (index < index.shift()) | ((index == index.shift()) & (is_vacant | is_vacant.shift()))
    for name in set(TIMES) & set(rows.columns):
        if rows[name].dtype == pl.String:
            starts |= (index == index.shift()) & (pl.col(name) != pl.col(name).shift())
        else:
            starts |= pl.col(name).diff().abs() > 0.5
    is_start = rows.select(starts.fill_null(False)).to_series().to_numpy()
    return polls_between_repeats(np.where(is_start, np.arange(rows.height) - 1, previous))

"""GPU-Z's sensor log."""

from collections.abc import Sequence

import polars as pl

from gpuwhy.model.fields import ClockEvent
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.csv_header import Header, find_header
from gpuwhy.readers.logs.parse.csv_rows import read_table
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column, column_named, key_of
from gpuwhy.readers.source import Source

NAME = "GPU-Z"
PRIORITY = 30

_TELLING = {"gpuload", "gpuclock", "gpucoreclock", "perfcapreason"}
_OWN_NAMES = {
    "gpucoreclock": Column("sm_clock_mhz"),
    "powerconsumptionw": Column("power_w", rank=1),
    "boardpowerdraw": Column("power_w"),
    "gpuonlypowerdraw": Column("power_w", rank=99),
    "memoryusagededicated": Column("mem_used_mib"),
    "perfcapreason": Column("clock_events"),
}
# The other PerfCap bits are voltage limits, which hold every card that is at its top clock.
_PERF_CAP_BITS = {1: ClockEvent.SW_POWER_CAP, 2: ClockEvent.SW_THERMAL_SLOWDOWN, 16: ClockEvent.GPU_IDLE}


def locate(log: Source) -> Header | None:
    def is_header(names: Sequence[str]) -> bool:
        has_date_alone = {"date", "time"} & {name.lower() for name in names} == {"date"}
        return has_date_alone and any(key_of(name) in _TELLING and name.endswith("]") for name in names)

    return find_header(log, is_header)


def read(log: Source, options: ReadOptions) -> RawLog:
    header = locate(log)
    assert header is not None
    raw = read_table(log, header, _columns, options)
    if "clock_events" in raw.samples.columns:
        caps = pl.col("clock_events").cast(pl.Int64, strict=False)
        events = pl.sum_horizontal(
            ((caps & bit) > 0).cast(pl.Int64) * int(event) for bit, event in _PERF_CAP_BITS.items()
        )
        raw.samples = raw.samples.with_columns(clock_events=pl.when(caps.is_not_null()).then(events))
    return raw


def _columns(names: Sequence[str]) -> list[Column | None]:
    return [_OWN_NAMES.get(key_of(name)) or column_named(name) for name in names]

"""Weights & Biases system metrics: a chart's CSV export, the history table, or `wandb-events.jsonl`."""

import re
from collections.abc import Sequence

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.csv_header import Header, find_header
from gpuwhy.readers.logs.parse.json_documents import JSON_START, flattened, objects_in, read_csv_or_json
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column, column_named, key_of
from gpuwhy.readers.source import Source

NAME = "Weights & Biases"
PRIORITY = 40

_SERIES = r"(?i)(?:(.*) [- ] )?system[./]gpu[./](process[./])?(\d+)[./]([a-z0-9 ]+)(?:/l:(.+))?"
_TIMES = ("timestamp", "walltime", "relativetimewall", "relativetimeprocess", "runtime", "time")
_OWN_NAMES = {
    "gpu": Column("gpu_util_pct"),
    "memory": Column("mem_util_pct"),
    "memoryallocated": None,  # a percentage
    "correctedmemoryerrors": Column("ecc_corrected"),
    "uncorrectedmemoryerrors": Column("ecc_uncorrected"),
    "memoryallocatedbytes": Column("mem_used_mib", "b"),
    "powerwatts": Column("power_w", "w"),
    "enforcedpowerlimitwatts": Column("power_limit_w"),
}


def locate(log: Source) -> int | Header | None:
    if log.find(r"system[./]gpu[./]", holding="system") is None:
        return None
    header = find_header(log, lambda names: any(re.fullmatch(_SERIES, name[:300]) for name in names))
    return header or log.find(JSON_START)


def read(log: Source, options: ReadOptions) -> RawLog:
    raw = read_csv_or_json(log, locate(log), lambda events: map(flattened, objects_in(events)), _columns, options)
    raw.ignored_columns = [name for name in raw.ignored_columns if re.fullmatch(_SERIES, name)]
    return raw


def _columns(names: Sequence[str]) -> list[Column | None]:
    series = [re.fullmatch(_SERIES, name[:300]) for name in names]
    # Several runs in one chart are several machines, each with its own GPU 0.
    has_several = len({found.group(1, 5) for found in series if found}) > 1
    columns: list[Column | None] = []
    for name, found in zip(names, series, strict=True):
        if found is None:
            columns.append(Column("time", rank=_TIMES.index(key_of(name))) if key_of(name) in _TIMES else None)
            continue
        run, process, gpu, metric, node = found.groups()
        column = _OWN_NAMES.get(metric.lower().replace(" ", ""), column_named(metric))
        if column and column.is_reading:
            host = "/".join(filter(None, (run, node))) if has_several else None
            # W&B logs the profiling fields as percentages too.
            unit = "%" if column.target.endswith("_pct") else column.unit
            columns.append(column._replace(unit=unit, gpu=gpu, host=host, rank=column.rank + 100 * bool(process)))
        else:
            columns.append(None)
    return columns

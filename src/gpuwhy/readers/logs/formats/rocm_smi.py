"""`rocm-smi` with any of its `--show` options, as text, `--csv` or `--json`, once or in a loop."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.csv_header import Header, find_header
from gpuwhy.readers.logs.parse.json_documents import (
    JSON_START,
    STAMP_KEY,
    Record,
    flattened,
    objects_in,
    read_csv_or_json,
    read_records,
)
from gpuwhy.readers.logs.parse.printed_lines import stamped_lines
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column, column_named, key_of, may_hold_missing_fields
from gpuwhy.readers.source import Source

NAME = "rocm-smi"
PRIORITY = 40

_READINGS = {
    "gpuuse": Column("gpu_util_pct"),
    "gpumemoryreadwriteactivity": Column("mem_util_pct"),
    "gpumemoryuse": Column("mem_util_pct", rank=1),  # the same reading before ROCm 6.1
    "averagegraphicspackagepower": Column("power_w"),
    "currentsocketgraphicspackagepower": Column("power_w", rank=1),
    "maxgraphicspackagepower": Column("power_limit_w"),
    "accumulatedenergy": Column("energy_total_j", "uj"),
    "temperaturesensoredge": Column("temp_c"),
    "temperaturesensorjunction": Column("temp_c", rank=1),
    "temperaturesensormemory": Column("mem_temp_c"),
    "sclkclockspeed": Column("sm_clock_mhz"),
    "mclkclockspeed": Column("mem_clock_mhz"),
    "temperaturesensormem": Column("mem_temp_c", rank=1),
    "vramtotalmemory": Column("mem_total_mib", "b"),
    "vramtotalusedmemory": Column("mem_used_mib", "b"),
}
_KEYS = {
    "device": Column("gpu_index"),
    "uniqueid": Column("gpu_uuid"),
    "pcibus": Column("gpu_bus"),
    "cardseries": Column("gpu_name"),
    "devicename": Column("gpu_name", rank=1),
}

_LINE = r"GPU\[(\d+)\]\s*: (.+?): (.*)"


def locate(log: Source) -> int | Header | None:
    if log.find(r'"card\d+" ?:\s*\{', holding='"card') is not None:
        return log.find(JSON_START) or 0
    return find_header(log, _is_header) or log.find(_LINE, holding="gpu[")


def read(log: Source, options: ReadOptions) -> RawLog:
    if isinstance(found := locate(log), int) and '"card' not in log.head:
        raw = read_records(log, _records_of_text(log), _columns, options)
    else:
        raw = read_csv_or_json(log, found, _records, _columns, options)
    raw.ignored_columns = may_hold_missing_fields(raw.ignored_columns, raw.samples.columns)
    return raw


def _is_header(names: Sequence[str]) -> bool:
    return any(name.lower() == "device" for name in names) and any(key_of(name) in _READINGS for name in names)


def _records(documents: Any) -> Iterator[Record]:
    for document in objects_in(documents):
        shared = flattened({key: value for key, value in document.items() if not isinstance(value, dict)})
        cards = {key: value for key, value in document.items() if key.startswith("card") and isinstance(value, dict)}
        yield from (shared | flattened(card) | {"device": key} for key, card in cards.items())


def _records_of_text(log: Source) -> list[Record]:
    """Each section has a line for each GPU. A GPU's next poll starts where one of its readings comes again."""
    records: list[Record] = []
    latest: dict[str, Record] = {}
    for stamp, line in stamped_lines(log):
        if "End of ROCm SMI Log" in line:
            latest = {}
        if not (found := re.search(_LINE, line)):
            continue
        gpu, name, value = found.groups()
        if clock := re.search(r"\((\d+Mhz)\)", value):  # after the number of its level
            name, value = name.replace("clock level", "clock speed"), clock[1]
        if gpu not in latest or (name in latest[gpu] and key_of(name) in _READINGS and not clock):
            latest[gpu] = {"device": gpu} | ({STAMP_KEY: stamp} if stamp else {})
            records.append(latest[gpu])
        latest[gpu].setdefault(name, value.strip())
    return records


def _columns(names: Sequence[str]) -> list[Column | None]:
    def added(name: str) -> Column | None:
        column = column_named(name)
        return column if column and column.target in ("time", "date", "gpu_host") else None

    return [_READINGS.get(key_of(name)) or _KEYS.get(key_of(name)) or added(name) for name in names]

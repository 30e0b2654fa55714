"""`rocm-smi` with `--csv` or `--json`, once or in a loop."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.csv_header import Header, find_header
from gpuwhy.readers.logs.parse.json_documents import JSON_START, Record, flattened, read_csv_or_json
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column, column_named, key_of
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


def locate(log: Source) -> int | Header | None:
    if log.find(r'"card\d+" ?:\s*\{', holding='"card') is not None:
        return log.find(JSON_START) or 0
    return find_header(log, _is_header)


def read(log: Source, options: ReadOptions) -> RawLog:
    raw = read_csv_or_json(log, locate(log), _records, _columns, options)
    raw.ignored_columns = []  # firmware versions and clock tables
    return raw


def _is_header(names: Sequence[str]) -> bool:
    return any(name.lower() == "device" for name in names[:3]) and any(key_of(name) in _READINGS for name in names)


def _records(document: dict[str, Any]) -> Iterator[Record]:
    shared = flattened({key: value for key, value in document.items() if not isinstance(value, dict)})
    cards = {key: value for key, value in document.items() if key.startswith("card") and isinstance(value, dict)}
    return (shared | flattened(card) | {"device": key} for key, card in cards.items())


def _columns(names: Sequence[str]) -> list[Column | None]:
    def added(name: str) -> Column | None:
        column = column_named(name)
        return column if column and column.target in ("time", "date", "gpu_host") else None

    return [_READINGS.get(key_of(name)) or _KEYS.get(key_of(name)) or added(name) for name in names]

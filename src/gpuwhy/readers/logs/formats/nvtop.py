"""`nvtop --snapshot`, once or in a loop: a JSON list with an object for each GPU, and no index."""

import re
from collections.abc import Sequence
from typing import Any

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.json_documents import JSON_START, Record, flattened, objects_in, read_json
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column, column_named, may_hold_missing_fields
from gpuwhy.readers.source import Source

NAME = "nvtop"
PRIORITY = 40

_MISSING_COMMA = rb'(?<=["l])(?=\n +")'  # between two keys, as some releases print them
_OWN_NAMES = {
    "mem_util": None,  # the share of memory that is allocated
    "encode": Column("encoder_util_pct"),
    "decode": Column("decoder_util_pct"),
    "encode_decode": Column("encoder_util_pct", rank=1),
    **{f"mem_{part}": Column(f"mem_{part}_mib", "b") for part in ("used", "free", "total")},
}


def locate(log: Source) -> int | None:
    is_nvtop = all(f'"{key}"' in log.head for key in ("device_name", "fan_speed", "power_draw", "gpu_util"))
    return log.find(JSON_START) if is_nvtop and log.find(r'\[\s*\{[^{}]*"device_name"') is not None else None


def read(log: Source, options: ReadOptions) -> RawLog:
    if re.search(_MISSING_COMMA, log.head.encode()):
        log = Source(re.sub(_MISSING_COMMA, b",", log.text()), log.name)
    raw = read_json(log, _records, _columns, options)
    raw.ignored_columns = may_hold_missing_fields(raw.ignored_columns, raw.samples.columns)
    return raw


def _records(snapshot: Any) -> list[Record]:
    return [{"index": str(index)} | flattened(gpu) for index, gpu in enumerate(objects_in(snapshot))]


def _columns(names: Sequence[str]) -> list[Column | None]:
    return [_OWN_NAMES.get(name, column_named(name)) for name in names]

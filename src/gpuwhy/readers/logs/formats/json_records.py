"""JSON that scripts write: an object for each sample, in lines or in a list, with keys that the catalogue knows."""

import re
from typing import Any

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.json_documents import JSON_START, Record, flattened, objects_in, read_json
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import column_named, name_columns
from gpuwhy.readers.source import Source

NAME = "JSON records"
PRIORITY = 10

_MOST_GPUS = 16


def locate(log: Source) -> int | None:
    start = log.find(JSON_START, holding="{")
    keys = () if start is None else set(re.findall(r'"([^"\n]{2,60})"\s*:\s*"?\d', log.head[start : start + 8000]))
    return start if any((column := column_named(key)) and column.is_reading for key in keys) else None


def read(log: Source, options: ReadOptions) -> RawLog:
    is_looped = len(re.findall(r'(?m)^\[\s*\{\s*"', log.head)) > 1  # a list for each poll
    return read_json(log, lambda document: _records_of_list(document, is_looped), name_columns, options)


def _records_of_list(items: Any, lists_gpus: bool) -> list[Record]:
    """In a list of GPUs whose objects do not say which they are, the place is the index."""
    found = [_records(item) for item in objects_in(items)]
    if lists_gpus and found and not _named(found[0][0], "gpu_index", "gpu_uuid", "gpu_bus") and _are_one_poll(found):
        return [record | {"gpu_index": str(index)} for index, own in enumerate(found) for record in own]
    return [record for own in found for record in own]


def _are_one_poll(found: list[list[Record]]) -> bool:
    times = _named(found[0][0], "time")
    return len(found) <= _MOST_GPUS and all(own[0].get(name) == found[0][0][name] for own in found for name in times)


def _named(record: Record, *targets: str) -> list[str]:
    return [name for name in record if (column := column_named(name)) and column.target in targets]


def _records(value: dict[str, Any]) -> list[Record]:
    """An object with a list of objects, such as its GPUs, gives a record for each of them."""
    own = flattened(value)
    for key, inner in value.items():
        if isinstance(inner, list) and not key.startswith("proc") and objects_in(inner):
            return [own | record for record in _records_of_list(inner, bool(re.search("(?i)gpu|device|card", key)))]
    return [own]

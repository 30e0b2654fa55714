"""JSON that scripts write: an object for each sample, in lines or in a list, with keys that the catalogue knows."""

import re
from collections.abc import Iterator
from typing import Any

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.json_records import JSON_START, Record, flattened, read_json
from gpuwhy.readers.logs.raw_log import RawLog
from gpuwhy.readers.logs.values.column_names import column_named, name_columns
from gpuwhy.readers.source import Source

NAME = "JSON records"
PRIORITY = 10


def locate(log: Source) -> int | None:
    start = log.find(JSON_START, holding="{")
    keys = () if start is None else set(re.findall(r'"([^"\n]{2,60})"\s*:\s*"?\d', log.head[start : start + 8000]))
    return start if any((column := column_named(key)) and column.is_reading for key in keys) else None


def read(log: Source, options: ReadOptions) -> RawLog:
    return read_json(log, _records, name_columns, options)


def _records(value: Any) -> Iterator[Record]:
    """An object with a list of objects, such as its GPUs, gives a record for each of them."""
    if isinstance(value, list):
        for item in value:
            yield from _records(item)
    elif isinstance(value, dict):
        own = flattened(value)
        lists = (inner for key, inner in value.items() if isinstance(inner, list) and not key.startswith("proc"))
        inner = next((items for items in lists if items and isinstance(items[0], dict)), None)
        yield from (own | record for record in _records(inner)) if inner else [own]

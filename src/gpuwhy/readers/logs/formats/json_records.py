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


def locate(log: Source) -> int | None:
    start = log.find(JSON_START, holding="{")
    keys = () if start is None else set(re.findall(r'"([^"\n]{2,60})"\s*:\s*"?\d', log.head[start : start + 8000]))
    return start if any((column := column_named(key)) and column.is_reading for key in keys) else None


def read(log: Source, options: ReadOptions) -> RawLog:
    return read_json(log, _records, name_columns, options)


def _records(value: dict[str, Any]) -> list[Record]:
    """An object with a list of objects, such as its GPUs, gives a record for each of them."""
    own = flattened(value)
    lists = (inner for key, inner in value.items() if isinstance(inner, list) and not key.startswith("proc"))
    inner = next(filter(None, map(objects_in, lists)), None)
    return [own | record for item in inner for record in _records(item)] if inner else [own]

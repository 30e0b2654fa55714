"""Turns records of named values, as JSON logs hold them, into a raw log."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import polars as pl

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.wide_table import WideTable
from gpuwhy.readers.logs.raw_log import RawLog
from gpuwhy.readers.logs.values.column_names import Column, Namer, mapped
from gpuwhy.readers.logs.values.times import STAMP
from gpuwhy.readers.source import MOST_COLUMNS, Source, refuse_if_over

Record = dict[str, str]
JSON_START = r'^[ \t]*(?:\[\s*)?\{\s*"'
_STAMP_KEY = "line before"


def read_json(log: Source, records_in: Callable[[Any], Iterable[Record]], namer: Namer, options: ReadOptions) -> RawLog:
    """`records_in` gives the records of one document. A `date` line before a document is their time."""
    from gpuwhy.readers.logs.parse.json_documents import documents

    records: list[Record] = []
    damaged = 0
    for before, document in documents(log):
        try:
            found = list(records_in(json.loads(document)))
        except ValueError:
            damaged += 1
            continue
        stamp = re.match(STAMP, before.strip().rpartition(b"\n")[2][:80].decode(errors="replace"))
        records += [record | {_STAMP_KEY: stamp[1]} for record in found] if stamp else found
    if log.torn_lines + damaged and not records:
        raise log.refusal("its JSON is damaged or breaks off before its end. Save it again.")
    raw = rows_of_records(records, namer, options, log)
    raw.skipped_lines = damaged + log.torn_lines
    return raw


def rows_of_records(records: list[Record], namer: Namer, options: ReadOptions, log: Source) -> RawLog:
    names = list(dict.fromkeys(name for record in records for name in record))
    refuse_if_over(len(names), MOST_COLUMNS, "different keys")
    found = mapped(names, namer(names), options.column_map)
    found = [
        Column("time", rank=99) if name == _STAMP_KEY else column for name, column in zip(names, found, strict=True)
    ]
    wanted = {str(at): (name, column) for at, (name, column) in enumerate(zip(names, found, strict=True)) if column}
    table = WideTable()
    table.ignore(names, found)
    if wanted:
        cells = {
            at: pl.Series([record.get(name) for record in records], dtype=pl.String) for at, (name, _) in wanted.items()
        }
        table.add(pl.DataFrame(cells), {at: column for at, (_, column) in wanted.items()})
    return table.finish()


def flattened(value: Any, path: str = "") -> Record:
    """A nested object's values as text, by their dotted paths."""
    return dict(_leaves(value, path))


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value.keys() == {"value", "unit"}:
        yield from _leaves(f"{value['value']} {value['unit']}", path)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif value is not None and not isinstance(value, list):
        yield path.encode(errors="replace").decode(), str(value).encode(errors="replace").decode()

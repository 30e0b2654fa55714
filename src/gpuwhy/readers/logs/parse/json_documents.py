"""The JSON documents of a log, one or many that a loop appended, and their records of named values as a raw log."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.csv_header import Header
from gpuwhy.readers.logs.parse.csv_rows import read_table
from gpuwhy.readers.logs.parse.wide_table import WideTable
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column, Namer, mapped
from gpuwhy.readers.logs.values.times import STAMP
from gpuwhy.readers.source import MOST_COLUMNS, Source, refuse_if_over

Record = dict[str, str]
RecordsIn = Callable[[Any], Iterable[Record]]
JSON_START = r'^[ \t]*(?:\[\s*)?\{\s*"'
DAMAGED_JSON = "its JSON is damaged or breaks off before its end. Save it again."
STAMP_KEY = ""  # a column without a name is in no note
_OPENING = re.compile(r'(?:\[\s*)?\{\s*"')
_BETWEEN_DOCUMENTS = re.compile(r"\n(?<=[\]}]\n)(?![\s\]},])")
_UNINDENTED_LINE = re.compile(r'\n(?=[^\s"])|\Z')


def documents(log: Source, decoder: json.JSONDecoder) -> Iterator[tuple[str, str, Any]]:
    """The text before each document, its own text, and its value. A damaged one counts in `log.torn_lines`."""
    # In pieces, since the decoder counts the lines before every error.
    for text in _BETWEEN_DOCUMENTS.split(log.text().decode()):
        end = 0
        while opening := _OPENING.search(text, previous := end):
            try:
                value, end = decoder.raw_decode(text, opening.start())
            except ValueError:
                log.torn_lines, end = log.torn_lines + 1, next(_UNINDENTED_LINE.finditer(text, opening.end())).end()
            else:
                yield text[previous : opening.start()], text[opening.start() : end], value


def read_csv_or_json(
    log: Source, found: Header | int | None, records_in: RecordsIn, namer: Namer, options: ReadOptions
) -> RawLog:
    """For tools that write either. `found` is what the format's `locate` gave."""
    if isinstance(found, Header):
        return read_table(log, found, namer, options)
    return read_json(log, records_in, namer, options)


def read_json(log: Source, records_in: RecordsIn, namer: Namer, options: ReadOptions) -> RawLog:
    """`records_in` gives the records of one document. A `date` line before a document is their time."""
    records: list[Record] = []
    for before, _, document in documents(log, json.JSONDecoder()):
        stamp = re.match(STAMP, before.strip().rpartition("\n")[2][:80])
        found = list(records_in(document))
        records += (record | {STAMP_KEY: stamp[1]} for record in found) if stamp else found
    if log.torn_lines and not records:
        raise log.refusal(DAMAGED_JSON)
    return read_records(log, records, namer, options)


def read_records(log: Source, records: Sequence[Record], namer: Namer, options: ReadOptions) -> RawLog:
    names = list(dict.fromkeys(name for record in records for name in record))
    refuse_if_over(len(names), MOST_COLUMNS, "different keys")
    table = WideTable()
    used = table.used(names, mapped(names, namer(names), options.column_map))
    if STAMP_KEY in names:
        used[str(names.index(STAMP_KEY))] = Column("time", rank=99)
    wanted = {at: names[int(at)] for at in used}
    if cells := {at: [record.get(name) for record in records] for at, name in wanted.items()}:
        table.add(pl.DataFrame(cells, dict.fromkeys(cells, pl.String)), used)
    return table.finish(log.torn_lines)


def objects_in(value: Any) -> list[dict[str, Any]]:
    """An object alone, or those in a list."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def flattened(value: Any) -> Record:
    """A nested object's values as text, by their dotted paths."""
    return dict(_leaves(value, ""))


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value.keys() == {"value", "unit"}:
        yield from _leaves(f"{value['value']} {value['unit']}", path)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif value is not None and not isinstance(value, list):
        yield path.encode(errors="replace").decode(), str(value).encode(errors="replace").decode()

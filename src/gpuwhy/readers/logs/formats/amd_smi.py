"""`amd-smi metric` as text, and `metric` and `monitor` with `--csv` or `--json`."""

import re
from collections.abc import Iterator
from typing import Any

from gpuwhy.readers.logs.formats._amd_names import amd_columns, tidied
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
from gpuwhy.readers.source import Source

NAME = "amd-smi"
PRIORITY = 40

_TELLING = (
    *("gfx_activity", "gfx_usage", "socket_power", "hotspot_temperature", "gfx_0_clk", "used_vram", "gfx"),
    *("xcp", "phot_tviol"),
)
_TEXT = r"\bGPU: \d+ *\n+.*(  |\t)[A-Z_]+:"


def locate(log: Source) -> int | Header | None:
    if '"gpu":' in log.head:
        return log.find(JSON_START) if any(f'"{key}":' in log.head for key in _TELLING) else None
    header = find_header(log, lambda names: {"gpu"} < {name.lower() for name in names} & {"gpu", *_TELLING})
    return header or log.find(_TEXT, holding="gpu: ")


def read(log: Source, options: ReadOptions) -> RawLog:
    if isinstance(found := locate(log), int) and '"gpu":' not in log.head:
        return tidied(read_records(log, _records_of_text(log), amd_columns, options))
    return tidied(read_csv_or_json(log, found, _records, amd_columns, options))


def _records(document: Any) -> Iterator[Record]:
    return (flattened(gpu) for item in objects_in(document) for gpu in objects_in(item.get("gpu_data", item)))


def _records_of_text(log: Source) -> list[Record]:
    """Under each `GPU: N`, a value's path is the names that it is indented under."""
    records: list[Record] = []
    record: Record = {}
    above: list[tuple[int, str]] = []
    for stamp, line in stamped_lines(log):
        if not (found := re.match(r"(\s*)(\w+): *(.*)", line)):
            continue
        indent, name, value = len(found[1].expandtabs(4)), found[2].upper(), found[3].strip()
        if name in ("GPU", "CPU", "CORE") and value.isdecimal():
            record, above = {"GPU": value} | ({STAMP_KEY: stamp} if stamp else {}), []
            records += [record] * (name == "GPU")
            continue
        above = [*(heading for heading in above if heading[0] < indent), (indent, name)]
        if value:
            record.setdefault(".".join(heading for _, heading in above), value)
    return records

"""`amd-smi monitor` as text, with any of its columns, once or with `--watch`."""

import re

import polars as pl

from gpuwhy.readers.logs.formats._amd_names import amd_columns, tidied
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.spaced_rows import MonitorTable, sections
from gpuwhy.readers.logs.parse.time_prefix import STAMP_PREFIX
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import mapped
from gpuwhy.readers.source import Source

NAME = "amd-smi monitor"
PRIORITY = 45

_NAMES = "GPU_T|GPU_TEMP|GFX_CLK|GFX_CLOCK|GFX%|MEM%|PWR_CAP|PHOT_TVIOL|VRAM_USAGE|VRAM_USED"
_HEADER = rf"(?:TIMESTAMP[ \t]+)?\bGPU(?:[ \t]+[A-Z_%]+)*[ \t]+(?:{_NAMES})(?:[ \t]|$)"
_CELL = r"([A-Za-z]{4,}|\[[^\]]*\]|(?:N/A|[\d.]+(?: ?/ ?[\d.]+)?)(?: ?(?:%|W|\S{0,2}C|MHz|[MG]B|Mb/s))?)"
_CHATTER = r"(?i)CTRL|^\$? ?amd-smi |^WARNING|^\^C$"
_MOST_COLUMNS = 100
_USAGE = ("VRAM_USAGE", "GTT_USAGE")  # used/total, of which an APU has the second


def locate(log: Source) -> int | None:
    return log.find(_HEADER, holding=_NAMES.lower().split("|"))


def read(log: Source, options: ReadOptions) -> RawLog:
    table, line = MonitorTable(), pl.col("line")
    first = re.search(f"{_HEADER}.*", log.head, re.IGNORECASE | re.MULTILINE)
    for header, lines in sections(log, _HEADER, first[0] if first else ""):
        # Whatever follows the last name is another program's.
        names = (re.split(r" \S*[a-z:]", header)[0] if header[:3].isupper() else header).split()[:_MOST_COLUMNS]
        pattern = f"^(?:{STAMP_PREFIX[1:]})?" + " ".join([_CELL] * len(names)) + "$"
        cells = line.str.extract_groups(pattern).struct.rename_fields(["prefix", *map(str, range(len(names)))])
        lines = lines.with_columns(cells.struct.unnest()).with_columns(pl.col("prefix").fill_null(""))
        if usage := next((name for name in _USAGE if name in names), None):
            both = pl.col(str(names.index(usage)))
            used, total = both.str.replace(r" ?/ ?[\d.]+", ""), both.str.extract(r"/ ?([\d.].*)")
            lines = lines.with_columns(used, total.alias(str(len(names))))
            names = [*("vram_used" if name == usage else name for name in names), "vram_total"]
        columns = table.used(names, mapped(names, amd_columns(names), options.column_map))
        table.add_lines(lines.drop_nulls("0"), columns, lines.filter(pl.col("0").is_null()))
    return tidied(table.finish_lines(log, _CHATTER))

"""What `nvidia-smi dmon` and `pmon` share. Columns go by the header, since drivers add them in the middle."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.spaced_rows import MonitorTable, sections, split_cells, without_text_after
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column, column_named, mapped
from gpuwhy.readers.source import Source

_CHATTER = r"(?i)#|^(Idx|YYYYMMDD|HH:MM:SS) |^\^C$|nvidia-smi "
_EXAMPLE_LINES = 30


def header_pattern(first_columns: str) -> str:
    return rf"(?:# ?|^ *)(?:Date[ \t]+)?(?:Time[ \t]+)?gpu[ \t]+(?:{first_columns})\b"


def monitor_parts(
    log: Source, pattern: str, own_names: dict[str, Column | None], options: ReadOptions, part_rows: float = math.inf
) -> Iterator[RawLog]:
    table = MonitorTable()
    first_header = re.search(f"{pattern}.*", log.head, re.IGNORECASE | re.MULTILINE)
    for header, lines in sections(log, pattern, first_header[0].rstrip() if first_header else ""):
        if table.is_full(part_rows, len(lines)):
            yield replace(_finished(table, log), goes_on=True)
        names = header.lstrip("# ").lower().split()
        columns = mapped(names, [own_names.get(name, column_named(name)) for name in names], options.column_map)
        widths = lines["line"].head(_EXAMPLE_LINES).str.extract(r"^([\d:]+ [-\d.: ]+)$").str.count_matches(r"\S+")
        count = names.index("command") + 1 if "command" in names else without_text_after(names, columns, widths)
        count = max(count, names.index("gpu") + 2)
        names, columns = names[:count], columns[:count]
        rows, others = _rows(lines, names)
        table.add_lines(rows, {f"cell {at}": column for at, column in table.used(names, columns).items()}, others)
    yield _finished(table, log)


def _finished(table: MonitorTable, log: Source) -> RawLog:
    raw = table.finish_lines(log, _CHATTER)
    if command := re.search(r"nvidia-smi [dp]mon\b.*\s(?:-d|--delay)[ =]?(\d{1,5})\b", log.head):
        raw.interval_s = int(command[1]) or None
    return raw


def _rows(lines: pl.DataFrame, names: list[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    before = _words_before(lines, names)
    has_command = names[-1] == "command"  # which may hold spaces
    count = before + len(names) - has_command
    cells = lines.with_columns(cells=split_cells(pl.col("line"), count)).unnest("cells")
    sources = [*map(str, range(before, count)), "rest"]
    cells = cells.rename({source: f"cell {position}" for position, source in enumerate(sources[: len(names)])})
    is_row = pl.col(f"cell {len(names) - 1}").is_not_null() & ~pl.col("line").str.starts_with("#")
    is_row &= pl.col(f"cell {names.index('gpu')}").cast(pl.UInt16, strict=False).is_not_null()
    if not has_command:
        is_row &= pl.col("rest").is_null()
    prefix = pl.concat_str(map(str, range(before)), separator=" ") if before else pl.lit("")
    cells = cells.with_columns(is_row=is_row, prefix=prefix)
    return cells.filter("is_row"), cells.filter(~pl.col("is_row"))


def _words_before(lines: pl.DataFrame, names: list[str]) -> int:
    """How many words another program has put before each row."""
    examples = [line.split() for line in lines["line"].head(_EXAMPLE_LINES) if "#" not in line]
    counts = [len(words) - len(names) for words in examples]
    if "type" in names:
        kinds = ([re.fullmatch(r"[CGMO+]+|-", word) is not None for word in words] for words in examples)
        # A GPU without processes has "-" for the pid too.
        counts = [
            found.index(True) + (words[found.index(True)] == "-") - names.index("type")
            for found, words in zip(kinds, examples, strict=True)
            if any(found)
        ]
    commonest = Counter(count for count in counts if count >= 0).most_common(1)
    before = commonest[0][0] if commonest else 0
    is_stamped = any(re.search(r":|\d{9}", " ".join(words[:before])) for words in examples)
    return before if is_stamped else 0

"""Mends logs to which a shell added the time, and finds a time column by its cells where its name does not tell."""

import re
from collections.abc import Sequence

import polars as pl

from gpuwhy.readers.logs.parse.csv_header import SAMPLE_LINES, SEPARATORS, Header, split_line
from gpuwhy.readers.logs.values.column_names import name_columns
from gpuwhy.readers.source import Source

DATE_AND_CLOCK = (
    r"(?:(?:[A-Za-z]{3} +){1,2}\d\d? |\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[ T_])?\d\d?:\d\d:\d\d(?:\.\d+)?"
    r"(?:Z|[+-]\d\d:?\d\d)?"
)
_UNIX = r"[12]\d{9}(?:\.\d+|\d{3})?"
_TIME = f"(?:{DATE_AND_CLOCK}|{_UNIX})"
STAMP_PREFIX = rf"^\[?({_TIME})\]?:?(?: |$)"
_STAMP_STARTS_WITHIN = 12
_TITLE_LINES = 10
_FIRST_LINES = 60
_JSON = r'^(\[\s*)?\{\s*("|$)|^\[\s*$'
_HAS_OWN_TIME = r"=NVSMI LOG=|<nvidia_smi_log|^\d\d-\d\d-\d{4} \S+ RAM |Relative Time \(|/timestamp[,;]"
_FIRST_CHARACTERS = 8000


def without_stamp_prefix(log: Source) -> Source:
    """`ts` and `kubectl logs --timestamps` stamp every line, a CSV's header too, and put no comma after the stamp.

    Readers of lines take such a stamp themselves. This mends the formats that it would break.
    """
    if not any(sign.isdigit() for sign in log.head[:_STAMP_STARTS_WITHIN]):
        return log
    lines = [line for line in log.head.split("\n", _FIRST_LINES)[:_FIRST_LINES] if line]
    texts = [line[found.end() :] for line in lines if (found := re.match(STAMP_PREFIX, line))]
    if len(texts) * 2 <= len(lines):
        return log
    line = pl.col("line")
    text = line.str.replace(STAMP_PREFIX, "")
    if any(re.search(_HAS_OWN_TIME, text) for text in texts):
        return rewritten(log, text)
    if any(re.match(_JSON, text) for text in texts[:_TITLE_LINES]):  # a stamp on the line before times a document
        return rewritten(
            log, pl.when(text.str.contains(_JSON)).then(line.str.replace(STAMP_PREFIX, "${1}\n")).otherwise(text)
        )
    for header in texts[:_TITLE_LINES]:
        separator = max(SEPARATORS[:3], key=header.count)
        columns = [column for column in name_columns(split_line(header, separator)) if column]
        if separator not in header or not columns or header.startswith("#"):
            continue
        if any(column.target in ("time", "date") for column in columns):
            return rewritten(log, text)
        if any(column.is_reading for column in columns) and not re.search(r"[={]|: \d", header):
            joint = ", " if separator == "," else separator
            stamped = line.str.replace(STAMP_PREFIX, "${1}" + joint)
            return rewritten(log, pl.when(text == header).then(f"time{joint}" + text).otherwise(stamped))
    return log


def with_times_carried_down(log: Source, header: Header) -> tuple[Source, int] | None:
    """`echo "$(date),$(nvidia-smi ...)"` gives the time, and any columns beside it, to the first GPU's row alone.

    Returns the mended log and its number of GPUs, or None for any other log.
    """
    rows = _first_rows(log, header)[:-1]
    width = len(header.names)
    short = [row for row in rows if len(row) < width]
    whole = [row for row in rows if len(row) == width]
    if not whole or len(short) < max(len(whole) - 1, 2) or len({len(row) for row in short}) > 1:
        return None
    if not all(re.search(_TIME, row[0]) for row in whole) or any(re.search(_TIME, row[0]) for row in short):
        return None
    units = [(_unit(cell), _unit(own)) for cell, own in zip(whole[0][::-1], short[0][::-1], strict=False)]
    units = [pair for pair in units if None not in pair]
    if not units or any(first != other for first, other in units):  # lines that another program wrote
        return None
    stamped = [at for at, row in enumerate(rows) if len(row) == width]
    gpu_count = stamped[1] - stamped[0] if len(stamped) > 1 else len(rows)
    line, separator = pl.col("line"), re.escape(header.separator)
    count = line.str.count_matches(header.separator, literal=True) + 1
    lead = line.str.extract(f"^((?:[^{separator}]*{separator}){{{width - len(short[0])}}})")
    carried = pl.when(count == width).then(lead).forward_fill().fill_null("")
    is_short = (count == len(short[0])) & ~line.str.contains(f"^[^{separator}]*{_TIME}") & (line != "")
    return rewritten(log, pl.when(is_short).then(carried + line).otherwise(line)), gpu_count


def _unit(cell: str) -> str | None:
    found = re.fullmatch(r"[\d.]+ ?(\D*)", cell)
    return found[1] if found else None


def column_of_times(log: Source, header: Header, unknown: Sequence[int]) -> str | None:
    """The name of the first of the `unknown` columns that holds nothing but times, which move forward."""
    rows = [row for row in _first_rows(log, header) if len(row) == len(header.names) and row != header.names]
    for position in unknown:
        name, cells = header.names[position], [row[position] for row in rows]
        # Ten digits may as well be a count of bytes, unless they come first or the name speaks of time.
        may_be_unix = position == 0 or re.search("(?i)time|epoch|clock|_at$|^ts?_", name)
        pattern = _TIME if may_be_unix and not re.search("(?i)byte|mem|rss", name) else DATE_AND_CLOCK
        if name and cells and cells[0] < cells[-1] and all(re.fullmatch(pattern, cell) for cell in cells):
            return name
    return None


def rewritten(log: Source, line: pl.Expr) -> Source:
    """The log with each line replaced; a null leaves it out."""
    lines = pl.concat([pl.read_lines(block) for block in log.blocks()]).select(line.drop_nulls().str.join("\n"))
    return Source(lines.item().encode() + b"\n" + b"torn\n" * log.torn_lines, log.name)


def _first_rows(log: Source, header: Header) -> list[tuple[str, ...]]:
    lines = log.head[header.end : header.end + _FIRST_CHARACTERS].split("\n", SAMPLE_LINES)[:-1]
    return [split_line(line, header.separator) for line in lines if line and not line.startswith("#")]

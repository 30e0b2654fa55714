"""Mends logs to which a shell added the time, and finds a time column by its cells where its name does not tell."""

import re
from collections.abc import Sequence

import polars as pl

from gpuwhy.readers.logs.parse.csv_header import SAMPLE_LINES, Header, split_line
from gpuwhy.readers.logs.values.column_names import name_columns
from gpuwhy.readers.source import Source

DATE_AND_CLOCK = (
    r"(?:(?:[A-Za-z]{3} +){1,2}\d\d? |\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[ T_])?\d\d?:\d\d:\d\d(?:\.\d+)?"
    r"(?:Z|[+-]\d\d:?\d\d)?"
)
_UNIX = r"[12]\d{9}(?:\.\d+|\d{3})?"
_TIME = f"(?:{DATE_AND_CLOCK}|{_UNIX})"
_PREFIX = rf"^\[?({_TIME})\]?:?(?: |$)"
_STAMP_STARTS_WITHIN = 12
_TITLE_LINES = 10
_FIRST_CHARACTERS = 8000


def without_stamp_prefix(log: Source) -> Source:
    """`ts` and `kubectl logs --timestamps` stamp every line, a CSV's header too, and put no comma after the stamp."""
    if not any(sign.isdigit() for sign in log.head[:_STAMP_STARTS_WITHIN]):
        return log
    lines = log.head[:_FIRST_CHARACTERS].split("\n")[:-1]
    texts = [line[found.end() :] for line in lines if (found := re.match(_PREFIX, line))]
    if len(texts) * 2 <= max(len(lines), 2):
        return log
    text = pl.col("line").str.replace(_PREFIX, "")
    if any("=NVSMI LOG=" in text for text in texts):  # which has times of its own
        return rewritten(log, text)
    header = next((text for text in texts[:_TITLE_LINES] if _is_header(text)), None)
    if header is None:
        return log
    stamped = pl.col("line").str.replace(_PREFIX, "${1}, ")
    return rewritten(log, pl.when(text == header).then("time, " + text).otherwise(stamped))


def _is_header(text: str) -> bool:
    if "," not in text or re.search(r"[={]|, *\d", text):
        return False
    return any(column and column.is_reading for column in name_columns(split_line(text, ",")))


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

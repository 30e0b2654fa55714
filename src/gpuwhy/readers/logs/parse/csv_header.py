"""Finds a CSV's header and separator, below any title lines."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpuwhy.readers.logs.values.units import ALL_UNITS, plain_unit
from gpuwhy.readers.source import Source

SEPARATORS = ",;\t|"
QUOTED = r'"[^"]*"'
SAMPLE_LINES = 40
_TITLE_LINES = 60  # how far down a header is looked for
_NUMBER_CELL = r'[\s"(=\[]*[-+]?[.,]?\d|\s*"?\[?N/A'


class Header(NamedTuple):
    names: tuple[str, ...]
    separator: str
    start: int = 0  # in `log.head`
    end: int = 0  # 0 if the header is not in the file
    first_row: int = 0  # where the rows under it start, which the title lines above a header share with it


def split_line(line: str, separator: str) -> tuple[str, ...]:
    if line.startswith('"') and re.search(r'\{\w+="[^"]', line):  # labels whose quotes were not doubled
        return tuple(line.strip().removeprefix('"').removesuffix('"').split(f'"{separator}"'))
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if '"' in line else None
    except csv.Error:
        cells = None
    return tuple(cell.strip() for cell in cells or line.split(separator))


def snake_case(name: str) -> str:
    """`Latency (ms)` is `latency_ms`."""
    return "_".join(re.findall(r"[^\W_]+", name.lower()))


def find_header(log: Source, score: Callable[[Sequence[str]], int | bool]) -> Header | None:
    """The header of the first table that `score` accepts. Of the lines above its rows, the best scored is taken."""
    best: tuple[int, Header] | None = None
    for header in _candidates(log.head):
        if best and header.first_row != best[1].first_row:
            break
        if (points := score(header.names)) and (not best or points >= best[0]):
            best = points, header
    return best[1] if best else None


def given_header(log: Source, names: Sequence[str]) -> Header:
    """The header that --columns stands for."""
    lines = [line for line in log.head.split("\n", SAMPLE_LINES)[:SAMPLE_LINES] if re.search(r"\d", line)]
    for separator in sorted(SEPARATORS, key=lambda mark: mark == ","):  # commas may be decimal
        rows = [split_line(line, separator) for line in lines]
        widths = Counter(len(row) - (len(row) == len(names) + 1 and not row[-1]) for row in rows)
        if widths and (widths.most_common(1)[0][0] > 1 or separator == ","):
            if len(names) not in widths:
                raise log.refusal(
                    f"--columns names {len(names)}, but its rows have {widths.most_common(1)[0][0]}, as in "
                    f"{lines[len(lines) // 2][:120]!r}. Name every column, in order; an unknown name is ignored."
                )
            own = next((found for found in _candidates(log.head) if len(found.names) == len(names)), None)
            is_at_top = own is not None and not re.search(r"(?m)^\s*\d", log.head[: own.start])
            return Header(tuple(names), separator, *((own.start, own.end) if own and is_at_top else ()))
    raise log.refusal("it has no rows of numbers for --columns to name.")


@lru_cache(maxsize=1)
def _candidates(head: str) -> list[Header]:
    """The lines of words near the top that have rows of numbers, or nothing, below them."""
    found: list[Header] = []
    waiting: list[Header] = []
    start = 0
    for line in head.split("\n", _TITLE_LINES)[:_TITLE_LINES]:
        end = start + len(line) + 1
        bare = re.sub(QUOTED, "", line) if '"' in line else line
        separator = max(SEPARATORS, key=bare.count)
        if waiting and waiting[-1].separator in bare and not line.startswith("#"):
            separator = waiting[-1].separator if len(waiting[-1].names) > 2 else separator
        cells = split_line(line.lstrip("# "), separator)
        is_row = not line.startswith("#") and _is_row(cells)
        if is_row and (above := [header for header in waiting if _fits(header, line, cells)]):
            found += [Header(header.names, header.separator, header.start, header.end, start) for header in above]
            waiting = []
        elif waiting and waiting[-1].end == start and _is_units(cells, waiting[-1]):
            last = waiting.pop()
            names = map(_with_unit, last.names, (cell.strip("[]()") for cell in cells))
            waiting.append(Header(tuple(names), last.separator, last.start, end))
        elif not is_row and any(cells):
            waiting.append(Header(cells, separator, start, end))
        start = end
    is_whole = head.count("\n") < _TITLE_LINES
    return found + [header for header in waiting[-2:] if len(header.names) > 1 or (is_whole and len(waiting) == 1)]


def _with_unit(name: str, unit: str) -> str:
    return name if unit in ("", "-") or f"[{unit}]" in name or f"({unit})" in name else f"{name} [{unit}]"


def _is_row(cells: Sequence[str]) -> bool:
    numbers = sum(re.match(_NUMBER_CELL, cell) is not None for cell in cells[:50])
    # Grafana may call its series 0, 1 and 2.
    return numbers * 12 >= sum(map(bool, cells[:50])) > 0 and not re.fullmatch(r"(?i)time(stamp)?|date", cells[0])


def _fits(header: Header, line: str, cells: Sequence[str]) -> bool:
    return header.separator in line if len(header.names) > 1 else len(cells) == 1 and len(line.split()) <= 2


def _is_units(cells: Sequence[str], header: Header) -> bool:
    units = [plain_unit(cell).strip("[]()") for cell in cells if cell]
    return len(cells) == len(header.names) and bool(units) and sum(unit in ALL_UNITS for unit in units) * 2 > len(units)

"""Reads CSV as people save it: any separator, title lines, repeated or changing headers, torn and spliced lines."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.csv_header import QUOTED, SAMPLE_LINES, Header, split_line
from gpuwhy.readers.logs.parse.wide_table import WideTable
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column, Namer, mapped
from gpuwhy.readers.logs.values.numbers import spelling_of
from gpuwhy.readers.logs.values.times import STAMP
from gpuwhy.readers.prefetch import prefetched
from gpuwhy.readers.source import MOST_COLUMNS, Source, refuse_if_over

Block = tuple[Sequence[str], list[Column | None], pl.DataFrame]  # the header's names, their meaning, and the cells
_MOST_HEADERS = 64  # distinct ones in a block; more are noise


def read_table(log: Source, header: Header, namer: Namer, options: ReadOptions) -> RawLog:
    """A table with a column for each reading, which `namer` and the user's --map name."""
    return next(table_parts(log, header, namer, options, math.inf))


def table_parts(log: Source, header: Header, namer: Namer, options: ReadOptions, part_rows: float) -> Iterator[RawLog]:
    reader = CellReader(log, header, lambda names: mapped(names, namer(names), options.column_map))
    table = WideTable(reader.spelling)
    is_overlapped = log.is_large and part_rows == math.inf  # parts are prefetched whole
    for names, columns, cells in prefetched(reader.blocks(), "blocks") if is_overlapped else reader.blocks():
        if table.is_full(part_rows, len(cells)):
            yield replace(table.finish(), goes_on=True)
        table.add(cells, table.used(names, columns))
    yield table.finish(reader.skipped_lines)


class CellReader:
    """Yields the text cells of the columns that are wanted, named by position."""

    def __init__(self, log: Source, header: Header, namer: Namer) -> None:
        self.skipped_lines = 0
        self.needs_numbers = True  # for a line to be a row
        self._log, self._namer, self._separator = log, namer, header.separator
        self._title_lines = log.head.count("\n", 0, header.end - 1) + 1 if header.end else 0
        self._use(header.names)
        lines = log.head[header.end :].split("\n", SAMPLE_LINES)[:SAMPLE_LINES]
        lines = [line for line in lines if re.search(r"\d", line) and not line.startswith("#")]
        self._stamp: str | None = None
        self._has_stamp_lines = self._is_timed_by_lines(log.head[: header.start].split("\n")[-2:] + lines)
        # "61,50 W, 70,00 W": a comma without a space after it is decimal.
        self._has_bare_decimal_commas = header.separator == "," and _mostly(
            [line.count(",") > line.count(", ") == len(header.names) - 1 > 0 and '"' not in line for line in lines]
        )
        rows = [] if self._has_bare_decimal_commas else [split_line(line, header.separator) for line in lines]
        self.spelling = spelling_of([cell for row in rows for cell in row[:200]], header.separator)
        self._trims_empty_cells = _trims_empty_cells(rows, len(self._names))
        if _mostly([any(row[len(self._names) :]) for row in rows]) and len(rows) > 1:
            raise log.refusal(
                f"its header has {len(self._names)} columns but its rows have more, as in {lines[0][:120]!r}. If "
                "numbers hold commas, save it with semicolons; otherwise name every column with --columns."
            )

    def blocks(self) -> Iterator[Block]:
        lines_to_skip = self._title_lines
        for block in self._log.blocks():
            start = 0
            while lines_to_skip and start < len(block):
                start, lines_to_skip = block.index(b"\n", start) + 1, lines_to_skip - 1
            block = block[start:] if start else block
            if self._has_bare_decimal_commas:
                block = re.sub(rb",(?=\d)", b".", block)
            cells = self._regular_cells(block) if block and not self._has_stamp_lines else None
            if cells is not None:
                yield self._names, self._columns, cells
            elif block:
                yield from self._irregular_cells(block)
        self.skipped_lines += self._log.torn_lines

    def _is_timed_by_lines(self, lines: list[str]) -> bool:
        """Whether a loop wrote `date` before each poll, in place of a timestamp column."""
        if any(column and column.target in ("time", "date") for column in self._columns):
            return False
        stamps = [line for line in lines if self._separator not in line and ":" in line and re.match(STAMP, line)]
        above = self._log.head.split("\n", self._title_lines)[: self._title_lines]
        self._stamp = next((found[1] for line in reversed(above) if (found := re.match(STAMP, line[:100]))), None)
        return len(stamps) >= 2

    def _use(self, names: Sequence[str]) -> None:
        refuse_if_over(len(names), MOST_COLUMNS, "columns")
        while len(names) > 1 and not names[-1]:
            names = names[:-1]
        self._names, self._columns = names, self._namer(names)

    def _regular_cells(self, block: bytes) -> pl.DataFrame | None:
        """The cells of a block in which every line is a whole row; None for any other."""
        if b'"' in block or b"#" in block:
            return None
        try:
            cells = self._parsed(block, is_checked=False)
        except pl.exceptions.PolarsError:
            return None
        # Where every column is read, Polars refuses a row that is too long, and a short one ends in a null.
        is_whole = cells.width == len(self._names) and not cells.to_series(-1).has_nulls()
        if not is_whole and _count(block, self._separator) != cells.height * (len(self._names) - 1):
            return None
        # A header amid the rows has no digit where rows have their time or first reading.
        ranks = [(one.target != "time", not one.is_reading, at) for at, one in enumerate(self._columns) if one]
        if not ranks:
            return None
        first_signs = cells[str(min(ranks)[-1])]
        lowest, highest = str(first_signs.min()).strip(), str(first_signs.max()).strip()
        return cells if lowest[:1].isdigit() and highest[:1].isdigit() and not first_signs.has_nulls() else None

    def _irregular_cells(self, block: bytes) -> Iterator[Block]:
        line, separator = pl.col("line"), re.escape(self._separator)
        lines = pl.read_lines(block).filter(line.str.contains(rf'[^\s"{separator}]'))
        if self._has_stamp_lines and lines.height:
            stamp = line.str.extract(STAMP)
            lines = lines.with_columns(stamp=stamp.forward_fill().fill_null(pl.lit(self._stamp, pl.String)))
            self._stamp, lines = lines["stamp"][-1], lines.filter(stamp.is_null())
        lines = lines.with_columns(is_row=line.str.contains(rf'(?:^|{separator})[\s"(=\[]*[-+]?[.,]?\d'))
        headers = self._headers_among(lines.filter(~pl.col("is_row"))["line"].unique(maintain_order=True))
        numbers = {text: number for number, text in enumerate(headers)}
        lines = lines.with_columns(header=line.replace_strict(numbers, default=None, return_dtype=pl.Int32))
        changed = [number for text, number in numbers.items() if headers[text] != self._names]
        section = pl.col("header").forward_fill().fill_null(-1) if changed else pl.lit(-1)
        rows = lines.with_columns(section=section).filter(pl.col("header").is_null() & ~line.str.starts_with("#"))
        all_names = [*headers.values(), self._names]
        run = pl.col("section").rle_id() if rows["section"].rle_id().n_unique() <= _MOST_HEADERS else pl.col("section")
        for part in rows.with_columns(run=run).partition_by("run"):
            self._use(all_names[part["section"][0]])
            if not (whole := self._whole_rows(part)).height:
                continue
            cells = self._parsed(whole["line"].str.join("\n").item().encode(), is_checked=True)
            if self._has_stamp_lines:
                cells = cells.with_columns(whole["stamp"].alias(str(len(self._names))))
                yield [*self._names, "time"], [*self._columns, Column("time")], cells
            else:
                yield self._names, self._columns, cells
        if changed:
            self._use(all_names[lines["header"].drop_nulls()[-1]])

    def _headers_among(self, lines: pl.Series) -> dict[str, Sequence[str]]:
        headers: dict[str, Sequence[str]] = {}
        for line in lines.head(_MOST_HEADERS):
            names = split_line(line.lstrip("# ").rstrip(self._separator + " "), self._separator)
            is_plausible = len(names) <= MOST_COLUMNS and (len(names) > 1 or len(self._names) == 1)
            if names == self._names or (is_plausible and sum(map(bool, self._namer(names))) * 2 > len(names)):
                headers[line] = names
        return headers

    def _whole_rows(self, lines: pl.DataFrame) -> pl.DataFrame:
        line, separator, last = pl.col("line"), self._separator, len(self._names) - 1
        if lines["line"].str.contains('"', literal=True).any():
            escaped = re.escape(separator)
            lines = lines.with_columns(line.str.replace_all(f'(^|{escaped}) +"', '${1}"'))
            lines = lines.with_columns(line.str.replace_all(f'{escaped}""({escaped}|$)', separator + "${1}"))
            bare = line.str.replace_all(f"(^|{escaped})(?:{QUOTED})+", "${1}x")
            # Quotes inside an unquoted cell, or left open, would swallow the lines after them.
            lines = lines.with_columns(bare=bare).with_columns(
                pl.when(pl.col("bare").str.contains('"', literal=True))
                .then(line.str.replace_all('"', "'"))
                .otherwise(line)
            )
            lines = lines.with_columns(bare=bare)
        else:
            lines = lines.with_columns(bare=line)
        count = pl.col("bare").str.count_matches(separator, literal=True)
        filled_count = pl.col("bare").str.strip_chars_end(separator + " ").str.count_matches(separator, literal=True)
        is_long_enough = count >= (1 if self._trims_empty_cells else last)
        whole = lines.filter(
            is_long_enough & (filled_count <= last) & (pl.col("is_row") | (last == 0 or not self.needs_numbers))
        )
        self.skipped_lines += lines.height - whole.height
        return whole

    def _parsed(self, block: bytes, *, is_checked: bool) -> pl.DataFrame:
        width = len(self._names)
        if is_checked:  # Polars takes the width from the first line
            block = self._separator.join("x" * width).encode() + b"\n" + block + b"\n"
        wanted = [position for position, column in enumerate(self._columns) if column] or [0]
        cells = pl.read_csv(
            block,
            has_header=False,
            separator=self._separator,
            schema={str(position): pl.String for position in range(width)},
            columns=wanted,
            quote_char='"' if is_checked else None,
            truncate_ragged_lines=is_checked,
        )
        return cells.slice(1) if is_checked else cells


def _count(block: bytes, sign: str) -> int:
    """Three times as fast as bytes.count; in pieces that stay in the cache."""
    signs, size = np.frombuffer(block, np.uint8), 1 << 18
    return sum(int(np.count_nonzero(signs[start : start + size] == ord(sign))) for start in range(0, len(signs), size))


def _mostly(flags: list[bool]) -> bool:
    return sum(flags) * 2 > len(flags)


def _trims_empty_cells(rows: list[tuple[str, ...]], width: int) -> bool:
    """Some programs leave out the empty cells at the end of a row. Where few rows are short, they are torn."""
    short = sum(1 < len(row) < width for row in rows[:-1])
    return short >= 3 and short * 4 > len(rows)

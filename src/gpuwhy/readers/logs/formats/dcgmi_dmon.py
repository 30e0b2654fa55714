"""`dcgmi dmon`, of DCGM 2 to 4, as printed, pasted, or with a timestamp put before each line."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from gpuwhy.model.result import Note
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.spaced_rows import MonitorTable, sections, split_cells, without_text_after
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column, column_named, dcgm_tag, mapped
from gpuwhy.readers.source import Source

NAME = "dcgmi dmon"
PRIORITY = 50

_HEADER = r"(?:# ?|^ *)Entity[ \t]+[A-Z][A-Z0-9#_]{2,}(?:[ \t]|$)"
_ROW = r"^[\d :./\[\]-]{0,40}GPU(?:-I)? \d+(?:[ \t]+(?:[\d.]+|N/A))+[ \t]*$"
_CHATTER = (
    r"(?i)(^|\s)(Id( [^\d]*)?$|dcgmi |(GPU-CI|vGPU|Switch|CPU|Core|CX|LINK) \d)|^(#|dmon was stopped|exit=|\^C$|[+|])"
)
_TAGS_WITH_SPACES = ("DVNAM", "DVBRN", "PRNAM", "VMNAM", "CPUMN", "CPUVN")
_INSTANCE_IDS_PER_GPU = 7
_EXAMPLE_ROWS = 60


def locate(log: Source) -> int | None:
    header = log.find(_HEADER, holding="entity ")
    return header if header is not None else log.find(_ROW, holding="gpu 0 ")


def read(log: Source, options: ReadOptions) -> RawLog:
    return next(parts(log, options, math.inf))


def parts(log: Source, options: ReadOptions, part_rows: float) -> Iterator[RawLog]:
    table = MonitorTable()
    for header, lines in sections(log, _HEADER, _first_header(log, options)):
        if table.is_full(part_rows, len(lines)):
            yield replace(_finished(table, log), goes_on=True)
        tags = header.lstrip("# ").split()[1:]
        columns = mapped(tags, [column_named(tag) for tag in tags], options.column_map)
        count = _count_of_tags(header, tags, columns, lines)
        header, tags, columns = header.rsplit(maxsplit=len(tags) - count)[0], tags[:count], columns[:count]
        rows, others = _rows(lines, header, tags)
        named = {str(int(at) + 2): column for at, column in table.used(tags, columns).items()}
        keys = {"1": Column("gpu_index", rank=-2), "0": Column("instance")}
        table.add_lines(rows.with_columns(pl.when(pl.col("0") != "").then("1").alias("0")), named | keys, others)
    yield _finished(table, log)


def _finished(table: MonitorTable, log: Source) -> RawLog:
    raw = table.finish_lines(log, _CHATTER)
    if raw.samples.is_empty():
        raise _without_samples(log)
    if command := re.search(r"dcgmi dmon\b.*\s(?:-d|--delay)[ =]?(\d{1,7})\b", log.head):
        raw.interval_s = int(command[1]) / 1000 or None
    return _with_instances_under_gpus(raw, log)


def _count_of_tags(header: str, tags: list[str], columns: list[Column | None], lines: pl.DataFrame) -> int:
    """A row may have blank cells, or a name with spaces. So the words' form comes first, and then the rows' width."""
    is_tag = [re.fullmatch(r"[A-Z][A-Z0-9#_]{1,15}", tag) is not None for tag in tags]
    if header.lstrip("# ").startswith("Entity") and is_tag[:1] == [True] and not all(is_tag):
        tags = tags[: is_tag.index(False)]
    rows = lines["padded"].head(_EXAMPLE_ROWS).str.extract(r"(GPU(?:-I)? \d+ .*)").drop_nulls()
    if (rows.str.strip_chars_end().str.len_chars() > header.rfind("".join(tags[-1:]))).any() and "  " in header:
        return len(tags)  # a value stands under the last
    return without_text_after(tags, columns, rows.str.count_matches(r"\S+").cast(pl.Int64) - 2)


def _first_header(log: Source, options: ReadOptions) -> str:
    if found := re.search(f"{_HEADER}.*", log.head, re.IGNORECASE | re.MULTILINE):
        return found[0].replace("\t", " ").rstrip()
    command = re.search(r"dcgmi dmon\b.*\s-e ?([\d,]+)", log.head)
    given = options.columns or (command[1].split(",") if command else ())
    if not given:
        raise log.refusal(
            "it has the rows of `dcgmi dmon` but not the header that names them. "
            "Give the field ids that followed -e, as in --columns 203,204,155."
        )
    return " ".join(["Entity", *(dcgm_tag(name) or name for name in given)])


def _rows(lines: pl.DataFrame, header: str, tags: list[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows as `prefix`, the entity's kind and number, and their cells; and the lines that are no rows."""
    last = str(len(tags) + 1)
    halves = pl.col("line").str.splitn("GPU", 2).struct.rename_fields(["prefix", "row"])
    cells = lines.with_columns(halves=halves).unnest("halves")
    cells = cells.with_columns(cells=split_cells(pl.col("row"), len(tags) + 2)).unnest("cells")
    is_entity = pl.col("0").is_in(["", "-I"]) & pl.col("1").cast(pl.UInt16, strict=False).is_not_null()
    is_entity = (is_entity & (pl.col("2") != "LINK").fill_null(True)).fill_null(False)
    is_whole = pl.col(last).is_not_null() & pl.col("rest").is_null()
    has_spaces = any(tag.upper() in _TAGS_WITH_SPACES for tag in tags)
    cells = cells.with_columns(is_entity=is_entity, is_row=is_entity & is_whole & (not has_spaces))
    rows, doubtful = cells.filter("is_row"), cells.filter(pl.col("is_entity") & ~pl.col("is_row"))
    for recover in (_by_offsets, _by_pattern):
        if doubtful.height:
            doubtful = recover(doubtful, header, tags)
            rows, doubtful = pl.concat([rows, doubtful.filter("is_row")]), doubtful.filter(~pl.col("is_row"))
    return rows, pl.concat([cells.filter(~pl.col("is_entity")), doubtful])


def _by_offsets(rows: pl.DataFrame, header: str, tags: list[str]) -> pl.DataFrame:
    """From DCGM 4 a missing value is printed as spaces, so only its place under the header tells which it is."""
    starts = [found.start() for found in re.finditer(r"\S+", header)][-len(tags) :]
    if "  " not in header or header.startswith("# "):
        return rows
    row = pl.col("padded").str.extract("(GPU.*)")
    fits, cells = [row.str.len_chars() > starts[-1]], []
    for position, (tag, start, end) in enumerate(zip(tags, starts, [*starts[1:], None], strict=True)):
        cell = row.str.slice(start, end - start if end else None).str.strip_chars()
        fits.append(row.str.slice(start - 1, 1) == " ")
        if tag.upper() not in _TAGS_WITH_SPACES:
            fits.append(~cell.str.contains(" ", literal=True))
        cells.append(cell.replace("", None).alias(str(position + 2)))
    return rows.with_columns(*cells, is_row=pl.all_horizontal(fits).fill_null(False))


def _by_pattern(rows: pl.DataFrame, header: str, tags: list[str]) -> pl.DataFrame:
    """Pasted text has lost its alignment, so a name with spaces is whatever the numbers leave."""
    if not any(tag.upper() in _TAGS_WITH_SPACES for tag in tags) or len(tags) > 100:
        return rows
    pattern = r"^\S* \d+ " + " ".join("(.+?)" if tag.upper() in _TAGS_WITH_SPACES else r"(\S+)" for tag in tags) + "$"
    cells = pl.col("row").str.extract_groups(pattern).struct.rename_fields([str(n + 2) for n in range(len(tags))])
    return rows.with_columns(cells.struct.unnest()).with_columns(is_row=pl.col("2").is_not_null())


def _with_instances_under_gpus(raw: RawLog, log: Source) -> RawLog:
    """dmon numbers MIG instances across all GPUs, and does not say whose they are."""
    rows = raw.samples
    if rows["instance"].null_count() == rows.height:
        raw.samples = rows.drop("instance")
        return raw
    instance, index = pl.col("instance").cast(pl.String), pl.col("gpu_index").cast(pl.String)
    gpus = rows.filter(instance.is_null())["gpu_index"].unique().to_list()
    above = pl.when(instance.is_null()).then(index).forward_fill()
    listed = re.findall(r"-> I (\d+)/\d+ .*EntityID: (\d+)", log.head)  # from `dcgmi discovery -c`
    is_nested = len(gpus) > 1 and rows.select(above.filter(instance.is_not_null()).drop_nulls().n_unique()).item() > 1
    if listed:
        parent = instance.replace_strict({entity: gpu for gpu, entity in listed}, default=listed[0][0])
    elif is_nested:
        parent = above.backward_fill()
    elif len(gpus) == 1:
        parent = pl.lit(gpus[0])
    else:
        parent = (instance.cast(pl.Int32) // _INSTANCE_IDS_PER_GPU).cast(pl.String)
        message = (
            f"dcgmi dmon does not say which GPU a MIG instance is on; {_INSTANCE_IDS_PER_GPU} ids to a GPU were "
            "assumed. Put the output of `dcgmi discovery -c` at the top of the log to settle it."
        )
        raw.notes.append(Note("assumed_gpus", message))
    raw.samples = rows.with_columns(gpu_index=pl.when(instance.is_null()).then(index).otherwise(parent))
    return raw


def _without_samples(log: Source) -> Exception:
    error = re.search(r"(?im)^.*\berror\b.*$", log.head)
    said = f" DCGM said: {error[0].strip()[:200]!r}." if error else ""
    return log.refusal(
        f"this `dcgmi dmon` log has no samples.{said} One field that the GPU lacks fails them all; "
        "these work on every GPU:\n  dcgmi dmon -e 203,204,155,164,100,150,112 > gpu.txt"
    )

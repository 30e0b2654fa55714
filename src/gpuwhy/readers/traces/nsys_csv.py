"""The `cuda_gpu_trace` report of `nsys stats`, as CSV."""

import math
import re
import unicodedata
from pathlib import Path

import polars as pl

from gpuwhy.model.result import Note
from gpuwhy.model.trace import Trace
from gpuwhy.model.words import counted
from gpuwhy.readers.logs.parse.csv_header import SEPARATORS
from gpuwhy.readers.logs.values.numbers import Spelling, plain_number
from gpuwhy.readers.logs.values.units import FACTORS, plain_unit
from gpuwhy.readers.sniff import NSYS_CSV_HEADER
from gpuwhy.readers.source import Source
from gpuwhy.readers.traces.link_launches import WORK_RECORDS, GpuFacts, Records, link_launches
from gpuwhy.readers.traces.nsys_sqlite import NSYS_AGAIN

_NS_IN: dict[str, float] = {unit: round(size_s * 1e9) for unit, size_s in FACTORS["s"].items()}
_BYTES_IN = FACTORS["bytes_s"] | {"": 1}
_EXPORT_AGAIN = "Export it again with `nsys stats --report cuda_gpu_trace --format csv REPORT.nsys-rep`."


def read_nsys_csv(source: Source) -> Trace:
    cells, units = _cells(source)
    start_ns, duration_ns = (_time_ns(name, _scale(source, name, units, _NS_IN)) for name in ("start", "duration"))
    is_fill, is_copy = (pl.col("name").str.contains(rf"(?i)^\[CUDA {word}") for word in ("memset", "memcpy"))
    pageable = pl.when(pl.col("dstmemkd") == "Pageable").then(pl.lit(" (Device -> Pageable)"))
    rows = cells.select(
        start_ns=start_ns,
        end_ns=start_ns + duration_ns,
        name=pl.concat_str("name", pageable, ignore_nulls=True),
        correlation=None,
        kind=pl.when(is_fill).then(pl.lit("fill")).when(is_copy).then(pl.lit("copy")).otherwise(pl.lit("kernel")),
        device=pl.col("device").str.extract(r"(?:^|\()(\d+)\)?$").fill_null("0"),
        stream=_number("strm"),
        blocks=math.prod(_number(f"grd{axis}", points_group=True) for axis in "xyz"),
        bytes=_number("bytes") * _scale(source, "bytes", units, _BYTES_IN),
        gpu_name=pl.col("device").str.extract(r"^(.*\S)\s*\(\d+\)$"),
    ).cast(pl.Schema(WORK_RECORDS), strict=False)
    work = rows.filter(pl.col("end_ns") >= pl.col("start_ns"), pl.col("name").cast(pl.String) != "")
    if not (work["kind"] == "kernel").any():
        raise source.refusal(f"the report has no GPU kernels with a name, a start and a duration. {NSYS_AGAIN}")
    gpus = {device: GpuFacts(name) for device, name in work.select("device", "gpu_name").unique().iter_rows()}
    message = f"{Path(source.name).name}: left out {counted(len(rows) - len(work), 'line')} with no kernel or copy."
    notes = (Note("skipped_lines", message),) if len(work) < len(rows) else ()
    records = Records(work.drop("gpu_name"), gpus=gpus)
    return Trace(link_launches(records, source.name), source.name, "Nsight Systems CSV", notes)


def _cells(source: Source) -> tuple[pl.DataFrame, dict[str, str]]:
    """Text columns under lower-case names, and the unit that each header gave."""
    text = unicodedata.normalize("NFKC", source.text().decode())
    header = NSYS_CSV_HEADER.search(text)
    if header is None or text.count('"', header.start()) % 2:
        raise source.refusal(f"the report is truncated: it ends inside a line. {_EXPORT_AGAIN}")
    table, separator = text[header.start() :].encode(), max(SEPARATORS, key=header[0].count)
    try:
        cells = pl.read_csv(table, separator=separator, infer_schema=False, truncate_ragged_lines=True)
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise source.refusal(f"the report is truncated or damaged ({cause}). {_EXPORT_AGAIN}") from error
    cells = cells.select(pl.all().str.strip_chars().replace("", None)).filter(pl.any_horizontal(pl.all().is_not_null()))
    units, columns = {}, {}
    for title in cells.columns:
        name, _, unit = re.sub(r'[ _")]', "", title.lower()).partition("(")
        units[name], columns[name] = plain_unit(unit), pl.col(title)
    wanted = ("start", "duration", "name", "device", "strm", "grdx", "grdy", "grdz", "bytes", "dstmemkd")
    cells = cells.with_columns(columns.get(name, pl.lit(None, pl.String)).alias(name) for name in wanted).select(wanted)
    if cells["name"].count() and cells["name"][-1] is None and cells["start"].tail(1).str.contains(r"^\d").all():
        raise source.refusal(f"the report is truncated: its last line has no name. {_EXPORT_AGAIN}")
    return cells, units


def _time_ns(column: str, unit_ns: float) -> pl.Expr:
    """Nanoseconds are whole, so points among their digits only group them."""
    return (_number(column, points_group=unit_ns == 1) * unit_ns).round()


def _number(column: str, *, points_group: bool = False) -> pl.Expr:
    """A spreadsheet may have grouped the digits or written a decimal comma. Only bytes always have decimals."""
    digits = pl.col(column).str.extract(r"^([-\d.,' Ee+]*\d)")
    return plain_number(digits, Spelling(is_continental=points_group), is_whole=column != "bytes")


def _scale(source: Source, column: str, units: dict[str, str], scales: dict[str, float]) -> float:
    unit = units.get(column, "")
    if unit not in scales:
        raise source.refusal(f"the unit {unit!r} of the {column} column is not known. {_EXPORT_AGAIN}")
    return scales[unit]

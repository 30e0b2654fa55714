"""The `cuda_gpu_trace` report of `nsys stats`, as CSV."""

import re
import unicodedata
from pathlib import Path

import polars as pl

from gpuwhy.model.result import Note
from gpuwhy.model.trace import Trace
from gpuwhy.model.words import counted
from gpuwhy.readers.sniff import NSYS_CSV_HEADER
from gpuwhy.readers.source import Source
from gpuwhy.readers.traces.link_launches import WORK_RECORDS, GpuFacts, Records, assemble
from gpuwhy.readers.traces.nsys_sqlite import NSYS_AGAIN

_NS_IN = {
    "ns": 1,
    "nsec": 1,
    "us": 1e3,
    "μs": 1e3,
    "usec": 1e3,
    "ms": 1e6,
    "msec": 1e6,
    "s": 1e9,
    "sec": 1e9,
}
_BYTES_IN = {"": 1, "b": 1, "kb": 1e3, "kib": 2**10, "mb": 1e6, "mib": 2**20, "gb": 1e9, "gib": 2**30}
_EXPORT_AGAIN = "Export it again with `nsys stats --report cuda_gpu_trace --format csv REPORT.nsys-rep`."


def read_nsys_csv(source: Source) -> Trace:
    cells, units = _cells(source)
    start_ns, duration_ns = (_time_ns(name, _scale(source, name, units, _NS_IN)) for name in ("start", "duration"))
    is_fill, is_copy = (pl.col("name").str.contains(rf"(?i)^\[CUDA {word}") for word in ("memset", "memcpy"))
    pageable = pl.when(pl.col("dstmemkd") == "Pageable").then(pl.lit(" (Device -> Pageable)"))
    rows = cells.select(
        start_ns=start_ns.round(),
        end_ns=start_ns.round() + duration_ns.round(),
        name=pl.concat_str("name", pageable, ignore_nulls=True),
        correlation=None,
        kind=pl.when(is_fill).then(pl.lit("fill")).when(is_copy).then(pl.lit("copy")).otherwise(pl.lit("kernel")),
        device=pl.col("device").str.extract(r"(?:^|\()(\d+)\)?$").fill_null("0"),
        stream=_number("strm"),
        blocks=_number("grdx") * _number("grdy") * _number("grdz"),
        bytes=_number("bytes") * _scale(source, "bytes", units, _BYTES_IN),
        gpu_name=pl.col("device").str.extract(r"^(.*\S)\s*\(\d+\)$"),
    ).cast(pl.Schema(WORK_RECORDS), strict=False)
    work = rows.filter(pl.col("end_ns") >= pl.col("start_ns"), pl.col("name").cast(pl.String) != "")
    if not (work["kind"] == "kernel").any():
        raise source.refusal(f"the report has no GPU kernels with a name, a start and a duration. {NSYS_AGAIN}")
    gpus = {device: GpuFacts(name) for device, name in work.select("device", "gpu_name").unique().iter_rows()}
    notes = []
    if skipped := len(rows) - len(work):
        notes.append(
            Note(
                "skipped_lines",
                f"{Path(source.name).name}: left out {counted(skipped, 'line')} with no kernel or copy.",
            )
        )
    return Trace(
        assemble(Records(work.drop("gpu_name"), gpus=gpus), source.name),
        source.name,
        "Nsight Systems CSV",
        tuple(notes),
    )


def _cells(source: Source) -> tuple[pl.DataFrame, dict[str, str]]:
    """Text columns under lower-case names, and the unit that each header gave."""
    text = unicodedata.normalize("NFKC", source.text().decode())
    try:
        header = NSYS_CSV_HEADER.search(text)
        if header is None or text.count('"', header.start()) % 2:
            raise EOFError("it ends inside a line")
        table = text[header.start() :].encode()
        cells = pl.read_csv(
            table, separator=max(",;\t|", key=header[0].count), infer_schema=False, truncate_ragged_lines=True
        )
    except (EOFError, pl.exceptions.PolarsError) as error:
        cause = str(error).splitlines()[0]
        raise source.refusal(f"the report is truncated or damaged ({cause}). {_EXPORT_AGAIN}") from error
    cells = cells.select(pl.all().str.strip_chars().replace("", None)).filter(pl.any_horizontal(pl.all().is_not_null()))
    units, columns = {}, {}
    for title in cells.columns:
        name, _, unit = re.sub(r'[ _")]', "", title.lower()).partition("(")
        units[name], columns[name] = unit, pl.col(title)
    wanted = ("start", "duration", "name", "device", "strm", "grdx", "grdy", "grdz", "bytes", "dstmemkd")
    cells = cells.with_columns(columns.get(name, pl.lit(None, pl.String)).alias(name) for name in wanted).select(wanted)
    if cells["name"].count() and cells["name"][-1] is None and cells["start"].tail(1).str.contains(r"^\d").all():
        raise source.refusal(f"the report is truncated: its last line has no name. {_EXPORT_AGAIN}")
    return cells, units


def _time_ns(column: str, unit_ns: float) -> pl.Expr:
    """Nanoseconds are whole, so points among their digits only group them."""
    grouped = pl.col(column).str.contains(r"^[1-9]\d{0,2}(\.\d{3})+$") & (unit_ns == 1)
    ungrouped = pl.col(column).str.replace_all(".", "", literal=True).cast(pl.Float64, strict=False)
    return pl.when(grouped).then(ungrouped).otherwise(_number(column)) * unit_ns


def _number(column: str) -> pl.Expr:
    """A spreadsheet may have grouped the digits or written a decimal comma."""
    text = pl.col(column).str.replace_all(r"[\s']", "").str.extract(r"^([-\d.,Ee+]+)")
    if column == "bytes":  # nsys writes three decimals here, so one mark is never a group's
        return text.str.replace(r"^(\d+),(\d+)$", "$1.$2").str.replace_all(",", "").cast(pl.Float64, strict=False)
    grouped = text.str.contains(r"^[1-9]\d{0,2}(,\d{3})+(\.\d+)?$")
    plain = pl.when(grouped).then(text.str.replace_all(",", "")).otherwise(text.str.replace(",", "."))
    return plain.cast(pl.Float64, strict=False)


def _scale(source: Source, column: str, units: dict[str, str], scales: dict[str, float]) -> float:
    unit = units.get(column, "")
    if unit not in scales:
        raise source.refusal(f"the unit {unit!r} of the {column} column is not known. {_EXPORT_AGAIN}")
    return scales[unit]

"""`nvidia-smi -q`, whole or with `-d` sections, once or in a loop."""

import re
from collections.abc import Iterator

import polars as pl

from gpuwhy.readers.logs.formats._smi_report import known_values, rows_of_report
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.time_prefix import rewritten
from gpuwhy.readers.logs.stages import POLL, RawLog
from gpuwhy.readers.source import Source

NAME = "nvidia-smi -q"
PRIORITY = 50

_GPU_LINE = r"^GPU [0-9A-Fa-f]+:[0-9A-Fa-f:.]+\s*$"
_INDENT = 4
_LEVELS = (1, 2, 3)


def locate(log: Source) -> int | None:
    starts = (log.find("=NVSMI LOG=", holding="=nvsmi log="), log.find(_GPU_LINE, holding="gpu 0000"))
    return min((start for start in starts if start is not None), default=None)


def read(log: Source, options: ReadOptions) -> RawLog:
    if margin := re.search(rf"(?m)^([ \t]+){_GPU_LINE[1:]}", log.head):  # pasted as a block of code
        log = rewritten(log, pl.col("line").str.strip_prefix(margin[1]))
    values = pl.concat(known_values(_values(lines)) for lines in _lines_by_report(log))
    path = pl.col("path")
    is_gpu, is_time = path == "bus", path == "timestamp"
    is_entry = path.is_in(["mig/gpu instance id", "process/process id"])
    values = values.with_columns(
        pl.when(is_time).then("value").forward_fill().alias("time"),
        is_time.cum_sum().alias(POLL),
        section=is_gpu.cum_sum(),
        entry=pl.when("is_within_entry").then(is_entry.cum_sum()).otherwise(0),
    ).filter(~is_time & (pl.col("section") > 0))
    gpus = values.filter(is_gpu)
    if gpus.select(pl.struct(POLL, "value").is_duplicated().any()).item():  # no line marks the polls
        gpus = gpus.with_columns(pl.int_range(pl.len()).over("value").cast(pl.UInt32).alias(POLL))
        values = values.drop(POLL).join(gpus.select("section", POLL), on="section", maintain_order="left")
    # The report lists GPUs in the order of their indexes, and does not print those.
    added = [
        gpus.with_columns(path=pl.lit("index"), value=(pl.col("value").rank("dense") - 1).cast(pl.String)),
        gpus.with_columns(path=pl.lit("timestamp"), value="time"),
    ]
    raw = rows_of_report(pl.concat([values, *added], how="diagonal_relaxed"))
    raw.skipped_lines = log.torn_lines
    return raw


def _lines_by_report(log: Source) -> Iterator[pl.DataFrame]:
    """Blocks that each start outside any section, so that every line's path is within its block."""
    held = b""
    for block in log.blocks():
        cut = block.rfind(b"\nGPU ") + 1
        if cut:
            yield pl.read_lines(held + block[:cut])
            held = b""
        held += block[cut:]
    yield pl.read_lines(held + b"\n")


def _values(lines: pl.DataFrame) -> pl.DataFrame:
    line, key, level = pl.col("line"), pl.col("key"), pl.col("level")
    lines = lines.select(line.str.replace_all("\t", " " * _INDENT, literal=True)).filter(line.str.contains(r"\S"))
    lines = lines.with_columns(
        line.str.splitn(" : ", 2).struct.rename_fields(["key", "value"]).struct.unnest(),
        level=(line.str.len_bytes() - line.str.strip_chars_start().str.len_bytes()) // _INDENT,
        is_gpu=line.str.contains(_GPU_LINE),
    ).with_columns(key.str.strip_chars(), pl.col("value").str.strip_chars())
    # A line with a value heads no section, although "HW Slowdown" and "Process ID" have lines indented under them.
    heading = pl.when(pl.col("value").is_null()).then(key + "/").otherwise(pl.lit(""))
    above = [
        pl.when(level > depth).then(pl.when(level == depth).then(heading).forward_fill()).fill_null("")
        for depth in _LEVELS
    ]
    path = pl.concat_str(*above, key)
    return lines.select(
        path=pl.when("is_gpu").then(pl.lit("bus")).otherwise(path),
        value=pl.when("is_gpu").then(key.str.strip_prefix("GPU ")).otherwise("value"),
        is_within_entry=path.str.contains(r"(?i)^(MIG Device|(Compute )?Processes)/"),
    ).drop_nulls("value")

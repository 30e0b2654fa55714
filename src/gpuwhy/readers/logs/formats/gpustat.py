"""gpustat's text, with any of its options, once or in a loop. Its `--json` is read as JSON records."""

import polars as pl

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.printed_lines import printed_lines, read_printed
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.source import Source

NAME = "gpustat"
PRIORITY = 50

_TEMPERATURE = r"(?:\d+|\?\?)[^\w ]{0,2}C,"
_TITLE = r"^(\S+) (?:[A-Z][a-z]{2} )(.*\d:\d\d:\d\d(?: \S+){0,2}?)(?: \d+\.[\d.]+| N/A)?$"
_MEMORY = r"\| (?:\d+|\?\?) ?/ ?(?:\d+|\?\?) MB"
_CELLS = {
    "gpu_index": r"^\[(\d+)\]",
    "gpu_name": r"^\[\d+\] ([^|]+?) \|[^|]*C,",
    "temp_c": r"(\d+)[^\w ]{0,2}C,",
    "gpu_util_pct": r"C,(?: \S+ %,)? (\d+) %(?: \(|, \S+ (?:/|W)| \|)",  # the fan's percentage may come first
    "encoder_util_pct": r"E: ?(\d+) %",
    "decoder_util_pct": r"D: ?(\d+) %",
    "power_w": r", (\d+) (?:/ \S+ )?W \|",
    "power_limit_w": r"/ (\d+) W \|",
    "mem_used_mib": r"\| (\d+) ?/ ?\S+ MB",
    "mem_total_mib": r"/ ?(\d+) MB",
}


def locate(log: Source) -> int | None:
    return log.find(rf"\[\d+\] .*{_TEMPERATURE} +\S+ %.* MB", holding=" mb")


def read(log: Source, options: ReadOptions) -> RawLog:
    lines = printed_lines(log)
    host, time = (pl.col("line").str.extract(_TITLE, group).forward_fill() for group in (1, 2))
    cells: dict[str, str | pl.Expr] = {**_CELLS, "gpu_host": host, "time": time}
    return read_printed(log, lines, r"^\[\d+\] ", f"{_TEMPERATURE}.*{_MEMORY}", cells)

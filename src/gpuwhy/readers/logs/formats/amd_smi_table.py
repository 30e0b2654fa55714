"""The table that plain `amd-smi` prints from ROCm 7, with two lines for each GPU."""

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.printed_lines import printed_lines, read_printed, with_next_line
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.source import Source

NAME = "amd-smi table"
PRIORITY = 50

_FIRST = r"^\| [0-9a-fA-F]{4}:[0-9a-fA-F:.]{7} "
_SECOND = r"\| \| \d+ [^|]*\|"
_CELLS = {
    "gpu_bus": r"^\| (\S+)",
    "gpu_name": r"^\| \S+ ([^|]+?) \|",
    "gpu_index": r"\| \| (\d+) ",
    "mem_util_pct": r"^\|[^|]*\| (\d+) %",
    "temp_c": r" (\d+) \S?C ",
    "ecc_uncorrected": r"(?:C|N/A) (\d+) \S+/\S+ W \|",
    "power_w": r" (\d+)/\S+ W \|",
    "power_limit_w": r"/(\d+) W \|",
    "gpu_util_pct": rf"{_SECOND} (\d+) %",
    "mem_used_mib": r" (\d+)/\d+ MB \|",
    "mem_total_mib": r"/(\d+) MB \|",
}


def locate(log: Source) -> int | None:
    return log.find(r"\| BDF +GPU-Name \| Mem-Uti", holding="mem-uti")


def read(log: Source, options: ReadOptions) -> RawLog:
    return read_printed(log, with_next_line(printed_lines(log), _FIRST), _FIRST, rf"{_SECOND}[^|]*\|$", _CELLS)

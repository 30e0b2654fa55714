"""What `radeontop --dump` writes: a line for each poll of one GPU, led by its Unix time."""

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.printed_lines import printed_lines, read_printed
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.source import Source

NAME = "radeontop"
PRIORITY = 50

_NUMBER = r"\d+[.,]\d+"  # in the user's locale
_ROW = rf"gpu {_NUMBER}%, ee {_NUMBER}%"
_CELLS = {
    "time": r"(\d{10}\.\d+): ",
    "gpu_bus": r"\bbus (\w+),",
    "gpu_util_pct": rf"\bgpu ({_NUMBER})%",
    "mem_used_mib": rf"vram \S+ ({_NUMBER})mb",
    "mem_clock_mhz": rf"mclk \S+ ({_NUMBER}ghz)",
    "sm_clock_mhz": rf"sclk \S+ ({_NUMBER}ghz)",
}


def locate(log: Source) -> int | None:
    return log.find(_ROW, holding="%, ee ")


def read(log: Source, options: ReadOptions) -> RawLog:
    return read_printed(log, printed_lines(log), _ROW, r"(%|mb|ghz)$", _CELLS)

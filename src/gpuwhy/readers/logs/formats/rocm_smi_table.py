"""The table that plain `rocm-smi` prints. Its columns have changed often, and some hold spaces, so cells go by unit."""

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.printed_lines import printed_lines, read_printed
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.source import Source

NAME = "rocm-smi table"
PRIORITY = 55  # its older header starts as that of `nvidia-smi dmon` does

_HEADER = r"\b(GPU|Device)\b.*\bTemp\b.*\bSCLK\s+MCLK\b"
_CLOCK = r"(?:\d+M[Hh]z|N/A|None)"
_FAN = r"(?:[\d.]+G\S+, x\d+ )?(?:[\d.]+%|None%?) [A-Za-z]"  # the link before it in ROCm 2, and the performance level
_SHARE = r"(?:\d+%|N/A)"
_CELLS = {
    "gpu_index": r"^(\d+)",
    "temp_c": r" ([\d.]+)(?:[^\w ]{1,2}C|[cC]) ",
    "power_w": r" ([\d.]+)W .*[a-z]",
    "sm_clock_mhz": rf" (\d+)M[Hh]z {_CLOCK} (?:{_FAN}|N/A)",
    "mem_clock_mhz": rf"{_CLOCK} (\d+)M[Hh]z (?:{_FAN}|N/A [a-z])",
    "power_limit_w": rf" ([\d.]+)W(?: {_SHARE}){{2,3}}$",
}


def locate(log: Source) -> int | None:
    return log.find(_HEADER, holding="sclk ")


def read(log: Source, options: ReadOptions) -> RawLog:
    # VRAM% is the share of memory allocated, not traffic. The oldest tables end in overdrive settings.
    cells = _CELLS | ({"gpu_util_pct": r" (\d+)%$"} if "GPU%" in log.head else {})
    return read_printed(log, printed_lines(log), rf"^\d+ .*{_CLOCK} ", rf" {_SHARE} {_SHARE}$", cells)

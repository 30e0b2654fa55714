"""What `nvitop -1` prints, in lines or in ASCII, once or in a loop."""

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.printed_lines import printed_lines, read_printed, with_next_line
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.source import Source

NAME = "nvitop screen"
PRIORITY = 55

_BAR = "[|│]"
_FIRST = rf"^{_BAR} \d+ [^|│]+ (?:On|Off|N/A) {_BAR}"
_SIZE = r"[\d.]+(?:[KMG]i)?B"
_CELLS = {
    "gpu_index": rf"^{_BAR} (\d+)",
    "gpu_name": rf"^{_BAR} \d+ ([^|│]+) (?:On|Off|N/A) {_BAR}",
    "temp_c": r" (\d+)C (?:P\d+|N/A) ",
    "power_w": r" (\d+)W / ",
    "power_limit_w": r" / (\d+)W",
    "mem_used_mib": rf"({_SIZE}) / ",
    "mem_total_mib": rf" / ({_SIZE})",
    "gpu_util_pct": rf"/ \S+ {_BAR} (\d+)% ",
    # On a wide terminal
    "mem_util_pct": r"MBW:\D*(\d+)%",
    "mem_clock_mhz": r"MBW:[^@:]*@ (\d+)MHz",
    "sm_clock_mhz": r"UTL:[^@:]*@ (\d+)MHz",
}


def locate(log: Source) -> int | None:
    return log.find(r"NVITOP \d", holding="nvitop ")


def read(log: Source, options: ReadOptions) -> RawLog:
    lines = with_next_line(printed_lines(log), _FIRST)
    return read_printed(log, lines, _FIRST, rf" / \S+ {_BAR} \S+ / \S+ {_BAR} \S+ \S+.* {_BAR}", _CELLS)

"""`nvidia-smi dmon`, with any `-s` and `-o` columns."""

import math
from collections.abc import Iterator

from gpuwhy.readers.logs.formats._smi_monitor import header_pattern, monitor_parts
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column
from gpuwhy.readers.source import Source

NAME = "nvidia-smi dmon"
PRIORITY = 50

_FIRST_COLUMNS = "pwr|sm|mclk|pviol|fb|sbecc|rxpci|temp|gtemp|gract|smutil|gi"
_HEADER = header_pattern(_FIRST_COLUMNS)
OWN_NAMES: dict[str, Column | None] = {
    "mem": Column("mem_util_pct"),
    "pviol": Column("power_violation_pct"),
    "tviol": Column("thermal_violation_pct", "ratio"),  # a flag
    # --gpm-metrics: percentages, where DCGM has ratios
    "gract": Column("gr_active_pct"),
    "smutil": Column("sm_active_pct"),
    "smocc": Column("sm_occupancy_pct"),
    "mmaact": Column("tensor_active_pct"),
    "dram": Column("dram_active_pct"),
    "fp64": Column("fp64_active_pct"),
    "fp32": Column("fp32_active_pct"),
    "fp16": Column("fp16_active_pct"),
    "pcitx": Column("pcie_tx_bytes_s", "mib/s"),
    "pcirx": Column("pcie_rx_bytes_s", "mib/s"),
    "nvltx": Column("nvlink_tx_bytes_s", "mib/s"),
    "nvlrx": Column("nvlink_rx_bytes_s", "mib/s"),
}


def locate(log: Source) -> int | None:
    return log.find(_HEADER, holding=[f"gpu {name}" for name in _FIRST_COLUMNS.split("|")])


def read(log: Source, options: ReadOptions) -> RawLog:
    return next(parts(log, options, math.inf))


def parts(log: Source, options: ReadOptions, part_rows: float) -> Iterator[RawLog]:
    return monitor_parts(log, _HEADER, OWN_NAMES, options, part_rows)

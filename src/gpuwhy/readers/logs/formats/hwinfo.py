"""HWiNFO's sensor log, in which the columns of each GPU follow one another under the same names."""

import re
from collections import deque
from collections.abc import Sequence

import polars as pl

from gpuwhy.model.fields import ClockEvent
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.csv_header import Header, find_header, split_line
from gpuwhy.readers.logs.parse.csv_rows import read_table
from gpuwhy.readers.logs.stages import REASON, RawLog
from gpuwhy.readers.logs.values.column_names import Column, column_named, key_of, may_hold_missing_fields
from gpuwhy.readers.source import Source

NAME = "HWiNFO"
PRIORITY = 35

# By name alone, since "Memory Clock" and "Core Temperatures" are the computer's.
_NAMES = {
    "gpucoreload": Column("gpu_util_pct"),
    "gpuutilization": Column("gpu_util_pct", rank=1),
    "gputotalusage": Column("gpu_util_pct", rank=1),
    "gpud3dusage": Column("gpu_util_pct", rank=2),
    "gpumemorycontrollerload": Column("mem_util_pct"),
    "gpumemorycontrollerutilization": Column("mem_util_pct", rank=1),
    "gpuvideoengineload": Column("encoder_util_pct"),
    "gpupower": Column("power_w"),
    "totalboardpowertbp": Column("power_w", rank=1),
    "totalgraphicspowertgp": Column("power_w", rank=2),
    "gpuasicpower": Column("power_w", rank=3),
    "gpuchippower": Column("power_w", rank=4),
    "gpuppt": Column("power_w", rank=5),
    "gpupowertotal": Column("power_w", rank=6),
    "igpupower": Column("power_w", rank=7),
    "gpupptlimit": Column("power_limit_w"),
    "gpushaderclock": Column("sm_clock_mhz", rank=1),
    "gpuclockeffective": Column("sm_clock_mhz", rank=2),
    "gputhermaldiode": Column("temp_c", rank=1),
    "gputemperaturehw": Column("temp_c", rank=2),
    "gpucoretemperature": Column("temp_c", rank=3),
    "gpuglobaltemperature": Column("temp_c", rank=4),
    "gpuhbmtemperature": Column("mem_temp_c", rank=1),
    "gpumemorytemperature": Column("mem_temp_c", rank=2),
    "gpuclock": Column("sm_clock_mhz"),
    "gpumemoryclock": Column("mem_clock_mhz"),
    "gputemperature": Column("temp_c"),
    "gpumemoryjunctiontemperature": Column("mem_temp_c"),
    "gpumemoryallocated": Column("mem_used_mib"),
    "gpumemoryusage": Column("mem_used_mib", rank=2),
    "gpud3dmemorydedicated": Column("mem_used_mib", rank=1),
    "performancelimitpower": Column(f"{REASON}{ClockEvent.SW_POWER_CAP.name}"),
    "performancelimitthermal": Column(f"{REASON}{ClockEvent.SW_THERMAL_SLOWDOWN.name}"),
    "performancelimitutilization": Column(f"{REASON}{ClockEvent.GPU_IDLE.name}"),
}
_SENSOR = r"[di]?GPU \[#(\d+)\]: ([^:]*)"
_MOST_COLUMNS_APART = 40  # within one GPU's columns


def locate(log: Source) -> Header | None:
    def is_header(names: Sequence[str]) -> bool:
        is_timed_so = {"date", "time"} <= {name.lower() for name in names}
        return is_timed_so and any(key_of(name) in _NAMES and name.endswith("]") for name in names)

    return find_header(log, is_header)


def read(log: Source, options: ReadOptions) -> RawLog:
    header = locate(log)
    assert header is not None
    # When logging stops, HWiNFO adds a last line that names the sensor of each column.
    last_line = b"".join(deque(log.blocks(), maxlen=1)).rstrip().rpartition(b"\n")[2].decode()
    sensors = [re.match(_SENSOR, cell) for cell in _sensors_in(last_line, header)]
    indexes = [sensor[1] if sensor else None for sensor in sensors] if any(sensors) else None
    raw = read_table(log, header, lambda names: _columns(names, indexes), options)
    of_gpus = [name for name in raw.ignored_columns if "GPU" in name.upper()]  # the others are the computer's
    raw.ignored_columns = may_hold_missing_fields(of_gpus, raw.samples.columns)
    if re.search(_SENSOR, last_line):
        raw.skipped_lines = max(raw.skipped_lines - 1, 0)
    if indexes and "gpu_index" in raw.samples.columns:
        names = {sensor[1]: sensor[2].strip() for sensor in sensors if sensor}
        name = pl.col("gpu_index").cast(pl.String).replace_strict(names, default=None)
        raw.samples = raw.samples.with_columns(gpu_name=name)
    return raw


def _sensors_in(line: str, header: Header) -> Sequence[str]:
    """One for each column, or none. They may lack quotes though they hold commas, as a drive with [C:, D:] does."""
    unquoted = re.split(rf"{re.escape(header.separator)}(?! |[^\[\]]{{0,60}}\])", line)
    for cells in (split_line(line, header.separator), unquoted):
        if _width(cells) == _width(header.names):
            return cells
    return ()


def _width(cells: Sequence[str]) -> int:
    return max((position for position, cell in enumerate(cells) if cell.strip()), default=0)


def _columns(names: Sequence[str], indexes: list[str | None] | None) -> list[Column | None]:
    columns: list[Column | None] = []
    gpu, seen, last = 0, set[str](), 0
    for position, name in enumerate(names):
        if name.lower() in ("date", "time"):
            columns.append(column_named(name))
            continue
        column, key = _NAMES.get(key_of(name)), key_of(name)
        if column and column.target != "gpu_util_pct" and "%" in name and not column.target.endswith("pct"):
            column = None
        if column and seen and (key in seen or position - last > _MOST_COLUMNS_APART):
            gpu, seen = gpu + 1, set()
        if column:
            seen, last = seen | {key}, position
        index = str(gpu) if indexes is None else indexes[position] if position < len(indexes) else None
        unit = "f" if name.upper().endswith("F]") else None
        columns.append(column._replace(gpu=index, unit=unit) if column and index else None)
    return columns

"""Any CSV whose columns the catalogue knows by an alias, as those of `nvidia-smi --query-gpu` and its process list."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from gpuwhy.readers.logs.formats.nvidia_smi_dmon import OWN_NAMES as DMON_NAMES
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.csv_header import SAMPLE_LINES, Header, find_header, given_header, split_line
from gpuwhy.readers.logs.parse.csv_rows import table_parts
from gpuwhy.readers.logs.parse.time_prefix import column_of_times, with_times_carried_down
from gpuwhy.readers.logs.stages import TIMES, RawLog
from gpuwhy.readers.logs.values.column_names import Column, key_of, mapped, name_columns
from gpuwhy.readers.source import Source

NAME = "CSV"
PRIORITY = 0

_SMI_PREFIXES = ("utilization.", "power.", "clocks.", "clocks_event_", "clocks_throttle_", "temperature.", "memory.")
_SMI_KEYS = ("timestamp", "index", "name", "uuid", "pci.bus_id", "pstate")
_TEXT_AFTER_UNIT = r"^(\w+\.[\w.]+ \[[%\w]+\])[^\[\]]+$"  # a job's own output, at the end of nvidia-smi's header


def locate(log: Source) -> int | None:
    header = _header(log, ReadOptions())
    if header is None:
        return None
    # A title such as "GPU power, run 2" has no rows of its own width, and gives way to any format below it.
    first_row = split_line(log.head[header.first_row :].partition("\n")[0], header.separator)
    return (
        header.start
        if header.first_row and abs(len(first_row) - len(header.names)) * 4 <= len(header.names)
        else len(log.head)
    )


def is_nvidia_smis(log: Source) -> bool:
    """Whether the header of `nvidia-smi --query-gpu` comes first, but for comments, and has rows under it."""
    line = next((line for line in log.head.split("\n", SAMPLE_LINES) if not line.startswith("#")), "")
    is_theirs = all(name in _SMI_KEYS or name.startswith((*_SMI_PREFIXES, "enforced.")) for name in line.split(", "))
    return is_theirs and locate(log) == log.head.find(line)


def read(log: Source, options: ReadOptions) -> RawLog:
    return next(parts(log, options, math.inf))


def parts(log: Source, options: ReadOptions, part_rows: float) -> Iterator[RawLog]:
    header = given_header(log, options.columns) if options.columns else _header(log, options)
    if header is None:
        raise log.refusal("no column is a GPU reading, even with --map. Check the names on its left side.")
    columns = mapped(header.names, columns_named(header.names), options.column_map)
    if not any(column and column.target in ("time", "date") for column in columns):
        unknown = [at for at, column in enumerate(columns_named(header.names)) if not column and not columns[at]]
        if name := column_of_times(log, header, unknown):
            options = replace(options, column_map={name: "time", **options.column_map})
    log, gpu_count = with_times_carried_down(log, header) or (log, 1)
    tables = table_parts(log, header, columns_named, options, part_rows if gpu_count == 1 else math.inf)
    return (_completed(raw, header, gpu_count) for raw in tables)


def _completed(raw: RawLog, header: Header, gpu_count: int) -> RawLog:
    times = [name for name in TIMES if name in raw.samples]
    if gpu_count > 1 and times and not {"gpu_index", "gpu_uuid", "gpu_bus"} & set(raw.samples.columns):
        raw.samples = raw.samples.with_columns(gpu_index=pl.int_range(pl.len()).over(times) % gpu_count)
    if "process_mem_mib" in raw.samples.columns:
        raw.format = "nvidia-smi compute-apps"
    elif any(name.lower().startswith(_SMI_PREFIXES) for name in header.names):
        raw.format = "nvidia-smi CSV"
    return raw


def _header(log: Source, options: ReadOptions) -> Header | None:
    def readings(names: Sequence[str]) -> int:
        columns = mapped(names, columns_named(names), options.column_map)
        is_process_list = any(column and column.target == "pid" for column in columns) and len(names) > 1
        return sum(column.is_reading for column in columns if column) or is_process_list

    return find_header(log, readings)


def columns_named(names: Sequence[str]) -> list[Column | None]:
    names = [re.sub(_TEXT_AFTER_UNIT, r"\1", name) for name in names]
    columns = name_columns(names)
    keys = [key_of(name) for name in names]
    if "gpu" in keys and "pid" not in keys and {"gtemp", "pviol", "pclk"} & set(keys):  # dmon --format csv
        return [DMON_NAMES.get(key, column) for key, column in zip(keys, columns, strict=True)]
    if "pid" in keys and not any(key.startswith(("utilization", "power", "gpuutil")) for key in keys):
        # In a list of processes, the name and the memory are the process's.
        own = {"name": "process_name", "usedmemory": "process_mem_mib"}
        return [Column(own[key]) if key in own else column for key, column in zip(keys, columns, strict=True)]
    others = ("pid", "process_name", "process_mem_mib")
    return [None if column and column.target in others else column for column in columns]

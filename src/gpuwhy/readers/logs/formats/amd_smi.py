"""`amd-smi metric` and `amd-smi monitor`, with `--csv` or `--json`."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.csv_header import Header, find_header
from gpuwhy.readers.logs.parse.json_documents import JSON_START, Record, flattened, objects_in, read_csv_or_json
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.logs.values.column_names import Column, column_named
from gpuwhy.readers.source import Source

NAME = "amd-smi"
PRIORITY = 40

_TELLING = ("gfx_activity", "gfx_usage", "socket_power", "hotspot_temperature", "gfx_0_clk", "used_vram", "gfx")
_OWN_NAMES = {
    "gfx": Column("gpu_util_pct"),
    "umc_usage": Column("mem_util_pct"),
    "encoder": Column("encoder_util_pct"),
    "decoder": Column("decoder_util_pct"),
    "max_power": Column("power_limit_w"),
    "gfx_0_clk": Column("sm_clock_mhz"),
    "gfx_0_max_clk": Column("max_sm_clock_mhz"),
    "mem_0_clk": Column("mem_clock_mhz"),
    "mem_0_max_clk": Column("max_mem_clock_mhz"),
    "edge": Column("temp_c"),
    "hotspot": Column("temp_c", rank=1),
    "market_name": Column("gpu_name"),
    "single_bit_ecc": Column("ecc_corrected"),
    "double_bit_ecc": Column("ecc_uncorrected"),
    "total_energy_consumption": Column("energy_total_j"),
}


def locate(log: Source) -> int | Header | None:
    if '"gpu":' in log.head:
        return log.find(JSON_START) if any(f'"{key}":' in log.head for key in _TELLING) else None
    return find_header(log, lambda names: {"gpu"} < {name.lower() for name in names} & {"gpu", *_TELLING})


def read(log: Source, options: ReadOptions) -> RawLog:
    raw = read_csv_or_json(log, locate(log), _records, _columns, options)
    raw.ignored_columns = []  # hundreds, none of them a field
    return raw


def _records(document: dict[str, Any]) -> Iterator[Record]:
    return map(flattened, objects_in(document.get("gpu_data", document)))


def _columns(names: Sequence[str]) -> list[Column | None]:
    paths = [name.lower().split(".") for name in names]
    # `mem` is a utilization in `monitor`, beside `gfx`, and a temperature in `metric`.
    own = _OWN_NAMES | {"mem": Column("mem_util_pct" if ["gfx"] in paths else "mem_temp_c")}
    return [
        own.get("_".join(path[-2:])) or own.get(path[-1]) or (column_named(path[-1]) if len(path) <= 2 else None)
        for path in paths
    ]

"""What amd-smi calls each reading, in all of its forms."""

from collections.abc import Sequence

import polars as pl

from gpuwhy.readers.logs.stages import LABEL, RawLog
from gpuwhy.readers.logs.values.column_names import Column, column_named, may_hold_missing_fields

_PARTITION = f"{LABEL}xcp"
_HOT_PARTS = ("socket_thermal", "prochot", "vr_thermal", "hbm_thermal")
_OWN_NAMES = {
    **dict.fromkeys(("gfx", "gfx%", "gfx_util"), Column("gpu_util_pct", "%")),
    **dict.fromkeys(("umc_usage", "mem%", "mem_util"), Column("mem_util_pct", "%")),
    **dict.fromkeys(("encoder", "enc%", "enc_util"), Column("encoder_util_pct", "%")),
    **dict.fromkeys(("decoder", "dec%", "dec_util"), Column("decoder_util_pct", "%")),
    **dict.fromkeys(("max_power", "socket_power_limit"), Column("power_limit_w")),
    # Shares of the interval, where DCGM's PVIOL and TVIOL are counters.
    **dict.fromkeys(("pviol", "ppt_violation_activity", "ppt_violation_percent"), Column("power_violation_pct")),
    **dict.fromkeys(("tviol", "phot_tviol", "vr_tviol", "hbm_tviol"), Column("thermal_violation_pct")),
    **{f"{part}_violation_activity": Column("thermal_violation_pct") for part in _HOT_PARTS},
    "gfx_0_clk": Column("sm_clock_mhz"),
    "gfx_0_max_clk": Column("max_sm_clock_mhz"),
    "mem_0_clk": Column("mem_clock_mhz"),
    "mem_0_max_clk": Column("max_mem_clock_mhz"),
    "edge": Column("temp_c"),
    **dict.fromkeys(("hotspot", "gpu_t"), Column("temp_c", rank=1)),
    "mem_t": Column("mem_temp_c"),
    "market_name": Column("gpu_name"),
    **dict.fromkeys(("single_bit_ecc", "single_ecc"), Column("ecc_corrected")),
    **dict.fromkeys(("double_bit_ecc", "double_ecc"), Column("ecc_uncorrected")),
    "total_energy_consumption": Column("energy_total_j", "j"),
    "xcp": Column(_PARTITION),
}


def amd_columns(names: Sequence[str]) -> list[Column | None]:
    paths = [name.lower().replace(" ", "_").split(".") for name in names]
    # `mem` is a utilization in `monitor`, beside `gfx` or its own clock, and a temperature in `metric`.
    is_monitor = ["gfx"] in paths or ["mem_clock"] in paths
    own = _OWN_NAMES | {"mem": Column("mem_util_pct", "%") if is_monitor else Column("mem_temp_c")}
    return [
        own.get("_".join(path[-2:])) or own.get(path[-1]) or (column_named(path[-1]) if len(path) <= 2 else None)
        for path in paths
    ]


def tidied(raw: RawLog) -> RawLog:
    """With one row for each GPU, which its partitions would repeat, and without hundreds of names in a note."""
    if _PARTITION in raw.samples:
        xcp = pl.col(_PARTITION).cast(pl.String).cast(pl.Int64, strict=False)
        lowest = xcp.min().over("gpu_index") if "gpu_index" in raw.samples else xcp.min()
        raw.samples = raw.samples.filter(xcp.is_null() | (xcp == lowest)).drop(_PARTITION)
    raw.ignored_columns = may_hold_missing_fields(raw.ignored_columns, raw.samples.columns)
    return raw

"""What `nvidia-smi -q` and `-q -x` share: the same report, with each value at the end of a path."""

import polars as pl

from gpuwhy.readers.logs.parse.wide_table import WideTable
from gpuwhy.readers.logs.stages import POLL, REASON, RawLog
from gpuwhy.readers.logs.values.column_names import Column

# For each target, its paths in the text and in the XML, best first.
_PATHS = {
    "time": "timestamp",
    "gpu_index": "index",
    "gpu_bus": "bus",
    "gpu_name": "product name",
    "gpu_uuid": "gpu uuid, uuid",
    "gpu_util_pct": "utilization/gpu, utilization/gpu util",
    "mem_util_pct": "utilization/memory, utilization/memory util",
    "encoder_util_pct": "utilization/encoder, utilization/encoder util",
    "decoder_util_pct": "utilization/decoder, utilization/decoder util",
    "power_w": "power/power draw, power/average power draw, power/instantaneous power draw, power/instant power draw",
    "power_limit_w": "power/enforced power limit, power/current power limit, power/power limit",
    "default_power_limit_w": "power/default power limit",
    "sm_clock_mhz": "clocks/sm, clocks/sm clock, clocks/graphics, clocks/graphics clock",
    "mem_clock_mhz": "clocks/memory, clocks/mem clock",
    "max_sm_clock_mhz": "max clocks/sm, max clocks/sm clock",
    "max_mem_clock_mhz": "max clocks/memory, max clocks/mem clock",
    "app_sm_clock_mhz": "applications clocks/graphics, applications clocks/graphics clock",
    "temp_c": "temperature/gpu current temp, temperature/gpu temp, temperature/gpu",
    "mem_temp_c": "temperature/memory current temp, temperature/memory temp",
    "temp_margin_c": "temperature/gpu t.limit temp, temperature/gpu temp tlimit",
    "slowdown_temp_c": "temperature/gpu slowdown temp, temperature/gpu temp slow threshold",
    "mem_used_mib": "fb memory usage/used, memory usage/used",
    "mem_free_mib": "fb memory usage/free, memory usage/free",
    "mem_total_mib": "fb memory usage/total, memory usage/total",
    "pcie_tx_bytes_s": "pci/tx throughput, pci/tx util",
    "pcie_rx_bytes_s": "pci/rx throughput, pci/rx util",
    "pcie_gen": "pci/gpu link info/pcie generation/current, pci/pci gpu link info/pcie gen/current link gen",
    "pcie_width": "pci/gpu link info/link width/current, pci/pci gpu link info/link widths/current link width",
    "ecc_corrected": "ecc errors/volatile/dram correctable, ecc errors/volatile/single bit/total",
    "ecc_uncorrected": "ecc errors/volatile/dram uncorrectable, ecc errors/volatile/double bit/total",
    "power_violation_s": "counters/sw power capping, counters/sw power cap",
    "thermal_violation_s": "counters/sw thermal slowdown, counters/sw therm slowdown",
    "power_brake_s": "counters/hw power braking, counters/hw power brake",
    f"{REASON}GPU_IDLE": "reasons/idle, reasons/gpu idle",
    f"{REASON}APPLICATIONS_CLOCKS_SETTING": "reasons/applications clocks setting",
    f"{REASON}SW_POWER_CAP": "reasons/sw power cap",
    f"{REASON}HW_SLOWDOWN": "reasons/hw slowdown",
    f"{REASON}SYNC_BOOST": "reasons/sync boost",
    f"{REASON}SW_THERMAL_SLOWDOWN": "reasons/sw thermal slowdown",
    f"{REASON}HW_THERMAL_SLOWDOWN": "reasons/hw thermal slowdown",
    f"{REASON}HW_POWER_BRAKE_SLOWDOWN": "reasons/hw power brake slowdown",
    f"{REASON}DISPLAY_CLOCK_SETTING": "reasons/display clock setting, reasons/display clocks setting",
    "instance": "mig/gpu instance id",
    "pid": "process/process id, process/pid",
    "process_name": "process/name, process/process name",
    "process_mem_mib": "process/used gpu memory, process/used memory",
}
_SHORTENINGS = (
    (r"^clocks (?:event|throttle) reasons counters/(?:clocks event reasons counters )?", "counters/"),
    (r"^clocks (?:event|throttle) reasons/(?:clocks (?:event|throttle) reason )?", "reasons/"),
    (r"^(?:gpu )?power readings/", "power/"),
    (r"^(?:mig device|mig devices/mig device)/fb memory", "fb memory"),
    (r"^(?:mig device|mig devices/mig device)/", "mig/"),
    (r"^(?:compute )?processes/(?:process info/)?", "process/"),
)
_COLUMNS = {
    path: Column(target, rank=rank) for target, paths in _PATHS.items() for rank, path in enumerate(paths.split(", "))
}
_OF_GPU = ("timestamp", "index", "bus", "gpu uuid", "uuid")


def known_values(values: pl.DataFrame) -> pl.DataFrame:
    """Of the values by `path`, those that are read, with the path as `rows_of_report` knows it."""
    paths = values["path"].unique()
    short = paths.str.to_lowercase().str.replace_all("_", " ", literal=True)
    for pattern, replacement in _SHORTENINGS:
        short = short.str.replace(pattern, replacement)
    is_known = short.is_in(list(_COLUMNS))
    path = pl.col("path").replace_strict(
        paths.filter(is_known), short.filter(is_known), default=None, return_dtype=pl.String
    )
    return values.with_columns(path).drop_nulls("path")


def rows_of_report(values: pl.DataFrame) -> RawLog:
    """`values` has `path` and `value`, with the poll, the `section` of a GPU, and the `entry` within it.

    Entry 0 is the GPU itself; its MIG instances and processes have one each.
    """
    if values.is_empty():
        return RawLog()
    cells = values.pivot("path", index=[POLL, "section", "entry"], values="value", aggregate_function="first")
    names = {path: str(position) for position, path in enumerate(cells.columns) if path in _COLUMNS}
    of_gpu = [names[path] for path in _OF_GPU if path in names]
    cells = cells.rename(names).with_columns(pl.col(name).first(ignore_nulls=True).over("section") for name in of_gpu)
    if "mig/gpu instance id" in names:  # compute instances share their GPU instance's memory
        instance = pl.col(names["mig/gpu instance id"])
        cells = cells.filter(instance.is_null() | pl.struct("section", instance).is_first_distinct())
    table = WideTable(has_certain_units=True)
    table.add(cells, {name: _COLUMNS[path] for path, name in names.items()})
    return table.finish()

"""The recording format, as far as its writer and its reader must agree. docs/recording.md describes it.

The first line is a JSON header that names each table's columns. Every other line is one row: the table's name, the
time, the cells and ROW_END, separated by tabs. Readers go by the header, so new tables and columns need no new version.
"""

VERSION_KEY = "gpuwhy_recording"
VERSION = 1
SEPARATOR = "\t"
ROW_END = ";"  # tells a whole row from one that was cut inside its last cell

# What costs the driver or the host more than microseconds is read no more often than this.
SLOW_INTERVAL_S = 1.0
MOST_FRAMES = 30_000

# Notes that say that much of a run may be missing from its recording.
DRIVER_HUNG, UNFINISHED = "driver_hung", "unfinished_recording"
READINGS_END = "its readings end there"  # in a `gpu_lost` note, unless the GPU was lost before the recording began

POLL_FIELDS = ("gpu_util_pct", "mem_util_pct", "sm_clock_mhz", "power_w", "clock_events")
STATUS_FIELDS = (
    "mem_clock_mhz",
    "app_sm_clock_mhz",
    "power_limit_w",
    "temp_c",
    "mem_temp_c",
    "temp_margin_c",
    "mem_used_mib",
    "encoder_util_pct",
    "decoder_util_pct",
    "pcie_gen",
    "pcie_width",
    "pcie_tx_bytes_s",
    "pcie_rx_bytes_s",
)
COUNTER_FIELDS = (
    "energy_total_j",
    "power_violation_s",
    "thermal_violation_s",
    "power_brake_s",
    "ecc_corrected",
    "ecc_uncorrected",
)
ENGINE_FIELDS = (
    "gr_active_pct",
    "sm_active_pct",
    "sm_occupancy_pct",
    "tensor_active_pct",
    "dram_active_pct",
    "fp64_active_pct",
    "fp32_active_pct",
    "fp16_active_pct",
)
LINK_FIELDS = ("pcie_tx_bytes_s", "pcie_rx_bytes_s", "nvlink_tx_bytes_s", "nvlink_rx_bytes_s")

# The columns of `Telemetry.host`. In those ending in `_pct`, 100 is one core, except in `cores_busy_pct`.
HOST_COLUMNS = (
    "cores",  # that the job may use, by affinity and cgroup quota
    "cores_busy_pct",  # how busy anyone kept the cores of its affinity; 100 is all of them
    "iowait_pct",
    "disk_read_bytes_s",
    "net_read_bytes_s",
    "job_cpu_pct",
    "main_process_pct",  # the busiest process that is no loader worker
    "main_thread_pct",  # the busiest thread outside the loader workers
    "workers",  # loader workers that ran or waited for I/O
    "workers_cpu_pct",
    "job_blocked",  # the job's processes that were waiting for I/O at that instant
    "job_read_bytes_s",
)

# Each table's columns after `time_s`. `gpu` is a position in the header's `gpus`.
TABLES: dict[str, tuple[str, ...]] = {
    "poll": ("gpu", *POLL_FIELDS),
    "status": ("gpu", *STATUS_FIELDS),
    "counters": ("gpu", *COUNTER_FIELDS),
    "profile": ("gpu", *ENGINE_FIELDS, *LINK_FIELDS),
    "xid": ("gpu", "xid"),
    "buffer": ("gpu", "field", "ages_ms", "values"),
    "instance": ("gpu", "instance", "mem_used_mib", "mem_total_mib"),
    "instance_profile": ("gpu", "instance", *ENGINE_FIELDS),
    "process": ("gpu", "pid", "name", "gpu_util_pct", "mem_used_mib", "in_job"),
    "host": HOST_COLUMNS,
    "frame": ("id", "caller", "file", "line", "function", "in_loop", "source"),
    "stacks": ("gpu", "pid", "rank", "samples", "span_ms", "busy_ms", "stacks", "empty_ms", "unsure_ms"),
    "trace": ("starting_s", "tracing_s", "stopping_s"),
    "exit": ("status",),
    "mark": ("name",),
    "late": ("polls",),
    "hang": ("gpu", "length_s"),
    "note": ("code", "message"),
    "end": (),
}

"""Memory and time against the length of a run. With --week, also a week's recording, which takes 8 GB of disk."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import GPUWHY, against, measure

GPUS, POLLS_PER_S, HOUR_S, START_UNIX_S = 8, 10, 3600, 1_767_000_000
LIMITS = {"max_sm_clock_mhz": 1410, "power_limit_w": 400, "default_power_limit_w": 400, "mem_total_mib": 40960}
TABLES = {
    "poll": "gpu gpu_util_pct mem_util_pct sm_clock_mhz power_w clock_events",
    "status": "gpu mem_clock_mhz power_limit_w temp_c mem_temp_c mem_used_mib pcie_gen pcie_width",
    "counters": "gpu energy_total_j power_violation_s thermal_violation_s ecc_corrected ecc_uncorrected",
    "profile": "gpu gr_active_pct sm_active_pct sm_occupancy_pct tensor_active_pct dram_active_pct fp32_active_pct",
    "buffer": "gpu field ages_ms values",
    "process": "gpu pid name gpu_util_pct mem_used_mib in_job",
    "host": "cores cores_busy_pct job_cpu_pct main_process_pct main_thread_pct",
    "frame": "id caller file line function in_loop source",
    "stacks": "gpu pid rank samples span_ms busy_ms stacks empty_ms unsure_ms",
}
FRAMES = ("batch = load(step)", "loss = model(batch)", "evaluate(model)")


def an_hour():
    """Simulated training at 10 Hz: steady work, spells of stalls, and a pause every half hour."""
    import numpy as np
    import polars as pl

    poll, gpu = np.divmod(np.arange(HOUR_S * POLLS_PER_S * GPUS), GPUS)
    random, pauses = np.random.default_rng(0), poll % 18_000 < 300
    busy = ~pauses & ((poll // 6_000 % 3 != 1) | (poll % 40 >= 12))

    def reading(working, resting, noise):
        return np.where(busy, working - np.abs(random.normal(0, noise, len(busy))), resting)

    levels = {"util": (100, 0, 2), "memory": (55, 0, 6), "clock": (1380, 1410, 40), "temp": (70, 55, 2)}
    whole = {name: reading(*level).round().astype(int) for name, level in levels.items()}
    power = reading(402, 80.5, 12).round(2)
    time_s = poll / POLLS_PER_S + gpu / 1e3
    return pl.DataFrame({"time_s": time_s, "gpu": gpu, "busy": busy, "pauses": pauses, "power": power, **whole})


def write_csv(file, hours: int) -> None:
    import polars as pl

    units = {"util": "%", "memory": "%", "power": "W", "clock": "MHz"}
    names = "utilization.gpu [%], utilization.memory [%], power.draw [W], clocks.current.sm [MHz]"
    file.write(f"timestamp, index, name, temperature.gpu, {names}\n".encode())
    cells = (pl.format("{} " + unit, name) for name, unit in units.items())
    rest = pl.concat_str("gpu", pl.lit("NVIDIA A100-SXM4-40GB"), "temp", *cells, separator=", ")
    rows = an_hour().select("time_s", rest=" " + rest)
    for hour in range(hours):
        stamp = ((pl.col("time_s") + START_UNIX_S + hour * HOUR_S) * 1e3).round().cast(pl.Datetime("ms"))
        lines = rows.select(stamp.dt.strftime("%Y/%m/%d %H:%M:%S%.3f"), "rest")
        lines.write_csv(file, include_header=False, quote_style="never")


def write_recording(file, hours: int) -> None:
    """As `gpuwhy run` writes it, with the driver's buffers, the profiling fields and the probe's stacks."""
    import polars as pl

    gpus = [{"index": at, "uuid": f"GPU-{at}", "name": "NVIDIA A100-SXM4-40GB", "limits": LIMITS} for at in range(GPUS)]
    header = {"gpuwhy_recording": 1, "start_unix_s": START_UNIX_S, "interval_s": 0.1, "program": "python", "gpus": gpus}
    header["tables"] = {name: ["time_s", *columns.split()] for name, columns in TABLES.items()}
    frames = (f"frame\t0\t{at}\t0\t/job/train.py\t{at}\tmain\t1\t{text}\t;\n" for at, text in enumerate(FRAMES, 1))
    file.write((json.dumps(header) + "\n" + "".join(frames)).encode())

    def table(name, rows, pattern, *cells):
        rest = pl.format(pattern.replace(" ", "\t").replace("+", " ") + "\t;", *cells)
        return rows.select(table=pl.lit(name), time_s="time_s", rest=rest)

    busy, util, gpu = pl.col("busy").cast(int), pl.col("util"), pl.col("gpu")
    polls = an_hour().with_columns(energy=(pl.col("power") / POLLS_PER_S).cum_sum().over("gpu"))
    slow = polls.filter(pl.int_range(pl.len()) // GPUS % POLLS_PER_S == POLLS_PER_S - 1)
    ages, draws = "+".join(map(str, range(980, -1, -20))), "+".join(["{}"] * 50)
    line = pl.when("busy").then(2).when("pauses").then(3).otherwise(1)
    stretches = gpu, gpu + 100, gpu, util, line, 100 - util
    every_hour = [
        table("poll", polls, "{} {} {} {} {} {}", gpu, util, "memory", "clock", "power", busy * 4),
        table("stacks", polls, "{} {} {} 10 100 {} {} {} 0", *stretches),
        table("status", slow, "{} 1215 400 {} {} 31000 4 16", gpu, "temp", "temp"),
        table("profile", slow, "{} {} {} {} {} {} {}", gpu, util, busy * 90, busy * 40, busy * 60, busy * 35, busy * 5),
        table("buffer", slow, f"{{}} power_w {ages} {draws}", gpu, *["power"] * 50),
        table("process", slow, "{} {} python {} 30000 1", gpu, gpu + 100, util),
        table("host", slow.filter(gpu == 0), "64 {} 800 100 100", busy + 12),
    ]
    for hour in range(hours):
        energy = pl.col("energy") + hour * (pl.col("energy").max().over("gpu"))
        rows = pl.concat([*every_hour, table("counters", slow, "{} {} 0 0 0 0", gpu, energy.round(3))])
        rows = rows.sort("time_s", maintain_order=True).with_columns(pl.col("time_s") + hour * HOUR_S)
        rows.write_csv(file, include_header=False, separator="\t", quote_style="never", float_precision=4)


def written(folder: str, suffix: str, hours: int) -> Path:
    path = Path(folder) / f"{hours}h{suffix}"
    subprocess.run([sys.executable, __file__, path, str(hours)], check=True)  # which keeps this process small
    return path


def main() -> None:
    print(f"{GPUS} simulated GPUs at {POLLS_PER_S} Hz; CPU time and peak memory for 1 hour and for 10")
    for name, suffix in (("A recording", ".gpuwhy"), ("nvidia-smi CSV", ".csv")):
        with tempfile.TemporaryDirectory() as folder:
            logs = [written(folder, suffix, hours) for hours in (1, 10)]
            print(f"{name}, {logs[0].stat().st_size / 1e6:.0f} MB an hour")
            for command, count in (("diagnose", 1), ("compare", 2), ("fleet", 1)):
                one, ten = (measure(GPUWHY, command, *[log] * count, runs=1) for log in logs)
                costs = f"{one.cpu_s:5.1f} s {one.peak_mb:5.0f} MB, {ten.cpu_s:5.1f} s {ten.peak_mb:5.0f} MB"
                print(f"  {command:8} {costs}; memory grew {against(ten.peak_mb / one.peak_mb, 1.5)}", flush=True)
    if "--week" in sys.argv:
        with tempfile.TemporaryDirectory() as folder:
            week = measure(GPUWHY, "diagnose", written(folder, ".gpuwhy", 7 * 24), runs=1)
        print(f"A week's recording: {week.cpu_s:.0f} s; memory in GB {against(week.peak_mb / 1e3, 1)}")


if __name__ == "__main__":
    if sys.argv[2:]:
        with Path(sys.argv[1]).open("wb") as output:
            (write_csv if sys.argv[1].endswith(".csv") else write_recording)(output, int(sys.argv[2]))
    else:
        main()

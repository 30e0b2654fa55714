"""Simulated logs whose right answers are known."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gpuwhy.model.telemetry import Gpu, Telemetry

A100 = "NVIDIA A100-SXM4-40GB"
POWER_CAP, SW_THERMAL = 0x4, 0x20
_SMI_COLUMNS = {
    "gpu_util_pct": "utilization.gpu [%]",
    "mem_util_pct": "utilization.memory [%]",
    "sm_clock_mhz": "clocks.current.sm [MHz]",
    "power_w": "power.draw [W]",
    "power_limit_w": "enforced.power.limit [W]",
    "temp_c": "temperature.gpu",
}


@dataclass(frozen=True)
class Stretch:
    """So many seconds of the same readings."""

    seconds: int
    gpu_util_pct: float = 100
    mem_util_pct: float = 25
    sm_clock_mhz: float = 1410
    power_w: float = 300
    power_limit_w: float = 400
    temp_c: float = 60
    clock_events: int = 0


def idle(seconds):
    return Stretch(seconds, 0, 0, 210, 55, temp_c=35)


def capped(seconds, clock_mhz, limit_w=400):
    return Stretch(seconds, sm_clock_mhz=clock_mhz, power_w=limit_w, power_limit_w=limit_w, clock_events=POWER_CAP)


def hot(seconds, clock_mhz):
    return Stretch(seconds, sm_clock_mhz=clock_mhz, power_w=250, temp_c=88, clock_events=SW_THERMAL)


def telemetry(*gpus, name=A100, without=()):
    """Each of `gpus` is a list of stretches, sampled once a second."""
    tables = []
    for position, stretches in enumerate(gpus):
        rows = pl.DataFrame([vars(stretch) for stretch in stretches for _ in range(stretch.seconds)])
        rows = rows.drop("seconds", *without).cast(pl.Float64)
        tables.append(rows.select(pl.lit(position, pl.UInt32).alias("gpu"), _times(len(rows)), pl.all()))
    samples = pl.concat(tables).with_columns(pl.col("^clock_events$").cast(pl.Int64))
    return Telemetry(tuple(Gpu(str(at), name=name) for at in range(len(gpus))), samples, source="log.csv")


def recorded(*gpus, exit_status=0, **options):
    """As `gpuwhy run` gives it: from a command's start to its end."""
    return replace(telemetry(*gpus, **options), exit_status=exit_status)


def logged(stretches, **options):
    """As a logger gives it that began before the job and ended after it."""
    return telemetry([idle(10), *stretches, idle(10)], **options)


def noisy(gpus, samples, *, name=A100, seed=0):
    """Training that stalls and throttles at random: the most that a chart can be asked to draw."""
    random, count = np.random.default_rng(seed), gpus * samples
    is_idle = np.repeat(random.random(count // 20 + 1) < 0.3, 20)[:count]
    columns = {
        "gpu": np.repeat(np.arange(gpus, dtype=np.uint32), samples),
        "time_s": np.tile(np.arange(samples) * 1.003, gpus),
        "gpu_util_pct": np.where(is_idle, 0, random.uniform(60, 100, count)),
        "mem_util_pct": np.where(is_idle, 0, random.uniform(10, 60, count)),
        "sm_clock_mhz": random.uniform(1000, 1410, count),
        "power_w": random.uniform(100, 400, count),
        "power_limit_w": random.uniform(300, 400, count),
        "temp_c": random.uniform(40, 90, count),
        "clock_events": random.choice([0, POWER_CAP, SW_THERMAL, 0x8, 0x2], count),
    }
    return Telemetry(tuple(Gpu(str(at), name=name) for at in range(gpus)), pl.DataFrame(columns), source="log.csv")


def write_csv(path, log):
    """As nvidia-smi would."""
    rows = log.samples.sort("time_s", "gpu")
    stamps = pl.datetime(2026, 1, 15, 9) + pl.duration(milliseconds=(pl.col("time_s") * 1e3).round().cast(pl.Int64))
    columns = [pl.col(field).round(2).alias(header) for field, header in _SMI_COLUMNS.items() if field in rows.columns]
    if "clock_events" in rows.columns:
        bits = {events: f"0x{events:016X}" for events in rows["clock_events"].unique()}
        columns.append(pl.col("clock_events").replace_strict(bits).alias("clocks_event_reasons.active"))
    timestamp = stamps.dt.strftime("%Y/%m/%d %H:%M:%S%.3f").alias("timestamp")
    rows.select(timestamp, pl.col("gpu").alias("index"), pl.lit(log.gpus[0].name).alias("name"), *columns).write_csv(
        path
    )
    return path


def _times(count):
    return pl.Series("time_s", np.arange(count, dtype=np.float64))

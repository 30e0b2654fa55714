"""Finds the jobs whose memory and activity would fit a MIG slice, or a smaller GPU of the same fleet."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.fleet.report.usage import HOUR_US
from gpuwhy.model.devices import Device, device_in_log

HEADROOM = 1.25  # for memory and activity alike: samples miss the peaks
LEAST_US = HOUR_US / 2  # a shorter job may not have reached its peak

# The smaller MIG profiles by model, as patterns of its name. A name's number is about a twentieth over what is usable.
_PROFILES = {
    r"A30\b": ("1g.6gb", "2g.12gb"),
    r"A100.*40GB": ("1g.5gb", "2g.10gb", "3g.20gb"),
    r"A100.*80GB|H100 (80GB|PCIe)|H800": ("1g.10gb", "2g.20gb", "3g.40gb"),
    r"H100 NVL": ("1g.12gb", "2g.24gb", "3g.47gb"),
    r"\bH200": ("1g.18gb", "2g.35gb", "3g.71gb"),
}
_MIB_PER_GB = 950


@dataclass(frozen=True)
class _Offer:
    name: str
    memory_mib: float
    speed: float  # as a share of the job's own GPU
    freed: float  # of each hour on that GPU
    is_in_fleet: bool


def with_smaller_gpu(jobs: pl.DataFrame, gpus: pl.DataFrame, mig_profiles: Collection[str]) -> pl.DataFrame:
    """With `fits` and `freed_us`. Only for a job that works on one whole GPU, which it has to itself."""
    whole_us = pl.col("whole_us")
    is_eligible = (
        (pl.col("gpus").list.len() == 1)
        & (pl.col("asked_count").fill_null(1) <= 1)
        & (pl.col("sliced_us") + pl.col("shared_us") == 0)
        & (whole_us >= LEAST_US)
        & (pl.col("idle_us") + pl.col("waiting_us") + pl.col("unknown_us") < th.MOSTLY * whole_us)
        & (pl.col("used_gpus").list.len() == 1)
    )
    model = pl.col("gpus").list.first().replace_strict(gpus["gpu_key"], gpus["name"], return_dtype=pl.String)
    jobs = jobs.with_columns(model=pl.when(is_eligible).then(model))
    devices = {name: device for name in sorted(gpus["name"].drop_nulls().unique()) if (device := device_in_log(name))}
    fits, freed = [pl.lit(None, pl.String)], [pl.lit(None, pl.Float64)]
    for name, device in devices.items():
        offers = _offers(device, list(devices.values()), mig_profiles)
        for offer in sorted(offers, key=lambda offer: (not offer.is_in_fleet, offer.memory_mib, offer.speed)):
            is_room = HEADROOM * pl.col("peak_memory_mib") <= offer.memory_mib
            is_fit = (pl.col("model") == name) & is_room & (HEADROOM * pl.col("peak_load_pct") <= 100 * offer.speed)
            fits.append(pl.when(is_fit).then(pl.lit(offer.name)))
            freed.append(pl.when(is_fit).then(offer.freed))
    return jobs.with_columns(fits=pl.coalesce(fits), freed_us=pl.coalesce(freed) * whole_us)


def _offers(own: Device, in_fleet: Collection[Device], mig_profiles: Collection[str]) -> Iterator[_Offer]:
    profiles = next((names for pattern, names in _PROFILES.items() if re.search(pattern, own.name)), ())
    for profile in profiles:
        slices, memory_gb = map(int, re.findall(r"\d+", profile))
        share = slices / (4 if len(profiles) == 2 else 7)
        speed = min(share, memory_gb / own.memory_gb)  # bandwidth goes with memory
        yield _Offer(f"a {profile} MIG slice", memory_gb * _MIB_PER_GB, speed, 1 - share, profile in mig_profiles)
    for other in in_fleet:
        rates = [other.dram_gb_s / own.dram_gb_s, other.fp32_tflops / own.fp32_tflops]
        rates.append((other.fp16_tflops or other.fp32_tflops) / (own.fp16_tflops or own.fp32_tflops))
        if other.memory_gb <= own.memory_gb and (speed := min(rates)) < 1 and other.dram_gb_s < own.dram_gb_s:
            yield _Offer(f"one {other.name}", other.memory_gb * _MIB_PER_GB, speed, 1.0, is_in_fleet=True)

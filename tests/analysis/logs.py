"""Writes small simulated logs and diagnoses them through the public API."""

import csv

import numpy as np

import gpuwhy

A100 = "NVIDIA A100-SXM4-40GB"
IDLE = {"gpu_util_pct": 0, "mem_util_pct": 0, "power_w": 55, "sm_clock_mhz": 210}
MATMUL = {"gpu_util_pct": 100, "mem_util_pct": 45, "power_w": 350, "sm_clock_mhz": 1410}
STREAM = {"gpu_util_pct": 100, "mem_util_pct": 95, "power_w": 260, "sm_clock_mhz": 1410}
STALL = {"gpu_util_pct": 0, "mem_util_pct": 0, "power_w": 80, "sm_clock_mhz": 1410}
SPIN = {"gpu_util_pct": 100, "mem_util_pct": 0, "power_w": 84, "sm_clock_mhz": 1410}


def rows(count, base=None, **readings):
    return [{**(base or {}), **readings} for _ in range(count)]


def write_log(path, *gpus, interval_s=1.0, name=A100):
    """One list of rows for each GPU. Power wobbles a little, as a live sensor's does."""
    fields = list(dict.fromkeys(field for gpu in gpus for row in gpu for field in row))
    noise = np.random.default_rng(7)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, ["timestamp", "index", *(["name"] if name else []), *fields])
        writer.writeheader()
        for at in range(max(map(len, gpus))):
            for index, gpu in enumerate(gpus):
                if at < len(gpu):
                    row = {"timestamp": f"{1_767_000_000 + at * interval_s:.3f}", "index": index, **gpu[at]}
                    if row.get("power_w"):
                        row["power_w"] = round(row["power_w"] + noise.uniform(-0.2, 0.2), 3)
                    writer.writerow({**row, **({"name": name} if name else {})})
    return path


def diagnoser(folder):
    def diagnose(*gpus, interval_s=1.0, name=A100, **options):
        return gpuwhy.diagnose(write_log(folder / "log.csv", *gpus, interval_s=interval_s, name=name), **options)

    return diagnose


def codes(diagnosis):
    return [finding.code for finding in diagnosis.findings]


def finding(diagnosis, code):
    assert code in codes(diagnosis)
    return next(found for found in diagnosis.findings if found.code == code)


def alarms(diagnosis):
    return [found.code for found in diagnosis.findings if found.severity != "info"]


def bottlenecks(gpu):
    return [phase.bottleneck for phase in gpu.phases]

"""Builds and scripts the stand-ins for NVML, CUDA and dcgmi. Every reading is invented.

A GPU is a dict of the keys in nvml.c. A value is a number, or {from_s: number} for one that changes.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
COMPILER = shutil.which("cc") if sys.platform == "linux" else None

IDLE_T4 = {"model": 0, "util": 0, "mem_util": 0, "clock": 300, "max_clock": 1590, "power": 10, "idle_power": 28}
IDLE_T4 |= {"limit": 70, "temp": 40, "used": 0, "total": 15360, "events": 1, "pcie": 0, "energy": 5e6}
IDLE_T4 |= {"process_util": 1}
BUSY = IDLE_T4 | {"util": 98, "mem_util": 30, "clock": 1590, "power": 58, "temp": 62, "used": 6000, "events": 0}
POWER_CAPPED = BUSY | {"util": 100, "mem_util": 45, "clock": 780, "power": 69.5, "events": 4, "pcie": 20}
STARVED = BUSY | {"period": 0.5, "duty": 0.3}
FOLLOWING = BUSY | {"window": 0.2, "mem_util": 0, "power": 30}  # as busy as the job keeps the CUDA stand-in
GPM = BUSY | {"model": 2, "clock": 1980, "max_clock": 1980, "power": 520, "limit": 700, "total": 81559, "pcie": 100}
GPM |= {"gpm": 1, "sm": 90, "tensor": 4, "dram": 70}
MIG = {key: value for key, value in GPM.items() if key not in ("util", "mem_util", "process_util")}
MIG |= {"mig": 2, "tensor": 70, "dram": 20}


def uuid_of(gpu, instance=0):
    return f"{'MIG' if instance else 'GPU'}-{gpu + 1:07}{instance}-aaaa-4bbb-8ccc-000000000000"


def build_library(folder, *, old_driver=False):
    folder.mkdir(parents=True, exist_ok=True)
    flags = ["-O1", "-shared", "-fPIC", *["-DOLD_DRIVER"] * old_driver]
    subprocess.run([COMPILER, *flags, "-o", folder / "libnvidia-ml.so.1", HERE / "nvml.c", "-lm"], check=True)
    subprocess.run([COMPILER, *flags, "-o", folder / "libcuda.so.1", HERE / "cuda.c"], check=True)
    return folder


def machine(folder, library, gpus, *, processes=(), dcgmi=None):
    """The environment variables of a machine with these GPUs. A process is (gpu, instance, pid, MiB, utilization)."""
    folder.mkdir(parents=True, exist_ok=True)
    steps = [
        f"{index} {key} {from_s} {value}\n"
        for index, gpu in enumerate(gpus)
        for key, values in gpu.items()
        for from_s, value in (values if isinstance(values, dict) else {0: values}).items()
    ]
    (folder / "script").write_text("".join(steps))
    (folder / "processes").write_text("".join(" ".join(map(str, process)) + "\n" for process in processes))
    if dcgmi is not None:
        (folder / "dcgmi.json").write_text(json.dumps(dcgmi))
        (folder / "dcgmi").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{HERE / "dcgmi.py"}" "$@"\n')
        (folder / "dcgmi").chmod(0o755)
    # A real dcgmi must not be asked about invented GPUs.
    path = [entry for entry in os.get_exec_path() if not Path(entry, "dcgmi").exists()]
    return {"STANDIN": str(folder), "LD_LIBRARY_PATH": str(library), "PATH": os.pathsep.join([str(folder), *path])}

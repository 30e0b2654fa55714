"""What recording costs the machine: 8 scripted GPUs at 10 Hz, beside a bare nvidia-ml-py loop and nvitop's collector.

The stand-in answers in microseconds, so this is the cost on the Python side. A real driver adds its own to every row.
For nvitop's row, install nvitop or set NVITOP_PYTHON to an interpreter that has it.
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from measuring import GPUWHY, against

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.recorder import standin

GPUS, WARM_UP_S, MEASURED_S = 8, 5, 30
MOST_NVML_PCT, MOST_MB, MOST_GROWTH_MB = 2.0, 50.0, 0.5

# The same calls at the same rates, with nothing converted or written.
BARE_LOOP = """
import itertools, time, pynvml as nv
nv.nvmlInit()
handles = [nv.nvmlDeviceGetHandleByIndex(i) for i in range(nv.nvmlDeviceGetCount())]
start = time.monotonic()
for poll in itertools.count(1):
    for h in handles:
        rates = nv.nvmlDeviceGetUtilizationRates(h)
        rates.gpu, rates.memory, nv.nvmlDeviceGetClockInfo(h, 1), nv.nvmlDeviceGetCurrentClocksEventReasons(h)
        nv.nvmlDeviceGetFieldValues(h, [186])[0].value.uiVal
        if poll % 10:
            continue
        nv.nvmlDeviceGetMemoryInfo(h, nv.nvmlMemory_v2).used, nv.nvmlDeviceGetClockInfo(h, 2)
        nv.nvmlDeviceGetApplicationsClock(h, 0), nv.nvmlDeviceGetEnforcedPowerLimit(h)
        nv.nvmlDeviceGetTemperatureV(h, 0), nv.nvmlDeviceGetTotalEnergyConsumption(h)
        nv.nvmlDeviceGetEncoderUtilization(h), nv.nvmlDeviceGetDecoderUtilization(h)
        nv.nvmlDeviceGetCurrPcieLinkGeneration(h), nv.nvmlDeviceGetCurrPcieLinkWidth(h)
        [nv.nvmlDeviceGetPcieThroughput(h, i) + nv.nvmlDeviceGetTotalEccErrors(h, i, 0) for i in (0, 1)]
        [field.value.ullVal for field in nv.nvmlDeviceGetFieldValues(h, [74, 269, 270, 271])]
        seen_us = int((time.time() - 1) * 1e6)
        [s.sampleValue.uiVal for kind in (0, 1, 2) for s in nv.nvmlDeviceGetSamples(h, kind, seen_us)[1]]
        nv.nvmlDeviceGetComputeRunningProcesses_v3(h), nv.nvmlDeviceGetProcessUtilization(h, seen_us)
    time.sleep(max(0, start + poll / 10 - time.monotonic()))
"""
NVITOP = """
import time, nvitop
collector = nvitop.ResourceMetricCollector(interval=0.1)
with collector("run"):
    while True:
        time.sleep(1)
        collector.collect()
"""
JOB = """
import os, time
for _ in range(7):
    if not os.fork():
        break
time.sleep(600)
"""


@dataclass(frozen=True)
class Usage:
    gpu_side_s: float
    host_side_s: float
    rss_mb: float


def usage_of(processes: list[psutil.Process]) -> Usage:
    """CPU time from the scheduler's nanoseconds; the recorder names the thread that polls the host."""
    seconds = {True: 0.0, False: 0.0}
    for process in processes:
        for task in Path(f"/proc/{process.pid}/task").iterdir():
            is_host = (task / "comm").read_text().strip() == "gpuwhy-host"
            seconds[is_host] += int((task / "schedstat").read_text().split()[0]) / 1e9
    return Usage(seconds[False], seconds[True], sum(process.memory_info().rss for process in processes) / 1e6)


def observe(commands: dict[str, list[str]], environment: dict[str, str]) -> dict[str, tuple[Usage, Usage]]:
    """All run side by side, so that they meet the same machine."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    tops = {name: psutil.Popen(words, env=environment, process_group=0, **quiet) for name, words in commands.items()}
    try:
        time.sleep(WARM_UP_S)
        own = {
            name: [p for p in (top, *top.children()) if p == top or JOB not in p.cmdline()]
            for name, top in tops.items()
        }
        before = {name: usage_of(processes) for name, processes in own.items()}
        time.sleep(MEASURED_S)
        if ended := [name for name, top in tops.items() if top.poll() is not None]:
            raise SystemExit(f"{ended[0]} ended early")
        return {name: (before[name], usage_of(processes)) for name, processes in own.items()}
    finally:
        for top in tops.values():
            if top.poll() is None:
                os.killpg(top.pid, 15)
            top.wait()


def main() -> None:
    if not standin.COMPILER:
        print("Skipped: the NVML stand-in needs Linux and a C compiler.")
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        processes = [(gpu, 0, os.getpid(), 6000, 90) for gpu in range(GPUS)]
        library = standin.build_library(folder / "lib")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("CUDA_", "SLURM_"))}
        environment |= standin.machine(folder, library, [standin.POWER_CAPPED] * GPUS, processes=processes)
        commands = {
            "gpuwhy record": [GPUWHY, "record", "-o", str(folder / "record")],
            "gpuwhy run": [GPUWHY, "run", "--", sys.executable, "-c", JOB],
            "bare nvidia-ml-py": [sys.executable, "-c", BARE_LOOP],
        }
        peer = os.environ.get("NVITOP_PYTHON", sys.executable)
        if subprocess.run([peer, "-c", "import nvitop"], capture_output=True).returncode:
            print("nvitop is not installed, so its row is left out.")
        else:
            commands["nvitop collector"] = [peer, "-c", NVITOP]
        usages = observe(commands, environment)
        size_mb_h = (folder / "record").stat().st_size / 1e6 / (WARM_UP_S + MEASURED_S) * 3600
    report(usages, size_mb_h)


def report(usages: dict[str, tuple[Usage, Usage]], size_mb_h: float) -> None:
    print(f"{GPUS} scripted GPUs at 10 Hz for {MEASURED_S} s; CPU in % of one core; run's job has 8 processes")
    print(f"{'':20}{'NVML':>8}{'host':>8}{'MB':>8}{'growth':>8}")
    rows = {}
    for name, (before, after) in usages.items():
        nvml_pct = 100 * (after.gpu_side_s - before.gpu_side_s) / MEASURED_S
        host_pct = 100 * (after.host_side_s - before.host_side_s) / MEASURED_S
        rows[name] = nvml_pct, after.rss_mb, after.rss_mb - before.rss_mb
        host = f"{host_pct:.2f}" if host_pct else "-"
        print(f"{name:20}{nvml_pct:8.2f}{host:>8}{after.rss_mb:8.1f}{after.rss_mb - before.rss_mb:8.2f}")
    worst = [max(column) for column in zip(rows["gpuwhy record"], rows["gpuwhy run"], strict=True)]
    print("NVML and writing, %:", against(worst[0], MOST_NVML_PCT))
    print("Memory, MB:", against(worst[1], MOST_MB))
    print("Growth, MB:", against(worst[2], MOST_GROWTH_MB))
    print(f"The recording grows by {size_mb_h:.0f} MB an hour.")


if __name__ == "__main__":
    main()

"""`gpuwhy fleet` on a simulated week of 100 and of 1,000 GPUs at 30 s, beside a pandas group-by.

The files are the hardest layout for a split by host: one for each day, with all hosts in order of time.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
from measuring import GPUWHY, Cost, against

DAYS, INTERVAL_S, GPUS_PER_HOST = 7, 30, 8
SAMPLES = DAYS * 86_400 // INTERVAL_S
SIZES = (100, 1000)
MOST_GB = 2.0
MOST_COST_RATIO = 1.15  # of the CPU time for each row, from the small fleet to the large
WORKERS = 2  # fixed, so that memory compares between machines

# Only hours, idle samples and energy: no phases, causes, jobs or check for duplicates.
PANDAS = """
import sys
import pandas as pd

rows = pd.read_parquet(sys.argv[1], columns=["UUID", "namespace", "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_POWER_USAGE"])
rows["idle"] = rows["DCGM_FI_DEV_GPU_UTIL"] < 5
sums = rows.groupby("namespace", dropna=False).agg(
    gpus=("UUID", "nunique"), samples=("idle", "size"), idle=("idle", "sum"), watts=("DCGM_FI_DEV_POWER_USAGE", "sum")
)
print(sums.sum().to_json())
"""


def main() -> None:
    print(f"Simulated: {DAYS} days at {INTERVAL_S} s. Memory is the peak of all processes together.")
    print(f"{'':<28}{'rows':>12}{'wall s':>9}{'CPU s':>9}{'MB':>8}")
    costs = []
    for gpus in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, __file__, folder, str(gpus)], check=True)
            cost, answer = _measure_tree(GPUWHY, "fleet", folder, "--workers", str(WORKERS), "--json")
            _print_row(f"gpuwhy fleet, {gpus:,} GPUs", gpus, cost)
            _require(answer["gpu_hours"], gpus * DAYS * 24, "GPU-hours")
            costs.append(cost)
            _beside_pandas(folder, gpus, answer)
    print(f"Peak GB: {against(costs[-1].peak_mb / 1000, MOST_GB)}")
    ratio = (costs[-1].cpu_s / SIZES[-1]) / (costs[0].cpu_s / SIZES[0])
    print(f"CPU time for each row, large over small: {against(ratio, MOST_COST_RATIO)}")


def _beside_pandas(folder: str, gpus: int, answer: dict) -> None:
    if not (find_spec("pandas") and find_spec("pyarrow")):
        print('pandas group-by: skipped, as it needs pandas and pyarrow (pip install ".[bench]")')
        return
    cost, sums = _measure_tree(sys.executable, "-c", PANDAS, folder)
    _print_row(f"pandas group-by, {gpus:,} GPUs", gpus, cost)
    _require(answer["energy_kwh"], sums["watts"] * INTERVAL_S / 3.6e6, "kWh")


def _measure_tree(*command: str) -> tuple[Cost, dict]:
    """measuring.measure gives the peak of the largest process. Here several run at once, so they are polled."""
    with tempfile.TemporaryFile() as output:
        start_s, before = time.perf_counter(), psutil.Process().cpu_times()
        process, peak_bytes = psutil.Popen(command, stdout=output), 0
        while process.poll() is None:
            with suppress(psutil.Error):
                members = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in members))
            time.sleep(0.02)
        wall_s, after = time.perf_counter() - start_s, psutil.Process().cpu_times()
        if process.returncode:
            raise SystemExit(f"{command[0]} failed.")
        cpu_s = after.children_user + after.children_system - before.children_user - before.children_system
        output.seek(0)
        return Cost(wall_s, cpu_s, peak_bytes / 1e6), json.load(output)


def _require(found: float, expected: float, what: str) -> None:
    if abs(found - expected) > 1e-6 * expected:
        raise SystemExit(f"gpuwhy found {found} {what}, and there are {expected}.")


def _print_row(name: str, gpus: int, cost: Cost) -> None:
    print(f"{name:<28}{gpus * SAMPLES:>12,}{cost.wall_s:>9.1f}{cost.cpu_s:>9.1f}{cost.peak_mb:>8,.0f}", flush=True)


def _write_days(folder: Path, gpus: int) -> None:
    import polars as pl

    sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
    from simulated_fleet import START_UNIX_S, host_table

    with tempfile.TemporaryDirectory() as hosts:
        for host, first in enumerate(range(0, gpus, GPUS_PER_HOST)):
            rows = host_table(host, gpus=GPUS_PER_HOST, samples=SAMPLES, interval_s=INTERVAL_S)
            rows.filter(pl.col("gpu") < gpus - first).write_parquet(Path(hosts, f"{host:05}.parquet"))
        for day in range(DAYS):
            rows = pl.scan_parquet(hosts).filter((pl.col("timestamp") - START_UNIX_S) // 86_400 == day).collect()
            rows.sort("timestamp", maintain_order=True).write_parquet(folder / f"day-{day}.parquet")


if __name__ == "__main__":
    if len(sys.argv) == 3:  # in a process of its own, whose memory is then given back
        _write_days(Path(sys.argv[1]), int(sys.argv[2]))
    else:
        main()

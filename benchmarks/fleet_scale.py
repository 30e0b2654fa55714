"""`gpuwhy fleet` on a simulated week of 100 and of 1,000 GPUs at 30 s, beside a pandas group-by.

The files are the hardest layout for a split by host: one for each day, with all hosts in order of time.
Then 100,000 jobs are joined from sacct's output, beside the same files without it.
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
MOST_JOIN_RATIO = 1.2
JOB_SCALE = 0.054  # of the simulated jobs' lengths, for 100 jobs a GPU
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
    for labels in ("with", "without"):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, __file__, folder, str(SIZES[-1]), labels], check=True)
            _join(Path(folder), f"{labels} job labels", "--workers", str(WORKERS))
            if find_spec("distributed"):
                _join_on_dask(Path(folder), f"{labels} job labels, on Dask")


def _join(folder: Path, name: str, *where: str) -> None:
    days, sacct = sorted(map(str, folder.glob("*.parquet"))), folder / "sacct.txt"
    print(f"{len(sacct.read_text().splitlines()) - 1:,} jobs, {name}:")
    alone, _ = _measure_tree(GPUWHY, "fleet", *days, *where, "--json")
    joined, answer = _measure_tree(GPUWHY, "fleet", *days, str(sacct), *where, "--json")
    _print_row("  samples alone", SIZES[-1], alone)
    _print_row("  with sacct's output", SIZES[-1], joined)
    _require(answer["allocated_gpu_hours"], float((folder / "held_hours").read_text()), "allocated GPU-hours", 1e-3)
    print(f"  Unassigned: {answer['unassigned_gpu_hours'] / answer['allocated_gpu_hours']:.0%}")
    print(f"  CPU time, joined over alone: {against(joined.cpu_s / alone.cpu_s, MOST_JOIN_RATIO)}")
    print(f"  Peak GB: {against(joined.peak_mb / 1000, MOST_GB)}")


def _join_on_dask(folder: Path, name: str) -> None:
    from distributed import LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with LocalCluster(n_workers=WORKERS, env={"POLARS_MAX_THREADS": "1"}, **options) as cluster:
        _join(folder, name, "--scheduler", cluster.scheduler_address, "--scratch", str(folder))


def _beside_pandas(folder: str, gpus: int, answer: dict) -> None:
    if not (find_spec("pandas") and find_spec("pyarrow")):
        print('pandas group-by: skipped, as it needs pandas and pyarrow (pip install ".[bench]")')
        return
    cost, sums = _measure_tree(sys.executable, "-c", PANDAS, folder)
    _print_row(f"pandas group-by, {gpus:,} GPUs", gpus, cost)
    _require(answer["energy_kwh"], sums["watts"] * INTERVAL_S / 3.6e6, "kWh")


def _measure_tree(*command: str) -> tuple[Cost, dict]:
    """measuring.measure gives the peak of the largest process. Here several run at once, so they are polled."""
    dask_workers = psutil.Process().children(recursive=True)

    def used_s() -> float:
        own = psutil.Process().cpu_times()
        return own.children_user + own.children_system + sum(sum(one.cpu_times()[:2]) for one in dask_workers)

    with tempfile.TemporaryFile() as output:
        start_s, before_s = time.perf_counter(), used_s()
        process, peak_bytes = psutil.Popen(command, stdout=output), 0
        while process.poll() is None:
            with suppress(psutil.Error):
                members = [process, *process.children(recursive=True), *dask_workers]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in members))
            time.sleep(0.02)
        wall_s, cpu_s = time.perf_counter() - start_s, used_s() - before_s
        if process.returncode:
            raise SystemExit(f"{command[0]} failed.")
        output.seek(0)
        return Cost(wall_s, cpu_s, peak_bytes / 1e6), json.load(output)


def _require(found: float, expected: float, what: str, within: float = 1e-6) -> None:
    if abs(found - expected) > within * expected:
        raise SystemExit(f"gpuwhy found {found} {what}, and there are {expected}.")


def _print_row(name: str, gpus: int, cost: Cost) -> None:
    print(f"{name:<28}{gpus * SAMPLES:>12,}{cost.wall_s:>9.1f}{cost.cpu_s:>9.1f}{cost.peak_mb:>8,.0f}", flush=True)


def _write_days(folder: Path, gpus: int, job_labels: str | None = None) -> None:
    """With `job_labels`, "with" or "without", it is a Slurm cluster."""
    import polars as pl

    sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
    from simulated_fleet import START_UNIX_S, as_slurm, host_table

    jobs = []
    with tempfile.TemporaryDirectory() as hosts:
        for host, first in enumerate(range(0, gpus, GPUS_PER_HOST)):
            rows = host_table(
                host,
                gpus=GPUS_PER_HOST,
                samples=SAMPLES,
                interval_s=INTERVAL_S,
                job_scale=JOB_SCALE if job_labels else 1,
            )
            rows = rows.filter(pl.col("gpu") < gpus - first)
            if job_labels:
                rows, records = as_slurm(rows, INTERVAL_S, first_id=1 + sum(map(len, jobs)))
                rows = rows if job_labels == "with" else rows.drop("hpc_job")
                jobs.append(records)
            rows.write_parquet(Path(hosts, f"{host:05}.parquet"))
        for day in range(DAYS):
            rows = pl.scan_parquet(hosts).filter((pl.col("timestamp") - START_UNIX_S) // 86_400 == day).collect()
            rows.sort("timestamp", maintain_order=True).write_parquet(folder / f"day-{day}.parquet")
    if jobs:
        records = pl.concat(jobs)
        records.write_csv(folder / "sacct.txt", separator="|")
        (folder / "held_hours").write_text(str(2 * (records["End"] - records["Start"]).sum() / 3600))


if __name__ == "__main__":
    if len(sys.argv) > 2:  # in a process of its own, whose memory is then given back
        _write_days(Path(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
    else:
        main()

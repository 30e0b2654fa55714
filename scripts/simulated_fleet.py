"""A simulated Kubernetes cluster as dcgm-exporter's default fields would show it. No figure here was measured.

Run as a script, it writes the bundled example: python scripts/simulated_fleet.py
"""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

START_UNIX_S = 1_772_409_600  # Monday, 2 March 2026
MODEL, MEMORY_MIB, TOP_CLOCK_MHZ = "NVIDIA A100-SXM4-80GB", 81_000, 1410
HOT_CLOCK_MHZ, HOT_EVERY = 1005, 97  # one GPU in this many has a blocked air duct
EXAMPLE = Path(__file__).parents[1] / "src" / "gpuwhy" / "examples" / "cluster.csv.gz"


@dataclass(frozen=True)
class Workload:
    namespace: str | None
    name: str | None
    chance: float
    hours: float  # typical length
    util_pct: float  # while it works
    mem_util_pct: float
    power_w: float
    memory_mib: int
    duty: float = 1.0  # the chance that a sample catches it working
    stops_after: float = 1.0  # the share of its length after which it only holds the GPU


WORKLOADS = (
    Workload(None, None, 0.20, 5, 0, 0, 0, 0),
    Workload("llm", "pretrain", 0.22, 18, 98, 52, 350, 74_000),
    Workload("llm", "finetune", 0.04, 8, 100, 0, 98, 61_000),  # hung in a collective
    Workload("vision", "resnet", 0.10, 9, 96, 45, 320, 31_000),
    Workload("vision", "segmenter", 0.13, 10, 85, 35, 260, 18_000, duty=0.45),
    Workload("research", "notebook", 0.17, 12, 90, 40, 280, 2_500, stops_after=0.12),
    Workload("serving", "chatbot", 0.07, 24, 70, 55, 230, 72_000, duty=0.04),
    Workload("serving", "embedder", 0.07, 16, 93, 80, 300, 40_000),
)


def host_table(host: int, *, gpus: int, samples: int, interval_s: int, job_scale: float = 1.0) -> pl.DataFrame:
    """One host's samples, the same whatever else is simulated. Each job takes a pair of GPUs."""
    random = np.random.default_rng(host)
    tables = []
    for first in range(0, gpus, 2):
        jobs = _schedule(random, samples, interval_s / job_scale)
        tables += [
            _gpu_table(random, host * gpus + gpu, jobs, interval_s) for gpu in range(first, min(first + 2, gpus))
        ]
    return pl.concat(tables).select(
        "timestamp",
        pl.lit(f"node{host:03}").alias("Hostname"),
        (pl.col("number") % gpus).alias("gpu"),
        pl.format("GPU-{}-0000-4000-8000-000000000000", pl.col("number").cast(pl.String).str.zfill(8)).alias("UUID"),
        pl.lit(MODEL).alias("modelName"),
        pl.exclude("timestamp", "number"),
    )


def _schedule(random: np.random.Generator, samples: int, interval_s: float) -> list[tuple[Workload, int, str | None]]:
    jobs, left = [], samples
    while left:
        workload = WORKLOADS[random.choice(len(WORKLOADS), p=[one.chance for one in WORKLOADS])]
        length = min(left, max(1, round(workload.hours * random.uniform(0.4, 1.6) * 3600 / interval_s)))
        jobs.append((workload, length, workload.name and f"{workload.name}-{random.integers(16**5):05x}"))
        left -= length
    return jobs


def _gpu_table(
    random: np.random.Generator, number: int, jobs: list[tuple[Workload, int, str | None]], interval_s: int
) -> pl.DataFrame:
    lengths = [length for _, length, _ in jobs]
    count, job_at = sum(lengths), np.repeat(np.arange(len(jobs)), lengths)

    def each(attribute: str) -> np.ndarray:
        return np.array([getattr(workload, attribute) for workload, _, _ in jobs])[job_at]

    progress = np.concatenate([np.arange(length) / length for length in lengths])
    works = (each("util_pct") > 0) & (random.random(count) < each("duty")) & (progress < each("stops_after"))
    load = works * random.normal(1, 0.015, count)
    power_w = np.where(works, each("power_w") * load, 62 + random.normal(0, 0.8, count))
    is_hot = (power_w > 200) & (number % HOT_EVERY == 5)
    return pl.DataFrame(
        {
            "timestamp": START_UNIX_S + interval_s * np.arange(count),
            "number": number,
            "namespace": pl.Series([workload.namespace for workload, _, _ in jobs], dtype=pl.String).gather(job_at),
            "pod": pl.Series([pod for _, _, pod in jobs], dtype=pl.String).gather(job_at),
            "DCGM_FI_DEV_GPU_UTIL": np.minimum(each("util_pct") * load, 100).round().astype(np.int16),
            "DCGM_FI_DEV_MEM_COPY_UTIL": (each("mem_util_pct") * load).round().astype(np.int16),
            "DCGM_FI_DEV_POWER_USAGE": power_w.round(1),
            "DCGM_FI_DEV_SM_CLOCK": np.where(is_hot, HOT_CLOCK_MHZ, np.where(works, TOP_CLOCK_MHZ, 210)),
            "DCGM_FI_DEV_GPU_TEMP": np.where(is_hot, 88, 28 + power_w / 9).round().astype(np.int16),
            "DCGM_FI_DEV_FB_USED": each("memory_mib"),
            "DCGM_FI_DEV_FB_FREE": MEMORY_MIB - each("memory_mib"),
        }
    )


def as_slurm(rows: pl.DataFrame, interval_s: int, first_id: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """One host's samples with Slurm's ids in place of pods, and the jobs under sacct's names."""
    keys = ["pod", "pair"]
    turn = pl.col("pod").rle_id().over("gpu")  # since a pod's name may come twice
    rows = rows.with_columns(pair=pl.col("gpu") // 2, pod=pl.when(pl.col("pod").is_not_null()).then(turn))
    jobs = rows.drop_nulls("pod").group_by(keys, maintain_order=True)
    jobs = jobs.agg(
        Account=pl.first("namespace"),
        Start=pl.min("timestamp") - interval_s // 2,
        End=pl.max("timestamp") + interval_s // 2,
        NodeList=pl.first("Hostname"),
    ).with_row_index("JobID", first_id)
    jobs = jobs.with_columns(
        User=pl.format("{}{}", "Account", pl.col("JobID") % 50),
        Partition=pl.lit("batch"),
        State=pl.lit("COMPLETED"),
        AllocTRES=pl.lit("cpu=16,gres/gpu:a100=2,gres/gpu=2,node=1"),
    )
    ids = jobs.select(*keys, hpc_job=pl.col("JobID").cast(pl.String))
    return rows.join(ids, on=keys, how="left", maintain_order="left").drop("namespace", *keys), jobs.drop(keys)


def main() -> None:
    table = pl.concat(host_table(host, gpus=4, samples=3 * 24 * 12, interval_s=300) for host in range(6))
    text = "# Simulated by scripts/simulated_fleet.py: 6 hosts for 3 days\n" + table.write_csv()
    EXAMPLE.write_bytes(gzip.compress(text.encode(), mtime=0))
    print(f"Wrote {EXAMPLE}")


if __name__ == "__main__":
    main()

"""Holds the verdicts from utilization and power against those from the profiling fields, on 21 real programs."""

import tempfile
from pathlib import Path

import polars as pl

import gpuwhy

MEANS = Path(__file__).parents[2] / "shared/data/logs/reference-aggregates/dcgm-means-21-apps-dgemm-stream.csv"
DEVICE = "V100-PCIE-32GB"  # the file names none; its clocks end at this card's 1380 MHz
PAIR = {
    "gpu_util_pct": pl.col("gpu_utilization"),
    "mem_util_pct": pl.col("mem_copy_utilization"),
    "power_w": pl.col("power_usage"),
    "sm_clock_mhz": pl.col("sm_app_clock"),
}
# SM activity was not collected, and FP64 holds one filler value for most programs.
PROFILE = {
    "tensor_active_pct": pl.col("TENSO") * 100,
    "fp32_active_pct": pl.col("fp32_active") * 100,
    "fp64_active_pct": pl.when(pl.col("application") == "dgemm").then(pl.col("fp64_active") * 100).otherwise(0.0),
    "dram_active_pct": pl.col("dram_active") * 100,
}
SAMPLES = 3  # of each run's means, since fewer always get a low confidence


def verdicts(runs: pl.DataFrame, fields: dict[str, pl.Expr]) -> list:
    """Each run stands as one GPU of a log."""
    log = runs.select(index=pl.int_range(pl.len()), **fields)
    log = log.join(pl.DataFrame({"timestamp": range(1_767_000_000, 1_767_000_000 + SAMPLES)}), how="cross")
    with tempfile.TemporaryDirectory() as folder:
        log.sort("timestamp", "index").write_csv(path := Path(folder, "means.csv"))
        return sorted(gpuwhy.diagnose(path, device=DEVICE).gpus, key=lambda gpu: int(gpu.id))


def main() -> None:
    if not MEANS.exists():
        print(f"Skipped: {MEANS.name} is absent.")
        return
    runs = pl.read_csv(MEANS, infer_schema_length=None)
    by_pair, by_profile = verdicts(runs, PAIR), verdicts(runs, PAIR | PROFILE)
    table = runs.select("application").with_columns(
        verdict=pl.Series([gpu.bottleneck for gpu in by_pair]),
        confidence=pl.Series([gpu.confidence for gpu in by_pair]),
        profiled=pl.Series([gpu.bottleneck for gpu in by_profile]),
    )
    print(f"{len(runs):,} runs of {runs['application'].n_unique()} programs, each at one clock")
    print(f"{'from the pair':<26}{'runs':>5}{'agree':>7}  otherwise, by the profiling fields")
    for (verdict, confidence), rows in table.sort("verdict", "confidence").group_by(
        "verdict", "confidence", maintain_order=True
    ):
        others = rows.filter(pl.col("profiled") != verdict)["profiled"].value_counts(sort=True)
        rest = ", ".join(f"{count} {name}" for name, count in others.rows())
        print(f"{f'{verdict} ({confidence})':<26}{len(rows):>5}{(rows['profiled'] == verdict).mean():>7.0%}  {rest}")
    spinning = table.filter((pl.col("verdict") == "waiting") | (pl.col("profiled") == "waiting"))
    print(f"Called waiting, though all of them work: {len(spinning)} {sorted(set(spinning['application']))}")


if __name__ == "__main__":
    main()

"""Time and memory of reading a simulated log of the usual size, and of one ten times as large."""

import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import against, measure

GPUS, START_S, GROWTH = 8, 1_767_000_000, 10
# The usual size: a day of 8 GPUs at 2 s from a monitor, and a week at 30 s of scrapes or from Prometheus.
USUAL_POLLS = {"CSV": 43_200, "dcgmi dmon": 43_200, "nvidia-smi dmon": 43_200, "exporter": 20_160, "Prometheus": 20_160}
READ = "import sys, gpuwhy; assert gpuwhy.read(sys.argv[1]).samples.height == int(sys.argv[2])"


def write_log(layout: str, polls: int, path: str) -> None:
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    poll, gpu = np.divmod(np.arange(polls * GPUS), GPUS)
    ranges = {"GPU_UTIL": (60, 101), "MEM_COPY_UTIL": (10, 60), "POWER_USAGE": (200, 400), "SM_CLOCK": (1200, 1411)}
    rows = pl.DataFrame(
        {"poll": poll, "gpu": gpu} | {name: random.integers(*ends, len(gpu)) for name, ends in ranges.items()}
    )
    wide = [pl.col(name).cast(pl.String).str.pad_start(10) for name in ranges]
    stamp = pl.from_epoch(START_S + 2 * pl.col("poll")).dt.strftime("%Y/%m/%d %H:%M:%S.000")
    long = rows.unpivot(index=["poll", "gpu"]) if layout in ("exporter", "Prometheus") else rows
    if layout == "CSV":
        top = "timestamp, index, name, utilization.gpu [%], utilization.memory [%], power.draw [W], clocks.sm [MHz]\n"
        lines = rows.select(pl.format("{}, {}, NVIDIA A100, {} %, {} %, {}.25 W, {} MHz", stamp, "gpu", *ranges))
    elif layout == "dcgmi dmon":
        top, lines = "# Entity GPUTL MCUTL POWER SMCLK\n", rows.select(pl.format("GPU {} {} {} {} {}", "gpu", *wide))
    elif layout == "nvidia-smi dmon":
        top, lines = "# gpu sm mem pwr pclk\n", rows.select(pl.format("    {} {} {} {} {}", "gpu", *wide))
    elif layout == "exporter":
        labels = pl.format('gpu="{}",UUID="GPU-0000000{}-aaaa-4bbb-8ccc-0123456789ab",Hostname="node-a"', "gpu", "gpu")
        line = pl.concat_str(pl.lit("DCGM_FI_DEV_"), "variable", pl.lit("{"), labels, pl.lit("} "), "value")
        top, lines = "", long.sort("poll", maintain_order=True).select(line)
    else:
        pairs = pl.format('[{},"{}"]', START_S + 30 * pl.col("poll"), "value").str.join(",").alias("pairs")
        series = (
            f'{{"metric":{{"__name__":"DCGM_FI_DEV_{name}","gpu":"{index}"}},"values":[{values}]}}'
            for name, index, values in long.group_by("variable", "gpu").agg(pairs).iter_rows()
        )
        Path(path).write_text(f'{{"status":"success","data":{{"resultType":"matrix","result":[{",".join(series)}]}}}}')
        return
    with Path(path).open("wb") as file:
        file.write(top.encode())
        file.flush()
        lines.write_csv(file, include_header=False, quote_style="never")


def main() -> None:
    start = measure(sys.executable, "-c", "import gpuwhy; gpuwhy.read")
    print(f"CPU time and memory beyond start-up ({start.cpu_s:.2f} s, {start.peak_mb:.0f} MB), {GPUS} simulated GPUs:")
    for layout, usual in USUAL_POLLS.items():
        costs = []
        for polls in (usual, usual * GROWTH):
            with tempfile.TemporaryDirectory() as folder:
                log = Path(folder) / "gpu.log"
                subprocess.run([sys.executable, __file__, layout, str(polls), log], check=True)
                cost = measure(sys.executable, "-c", READ, log, str(polls * GPUS))
                costs.append((cost.cpu_s - start.cpu_s, cost.peak_mb - start.peak_mb))
                print(
                    "{:16}{:6.0f} MB in {:5.2f} s with {:5.0f} MB".format(layout, log.stat().st_size / 1e6, *costs[-1])
                )
        time, memory = (large / small for small, large in zip(*costs, strict=True))
        print(f"  time grew {against(time, GROWTH)}, memory {against(memory, GROWTH)}")


if __name__ == "__main__":
    write_log(sys.argv[1], int(sys.argv[2]), sys.argv[3]) if sys.argv[1:] else main()

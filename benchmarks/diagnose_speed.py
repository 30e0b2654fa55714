"""A whole diagnosis beside a pandas script that only reads the log, and start-up beside importing Polars."""

import compileall
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from measuring import GPUWHY, against, measure_in_turns

ROWS, GPUS = 4_000_000, 8
PACKAGE = Path(__file__).parents[1] / "src" / "gpuwhy"

PANDAS_SCRIPT = """
import sys
import pandas as pd
pd.options.mode.string_storage = sys.argv[2]
log = pd.read_csv(sys.argv[1], skipinitialspace=True)
log["timestamp"] = pd.to_datetime(log["timestamp"], format="%Y/%m/%d %H:%M:%S.%f")
with_units = [column for column in log if "[" in column]
for column in with_units:
    unit = column[column.index("[") + 1 : -1]
    log[column] = log[column].str.removesuffix(" " + unit).astype(float)
print(log.groupby("index")[[*with_units, "temperature.gpu"]].mean())
"""


def write_log(path: str) -> None:
    """Simulated training at 10 Hz: steady work, spells of stalls, and a pause every half hour."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    poll, gpu = np.divmod(np.arange(ROWS), GPUS)
    busy = (poll % 18_000 >= 300) & ((poll // 6_000 % 3 != 1) | (poll % 40 >= 12))

    def reading(working: float, resting: float, noise: float, unit: str, decimals: int = 0) -> pl.Series:
        values = pl.Series(np.where(busy, working - np.abs(random.normal(0, noise, ROWS)), resting)).round(decimals)
        return " " + (values if decimals else values.cast(int)).cast(str) + unit

    stamps = pl.Series(1_767_000_000_000 + poll * 100 + gpu).cast(pl.Datetime("ms"))
    columns = {
        "timestamp": stamps.dt.strftime("%Y/%m/%d %H:%M:%S%.3f"),
        " index": " " + pl.Series(gpu).cast(str),
        " name": " NVIDIA A100-SXM4-40GB",
        " utilization.gpu [%]": reading(100, 0, 2, " %"),
        " utilization.memory [%]": reading(55, 0, 6, " %"),
        " memory.used [MiB]": reading(31_000, 31_000, 0, " MiB"),
        " power.draw [W]": reading(402, 80.5, 12, " W", 2),
        " clocks.current.sm [MHz]": reading(1_380, 1_410, 40, " MHz"),
        " temperature.gpu": reading(70, 55, 2, ""),
    }
    pl.DataFrame(columns).write_csv(path)


def main() -> None:
    if not find_spec("pandas"):
        print('Skipped: needs pandas. Run: pip install ".[bench]"')
        return
    compileall.compile_dir(PACKAGE, quiet=1)  # as pip does when it installs
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "gpu.csv"
        subprocess.run([sys.executable, __file__, log], check=True)
        print(f"{ROWS:,} simulated rows of {GPUS} GPUs, {log.stat().st_size / 1e6:.0f} MB")
        # pandas is much quicker with text where PyArrow is installed, so both ways are timed.
        storages = ["python", "pyarrow"] if find_spec("pyarrow") else ["python"]
        commands = [(GPUWHY, "diagnose", log), *((sys.executable, "-c", PANDAS_SCRIPT, log, kind) for kind in storages)]
        ours, *peers = measure_in_turns(*commands, runs=5)
    print(f"  gpuwhy diagnose        {ours.wall_s:6.2f} s, {ours.cpu_s:6.2f} s of CPU {ours.peak_mb:6.0f} MB")
    for storage, peer in zip(storages, peers, strict=True):
        print(
            f"  pandas, {storage + ' text':14} {peer.wall_s:6.2f} s, {peer.cpu_s:6.2f} s of CPU {peer.peak_mb:6.0f} MB"
        )
        print(f"    time {against(ours.wall_s / peer.wall_s, 0.3)}; goal 0.2; CPU time {ours.cpu_s / peer.cpu_s:.2f}")
        print(f"    memory {against(ours.peak_mb / peer.peak_mb, 1)}")

    small = PACKAGE / "examples" / "starved-training.csv"
    ours, peer = measure_in_turns((GPUWHY, "diagnose", small), (sys.executable, "-c", "import polars"), runs=15)
    print(f"A log of 360 rows: {ours.wall_s:.3f} s, against {peer.wall_s:.3f} s to import Polars")
    print(f"  time {against(ours.wall_s / peer.wall_s, 1.6)}; goal 1.2; CPU time {ours.cpu_s / peer.cpu_s:.2f}")


if __name__ == "__main__":
    write_log(sys.argv[1]) if sys.argv[1:] else main()

"""The compiled simulator beside the plain reference on a million kernels, and its memory against repeats and loops."""

import sys
import tempfile
import time
from pathlib import Path

from measuring import GPUWHY, measure

KERNELS = 1_000_000
LEAST_SPEED_UP = 50


def memory() -> None:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "kernels.csv"
        for repeat, loops in ((1, 1), (10**9, 1), (1, 10**9)):
            table.write_text(f"latency_ms,clock_mhz,compute_share,repeat\n0.1,800,1,{repeat}\n0.1,1590,0,{repeat}\n")
            cost = measure(GPUWHY, "predict", table, "--device", "T4", "--loops", str(loops), "--json", runs=2)
            print(f"repeat {repeat:>13,}, loops {loops:>13,}: {cost.peak_mb:4.0f} MB, {cost.wall_s:.1f} s")


def speed() -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    import numpy as np
    import polars as pl

    from gpuwhy.model.kernels import KERNEL_COLUMNS, Kernels
    from gpuwhy.profile_file import profile_for
    from gpuwhy.simulator.cost.from_kernels import cost_kernels
    from gpuwhy.simulator.simulate import simulate
    from tests.simulator.reference import simulate_plainly

    def timed(simulator, costs):
        start_s = time.process_time()
        latency_ms = simulator(costs).latency_ms
        return time.process_time() - start_s, latency_ms

    random = np.random.default_rng(0)
    given = {"latency_ms": random.exponential(0.5, KERNELS), "clock_mhz": random.uniform(600, 1400, KERNELS)}
    table = (
        pl.DataFrame(schema=KERNEL_COLUMNS).clear(KERNELS).with_columns(**given, compute_share=random.random(KERNELS))
    )
    for device in ("T4", "A100", "H100"):
        costs = cost_kernels(Kernels(table), profile_for(device))
        (fast_s, fast_ms), (plain_s, plain_ms) = (
            min(timed(simulate, costs) for _ in range(5)),
            timed(simulate_plainly, costs),
        )
        verdict = "met" if plain_s / fast_s >= LEAST_SPEED_UP else "MISSED"
        print(
            f"{KERNELS:,} kernels, {costs.profile.governor}: {1e3 * fast_s:.0f} ms against {plain_s:.1f} s plain, "
            f"{plain_s / fast_s:.0f} times (target {LEAST_SPEED_UP} or more: {verdict}); "
            f"they differ by {abs(fast_ms / plain_ms - 1):.0e}"
        )


if __name__ == "__main__":
    memory()  # first, while this process is small
    speed()

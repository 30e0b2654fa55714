"""Times planning 100,000 kernels against simulating them once.

Planning is all of `gpuwhy.reorder`, costing included. A simulation is the compiled loop alone on kernels that are
already costed, which is the strictest yardstick. Every kernel is a row of its own, with its own constants.
"""

import time
from collections.abc import Callable

import numpy as np
import polars as pl
from measuring import against

import gpuwhy
from gpuwhy.model.kernels import KERNEL_COLUMNS, Kernels
from gpuwhy.profile_file import profile_for
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from gpuwhy.simulator.simulate import simulate

KERNELS = 100_000
MOST_SIMULATIONS = 1000


def task(count: int, typical_ms: float, hot_share: float, seed: int) -> Kernels:
    random = np.random.default_rng(seed)
    hot = random.random(count) < hot_share
    given = {
        "latency_ms": typical_ms * random.lognormal(0, 0.7, count),
        "clock_mhz": np.where(hot, random.uniform(700, 1000, count), random.uniform(1450, 1590, count)),
        "compute_share": np.where(hot, random.uniform(0.8, 1, count), random.uniform(0, 0.2, count)),
    }
    return Kernels(pl.DataFrame({name: given.get(name, [None] * count) for name in KERNEL_COLUMNS}, KERNEL_COLUMNS))


def fastest_s(work: Callable[[], object], runs: int) -> float:
    times_s = []
    for _ in range(runs + 1):  # the first may compile
        start_s = time.process_time()
        work()
        times_s.append(time.process_time() - start_s)
    return min(times_s[1:])


def compare(tasks: int, typical_ms: float, **options: object) -> None:
    named = {f"t{n}": task(KERNELS // tasks, typical_ms, 0.1 if n % 2 else 0.9, n) for n in range(tasks)}
    costs = cost_kernels(Kernels(pl.concat(part.table for part in named.values())), profile_for("T4"))
    simulation_s = fastest_s(lambda: simulate(costs), 20)
    planning_s = fastest_s(lambda: gpuwhy.reorder(named, device="T4", **options), 2)
    plan = gpuwhy.reorder(named, device="T4", **options)
    label = f"{tasks} tasks, {typical_ms:g} ms" + (", all options" if options else "")
    print(
        f"{label:<29}{plan.gain:>6.1%}{planning_s:>8.2f} s{1e3 * simulation_s:>9.2f} ms  "
        + against(planning_s / simulation_s, MOST_SIMULATIONS)
    )


def main() -> None:
    print(f"{'100,000 kernels, CPU time':<29}{'gain':>6}{'planning':>10}{'simulation':>12}  ratio")
    for tasks, typical_ms in ((2, 0.02), (2, 0.5), (2, 10), (8, 0.5)):
        compare(tasks, typical_ms)
    compare(2, 0.5, switch_cost_ms=0.1, min_block_ms=20, deadlines_ms={"t1": 45_000})


if __name__ == "__main__":
    main()

"""The simulated gain of `gpuwhy.reorder` on pairs of tasks, for three GPUs. None of it is measured on hardware.

Savings are means over the tick's phase and errors in the constants, against one task after another. Tasks change only
between steps, at 0.05 ms a switch. "worst" is the plan's worst scenario, "bound" the most that any order could save,
and "energy" what a plan for energy saves.

The bundled profiles let the power limit hold memory-bound kernels under the top clock, which leaves little to earn.
"at top clock" is the saving if they held the top clock instead, as Le et al. (arXiv:2607.08307) report.
"""

from dataclasses import replace
from importlib.util import find_spec

import polars as pl

import gpuwhy

SWITCH_COST_MS = 0.05
MEMORY_BOUND_SHARE = 0.5  # of its time that scales with the clock, at most


def at_top_clock(kernels, device):
    prediction = gpuwhy.predict(kernels, device=device)
    memory_bound = prediction.kernels["compute_share"] < MEMORY_BOUND_SHARE
    clock_mhz = pl.when(memory_bound).then(prediction.top_clock_mhz)
    return replace(kernels, table=kernels.table.with_columns(clock_mhz=clock_mhz))


def report(name, tasks, device):
    lifted = {task: [at_top_clock(steps[0], device)] * len(steps) for task, steps in tasks.items()}
    plan, thrifty, hopeful = (
        gpuwhy.reorder(work, device=device, objective=objective, switch_cost_ms=SWITCH_COST_MS)
        for work, objective in ((tasks, "latency"), (tasks, "energy"), (lifted, "latency"))
    )
    mean = plan.expected
    print(
        f"{name:<31}{device:<5}{mean.baseline_ms:>6.0f} ms{1 - mean.round_robin_ms / mean.baseline_ms:>13.1%}"
        f"{mean.gain:>7.1%}{mean.least_gain:>7.1%}{1 - plan.lower_bound_ms / plan.baseline_ms:>7.1%}"
        f"{thrifty.expected.gain:>8.1%}{hopeful.expected.gain:>14.1%}"
    )


def main() -> None:
    if find_spec("torch") is None:
        print("skipped: needs torch")
        return
    from task_pairs import pairs

    print(f"{'simulated':<37}baseline  round robin   plan  worst  bound  energy  at top clock")
    for name, tasks in pairs().items():
        for device in ("H100", "T4", "L4"):
            report(name, tasks, device)


if __name__ == "__main__":
    main()

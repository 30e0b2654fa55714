"""The simulated gain of `gpuwhy.reorder` on pairs of tasks, for T4 and L4. None of it is measured on hardware.

Savings are means over the tick's phase and errors in the constants, against one task after another. Tasks change only
between steps, at 0.05 ms a switch. "clock only" leaves out the host's launch time, which interleaving also hides.
"""

from importlib.util import find_spec

import gpuwhy

SWITCH_COST_MS = 0.05


def main() -> None:
    if find_spec("torch") is None:
        return print("skipped: needs torch")
    from task_pairs import pairs

    print(f"{'simulated':<35}{'baseline':>9}{'round robin':>13}{'plan':>7}{'worst':>7}{'bound':>7}", end="")
    print(f"{'clock only':>12}{'energy':>8}")
    for name, tasks in pairs().items():
        for device in ("T4", "L4"):
            plan, clock_only, thrifty = (
                gpuwhy.reorder(tasks, device=device, switch_cost_ms=SWITCH_COST_MS, **options)
                for options in ({}, {"launch_us": 0}, {"objective": "energy"})
            )
            mean = plan.expected
            print(
                f"{name:<31}{device:<4}{mean.baseline_ms:>6.0f} ms{1 - mean.round_robin_ms / mean.baseline_ms:>13.1%}"
                f"{mean.gain:>7.1%}{mean.least_gain:>7.1%}{1 - plan.lower_bound_ms / plan.baseline_ms:>7.1%}"
                f"{clock_only.expected.gain:>12.1%}{thrifty.expected.gain:>8.1%}"
            )
    return None


if __name__ == "__main__":
    main()

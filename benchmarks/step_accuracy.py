"""`steps.untraced_ms` from a trace, against the step that was measured with no profiler on an H100."""

import json
from statistics import median

from measuring import SHARED_DATA, against
from verdict_agreement import UNSEEN_JOBS

import gpuwhy

H100 = SHARED_DATA.parent / "measured/h100"


def measured(name: str) -> list[dict]:
    return [json.loads(line) for line in (H100 / f"{name}.jsonl").read_text().splitlines()]


def error_pct(guess: float, truth: float) -> float:
    """Twice and half both count as 100%."""
    return 100 * (max(guess / truth, truth / guess) - 1)


def print_errors(title: str, runs: list[dict]) -> None:
    print(f"\n{title}")
    ours, traced = [], []
    for run in runs:
        steps = gpuwhy.diagnose(H100 / "jobs" / f"{run['name']}.trace.json.zst").gpus[0].kernels.steps
        ours.append(error_pct(steps.untraced_ms, run["step_ms"]))
        traced.append(error_pct(steps.traced_ms, run["step_ms"]))
        times = f"measured {run['step_ms']:8.2f}, traced {steps.traced_ms:8.2f}, estimated {steps.untraced_ms:8.2f} ms"
        print(f"  {run['name']:40} {times}")
    print(f"  {len(runs)} runs. Error in percent: median {against(median(ours), 5)}, worst {against(max(ours), 60)}")
    print(f"  The traced time itself: median {median(traced):.1f}, worst {max(traced):.1f}")


def main() -> None:
    if not H100.exists():
        print("Skipped: the measurements in ../shared are absent.")
        return
    runs = [run for run in measured("jobs") if "traced_steps" in run]
    unseen = [run for run in runs if run["name"].split("--")[0] in UNSEEN_JOBS.split()]
    print_errors("Set aside before the correction was chosen", unseen)
    print_errors("In view while it was chosen", [run for run in runs if run not in unseen])


if __name__ == "__main__":
    main()

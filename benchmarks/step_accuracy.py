"""`steps.untraced_ms` and `step_ratio` from traces, against steps that were measured with no profiler on an H100."""

import json
from collections import Counter
from functools import cache
from statistics import median

from measuring import SHARED_DATA, against
from verdict_agreement import UNSEEN_JOBS

import gpuwhy
from gpuwhy.analysis.gates import Gates

H100 = SHARED_DATA.parent / "measured/h100"


def measured(name: str) -> list[dict]:
    return [json.loads(line) for line in (H100 / f"{name}.jsonl").read_text().splitlines()]


def error_pct(guess: float, truth: float) -> float:
    """Twice and half both count as 100%."""
    return 100 * (max(guess / truth, truth / guess) - 1)


@cache
def diagnosed(job: str, suffix: str = ".trace.json.zst") -> gpuwhy.Diagnosis:
    return gpuwhy.diagnose(H100 / "jobs" / f"{job}{suffix}")


def print_errors(title: str, runs: list[dict]) -> None:
    print(f"\n{title}")
    ours, traced = [], []
    for run in runs:
        steps = diagnosed(run["name"]).gpus[0].kernels.steps
        ours.append(error_pct(steps.untraced_ms, run["step_ms"]))
        traced.append(error_pct(steps.traced_ms, run["step_ms"]))
        times = f"measured {run['step_ms']:8.2f}, traced {steps.traced_ms:8.2f}, estimated {steps.untraced_ms:8.2f} ms"
        print(f"  {run['name']:40} {times}")
    print(f"  {len(runs)} runs. Error in percent: median {against(median(ours), 5)}, worst {against(max(ours), 60)}")
    print(f"  The traced time itself: median {median(traced):.1f}, worst {max(traced):.1f}")
    print_ratios([run for run in runs if "changes" in run], {run["name"]: run["step_ms"] for run in runs})


def print_ratios(changed: list[dict], step_ms: dict[str, float]) -> None:
    errors, told = [], []
    for run in changed:
        comparison = gpuwhy.compare(diagnosed(run["changes"]), diagnosed(run["name"]))
        truth = run["step_ms"] / step_ms[run["changes"]]
        errors.append(error_pct(comparison.step_ratio, truth))
        warnings = " ".join(warning.code for warning in comparison.warnings)
        kinds = comparison.applied_fixes.kinds if comparison.applied_fixes else ()
        told += [kinds == (run["fix"].partition("=")[0],)] if "fix" in run else []
        ratios = f"ratio measured {truth:6.3f}, estimated {comparison.step_ratio:6.3f}"
        print(f"  {run['name']:40} {ratios}  applied {kinds} {warnings}")
    print(f"  {len(errors)} pairs. Error in percent: median {against(median(errors), 10)}, worst {max(errors):.1f}")
    print(f"  The fix that was made, and no other, is named as applied in {sum(told)} of {len(told)}")


def print_gates(changed: list[dict]) -> None:
    """Each change that was measured to help is a regression when it is undone."""
    print(f"\n--fail-if-slower 5 on {len(changed)} changes")
    for suffix in (".trace.json.zst", ".gpuwhy", ".smi.csv"):
        for title, order in (("made", ("changes", "name")), ("undone", ("name", "changes"))):
            comparisons = (gpuwhy.compare(*(diagnosed(run[key], suffix) for key in order)) for run in changed)
            statuses = Counter(Gates(fail_if_slower_pct=5).judge(each)[0].status for each in comparisons)
            print(f"  {suffix:16} {title:7} {dict(statuses)}")


def main() -> None:
    if not H100.exists():
        print("Skipped: the measurements in ../shared are absent.")
        return
    runs = [run for run in measured("jobs") if "traced_steps" in run]
    unseen = [run for run in runs if run["name"].split("--")[0] in UNSEEN_JOBS.split()]
    print_errors("Set aside before the correction was chosen", unseen)
    print_errors("In view while it was chosen", [run for run in runs if run not in unseen])
    print_gates([run for run in runs if "changes" in run])


if __name__ == "__main__":
    main()

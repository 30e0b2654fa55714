"""What the probe costs a CPU-bound Python loop, beside py-spy and Scalene. Each samples at its default rate.

A step is some 200 ms of small, equal units, 40 calls deep. Its cost is the extra time of the interrupted units, less
its wait for a core. That holds on a machine whose speed wanders, but misses a cost that every unit bears alike, so the
plain time of a step is given too. A sampler that waits for a core stalls the job, so use a quiet machine.
It also times how soon `gpuwhy run` starts its command.
The peers are looked for on PATH. CUDA and NVML are stand-ins: a real query adds some 25 microseconds without the GIL.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from measuring import GPUWHY, against

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.recorder import standin

ROUNDS, MOST_PCT, LATEST_START_S = 3, 1.0, 0.3

JOB = """
import ctypes, json, os, statistics, sys, time
if "STANDIN" in os.environ:
    ctypes.CDLL("libcuda.so.1").standin_use(0)
schedstat = os.open("/proc/thread-self/schedstat", os.O_RDONLY)

def now_s():  # without the waits for a core
    return time.perf_counter() - int(os.pread(schedstat, 99, 0).split()[1]) / 1e9

def step(depth):
    if depth:
        return step(depth - 1)
    clock, units_s, began_s = time.perf_counter, [], now_s()
    beside_s, last_s = time.process_time() - time.thread_time(), clock()
    for _ in range(15_000):
        total = 0
        for number in range(400):
            total += number * number
        units_s.append(-last_s + (last_s := clock()))
    took_s, usual_s = now_s() - began_s, statistics.median(units_s)
    calm_s = sum(unit_s if unit_s < 2 * usual_s else usual_s for unit_s in units_s)
    return took_s, took_s / calm_s - 1, (time.process_time() - time.thread_time() - beside_s) / calm_s

steps = [step(40) for _ in range(12)][2:]
with open(sys.argv[-1], "w") as file:
    json.dump(steps, file)
"""


def commands_for(job: Path, folder: Path) -> dict[str, list[str | Path]]:
    commands = {
        "nothing": [sys.executable, job],
        "gpuwhy run --no-probe": [GPUWHY, "run", "--no-probe", "--", sys.executable, job],
        "gpuwhy run": [GPUWHY, "run", "--", sys.executable, job],
        "py-spy": ["py-spy", "record", "-o", folder / "spy.svg", "--", sys.executable, job],
        "Scalene": ["scalene", "run", "--cpu-only", "-o", folder / "scalene.json", job, "---"],
    }
    for name in [name for name, words in commands.items() if not shutil.which(words[0])]:
        print(f"{name} is not installed, so its row is left out.")
        del commands[name]
    return commands


def start_s(environment: dict[str, str], *options: str) -> float:
    """Until the command runs."""
    began_s = time.time()
    done = subprocess.run([GPUWHY, "run", *options, "date", "+%s.%N"], env=environment, capture_output=True)
    return float(done.stdout) - began_s


def main() -> None:
    if not standin.COMPILER:
        print("Skipped: the stand-ins need Linux and a C compiler.")
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plain = {k: v for k, v in os.environ.items() if not k.startswith(("CUDA_", "SLURM_"))}
        scripted = plain | standin.machine(folder, standin.build_library(folder / "lib"), [standin.FOLLOWING])
        (job := folder / "job.py").write_text(JOB)
        commands, result = commands_for(job, folder), folder / "steps"
        steps: dict[str, list[list[float]]] = {name: [] for name in commands}
        for _ in range(ROUNDS):
            for name, words in commands.items():
                environment = scripted if words[0] == GPUWHY else plain
                subprocess.run([*words, result], env=environment, capture_output=True, cwd=folder)
                steps[name] += json.loads(result.read_text())
                result.unlink()
        plain_s, gated_s = (min(start_s(scripted, *gate) for _ in range(ROUNDS)) for gate in ([], ["--fail-on=idle"]))
    cost_pct = {name: 100 * median(cost for _, cost, _ in own) for name, own in steps.items()}
    print(f"Medians of {len(steps['nothing'])} steps\n{'':24}{'cost, %':>10}{'step, ms':>10}")
    for name, own in steps.items():
        print(f"{name:24}{cost_pct[name] - cost_pct['nothing']:10.2f}{1e3 * median(s for s, *_ in own):10.1f}")
    print(f"The probe's own CPU time is {100 * median(own for *_, own in steps['gpuwhy run']):.2f}% of a step's.")
    print(f"The machine's load was {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores.")
    print("The probe's cost, %:", against(cost_pct["gpuwhy run"] - cost_pct["nothing"], MOST_PCT))
    print(f"Seconds until the command starts: {against(plain_s, LATEST_START_S)}; with a gate, {gated_s:.2f}")


if __name__ == "__main__":
    main()

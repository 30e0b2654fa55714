"""Times whole processes and takes their peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

GPUWHY = str(Path(sys.executable).with_name("gpuwhy"))
SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float


def measure(*command: str | Path, runs: int = 3) -> Cost:
    """The fastest of `runs`. Linux counts this process's memory into a child's peak, so keep the caller small."""
    return measure_in_turns(command, runs=runs)[0]


def measure_in_turns(*commands: Sequence[str | Path], runs: int) -> list[Cost]:
    """The fastest run of each. Taking turns spreads a machine's slow spells over all of them."""
    rounds = [[_run_once([str(word) for word in command]) for command in commands] for _ in range(runs)]
    return [min(costs, key=lambda cost: cost.wall_s) for costs in zip(*rounds, strict=True)]


def against(value: float, most: float) -> str:
    return f"{value:.2f} (target {most:g} or less: {'met' if value <= most else 'MISSED'})"


def _run_once(command: list[str]) -> Cost:
    with tempfile.TemporaryFile() as errors:
        start_s = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - start_s
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{errors.read().decode(errors='replace')}")
    maxrss_unit_bytes = 1 if sys.platform == "darwin" else 1024
    return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * maxrss_unit_bytes / 1e6)

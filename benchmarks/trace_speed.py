"""Diagnosing a trace: time beside HolisticTraceAnalysis, and memory on a trace of 1 GB.

The peer is not a dependency. Install it beside gpuwhy, or set PEER_PYTHON to a Python that has it.
"""

import compileall
import gzip
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from measuring import GPUWHY, SHARED_DATA, against, measure, measure_in_turns

TRACE = SHARED_DATA / "traces" / "a100-training.json.gz"
WITH_PYTHON_CALLS = TRACE.with_name("b200-eager.json.gz")
PEER_PYTHON = os.environ.get("PEER_PYTHON", sys.executable)
PEER = """
import sys
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)
"""
LARGE_BYTES = 10**9
SHIFTS = {b"ts": 600_000, b"correlation": 10**7}  # more than the trace spans of each


def compare_times(folder: Path) -> None:
    compileall.compile_dir(Path(find_spec("gpuwhy").origin).parent, quiet=1)  # as pip has done for the peer
    if subprocess.run([PEER_PYTHON, "-c", "import hta"], capture_output=True).returncode:
        print("Skipped the peer: pip install HolisticTraceAnalysis, or set PEER_PYTHON.")
        return
    for trace in (TRACE, WITH_PYTHON_CALLS):
        (alone := folder / trace.stem).mkdir()  # the peer reads every trace in a folder
        shutil.copy(trace, alone)
        ours, peer = measure_in_turns((GPUWHY, "diagnose", trace), (PEER_PYTHON, "-c", PEER, alone), runs=5)
        print(trace.name)
        for name, cost in (("gpuwhy diagnose", ours), ("HTA temporal breakdown", peer)):
            print(f"  {name:24}{cost.wall_s:6.2f} s, {cost.cpu_s:5.2f} s of CPU {cost.peak_mb:6.0f} MB")
        print(f"  time over the peer's:   {against(ours.wall_s / peer.wall_s, 0.33)}; the goal is 0.1")
        print(f"  the same in CPU time:   {ours.cpu_s / peer.cpu_s:.2f}")


def write_large_trace(path: Path) -> None:
    """The real trace's events again and again, each time later and with new correlation ids."""
    head, opening, rest = gzip.decompress(TRACE.read_bytes()).partition(b'"traceEvents": [')
    events = rest[: rest.rindex(b"]")]
    with path.open("wb") as file:
        file.write(head + opening + events)
        while file.tell() < LARGE_BYTES:
            events = re.sub(
                rb'"(ts|correlation)": (\d+)', lambda m: b'"%b": %d' % (m[1], int(m[2]) + SHIFTS[m[1]]), events
            )
            file.write(b"," + events)
        file.write(b"]}")


def measure_memory(path: Path) -> None:
    subprocess.run([sys.executable, __file__, path], check=True)  # apart, so that this process stays small
    size_mb, cost = path.stat().st_size / 1e6, measure(GPUWHY, "diagnose", path, runs=1)
    print(f"{size_mb:,.0f} MB trace         {cost.wall_s:6.2f} s {cost.peak_mb:6.0f} MB")
    print(f"memory over its size:  {against(cost.peak_mb / size_mb, 2)}")


def main() -> None:
    if not TRACE.exists():
        print(f"Skipped: needs {TRACE}, which is not part of the project.")
    elif len(sys.argv) > 1:
        write_large_trace(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare_times(Path(folder))
            measure_memory(Path(folder) / "large.json")


if __name__ == "__main__":
    main()

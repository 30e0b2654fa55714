import shutil
import subprocess
import sys
from pathlib import Path

import gpuwhy

PROBE = """
from gpuwhy.simulator.loop import LAUNCH_QUEUE
from gpuwhy.optimize.reordering.compiling import compiled

@compiled
def queue():
    return LAUNCH_QUEUE
"""
CALL = "from gpuwhy.optimize.reordering.probe import queue; print(queue(), len(queue.stats.cache_hits))"


def test_the_cache_is_used_until_the_simulator_changes(tmp_path):
    package = tmp_path / "gpuwhy"
    shutil.copytree(Path(gpuwhy.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "optimize/reordering/probe.py").write_text(PROBE)

    def value_and_hits():
        return subprocess.check_output([sys.executable, "-c", CALL], cwd=tmp_path, text=True).split()

    assert value_and_hits()[1] == "0"
    assert value_and_hits()[1] == "1"
    with (package / "simulator/loop.py").open("a") as stepping:
        stepping.write("LAUNCH_QUEUE = 7\n")
    assert value_and_hits() == ["7", "0"]

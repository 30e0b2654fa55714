import subprocess
import sys

import pytest

PROBE = """
from gpuwhy.simulator.compiling import compiled
from gpuwhy.{module} import {constant} as CONSTANT

@compiled
def constant():
    return CONSTANT
"""
CALL = "from gpuwhy.optimize.reordering.search.probe import constant as f; print(f(), len(f.stats.cache_hits))"


@pytest.mark.parametrize(
    ("module", "constant"),
    [
        ("simulator.loop", "LAUNCH_QUEUE"),
        ("simulator.governors.windowed", "_TICKS"),
        ("optimize.reordering.search.score", "MOST_SCENARIOS"),
    ],
)
def test_the_cache_is_used_until_a_file_that_it_copied_from_changes(package_copy, module, constant):
    (package_copy / "optimize/reordering/search/probe.py").write_text(PROBE.format(module=module, constant=constant))

    def value_and_hits():
        return subprocess.check_output([sys.executable, "-c", CALL], cwd=package_copy.parent, text=True).split()

    assert value_and_hits()[1] == "0"
    assert value_and_hits()[1] == "1"
    with (package_copy / f"{module.replace('.', '/')}.py").open("a") as source:
        source.write(f"{constant} = 7\n")
    assert value_and_hits() == ["7", "0"]

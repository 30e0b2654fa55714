import os
import signal
import subprocess
import sys

import pytest

import gpuwhy
from gpuwhy.simulator import loop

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


STAGES = """
from gpuwhy.model.progress import progress_to, report_progress
from gpuwhy.optimize.reordering.search.probe import constant
with progress_to(lambda stage, done, total: print(stage)):
    report_progress("Simulating")
    print(constant())
"""


@pytest.mark.parametrize("writable", ["install", "home", "nothing"])
def test_compiling_is_shown_and_works_wherever_nothing_can_be_written(package_copy, tmp_path, writable):
    folder = package_copy / "optimize/reordering/search"
    (folder / "probe.py").write_text(PROBE.format(module="simulator.loop", constant="LAUNCH_QUEUE"))
    # A file in a folder's place stops root too, which permissions do not.
    for blocked in {"install": [], "home": [folder / "__pycache__"]}.get(writable, [folder / "__pycache__", "home"]):
        (tmp_path / blocked).touch()
    env = {name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", STAGES], cwd=tmp_path, env=env | {"HOME": str(tmp_path / "home")}, text=True
        ).splitlines()
        for _ in range(2)
    )
    said = "set NUMBA_CACHE_DIR to keep the result" if writable == "nothing" else "once after installing"
    assert first == ["Simulating", f"Compiling{';' if writable == 'nothing' else ','} {said}", "Simulating", "1024"]
    assert second == (first if writable == "nothing" else ["Simulating", "1024"])


def test_a_signal_ends_a_long_simulation_midway(tmp_path, monkeypatch):
    (table := tmp_path / "long.csv").write_text("op,flops\nmatmul,1e19\n")
    gpuwhy.predict(gpuwhy.example("transformer-layer"), device="T4")  # compiles
    step_through, outputs = loop.step_through, []

    def with_a_signal_due(*arguments):
        outputs.append(arguments[-2])
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)  # of CPU time, so a busy machine changes nothing
        return step_through(*arguments)

    monkeypatch.setattr(loop, "step_through", with_a_signal_due)
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            gpuwhy.predict(table, device="T4")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
    simulated_ms = outputs[0][:, loop.BIN_MS].sum()
    assert 0 < simulated_ms < 0.5 * 1e19 / 8.1e9  # under half of what the T4's peak would need


def test_a_run_too_long_to_step_through_is_refused_with_the_limit(tmp_path):
    (table := tmp_path / "long.csv").write_text("op,flops\nmatmul,1e20\n")
    with pytest.raises(gpuwhy.GpuwhyError, match="over 69 days, which is the limit"):
        gpuwhy.predict(table, device="T4")

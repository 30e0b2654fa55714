"""A kind of governor is one file: a third one gets its own results, and an unknown one none."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import gpuwhy
from gpuwhy.profile_file import profile_for
from tests.calibration.programs import HEAVY, RELU, run, shuffled
from tests.simulator.tables import LAYER

FIXTURES = Path(__file__).parent / "fixtures"
HEADER = "name,latency_ms,clock_mhz,compute_share,power_w,repeat\n"
USE_THE_TOY = """
import json, gpuwhy

hot = gpuwhy.predict("hot.csv", device="toy.json", timeline=True)
plan = gpuwhy.reorder(["hot.csv", "cool.csv"], device="toy.json")
undone = [gpuwhy.predict("hot.csv", device="toy.json", timed=timed) for timed in ("burst", "sequence")]
undone_ms = [prediction.kernels["latency_ms"][0] for prediction in undone]
try:
    refusal = str(gpuwhy.calibrate("trace.json", "clocks.csv", device="toy.json"))
except gpuwhy.GpuwhyError as error:
    refusal = str(error)
replayed_ms = gpuwhy.predict(plan.kernels, device="toy.json").latency_ms
print(json.dumps([hot.to_dict(), str(hot), gpuwhy.to_html(hot), undone_ms, plan.to_dict(), replayed_ms, refusal]))
"""


def write_profile(path, governor):
    path.write_text(json.dumps(json.loads((FIXTURES / "profile-v1.json").read_text()) | {"governor": governor}))
    return path


def test_a_third_kind_is_one_file_and_gets_its_own_results(package_copy, tmp_path):
    shutil.copy(FIXTURES / "toy_governor.py", package_copy / "simulator/governors/toy.py")
    write_profile(tmp_path / "toy.json", "toy")
    (tmp_path / "hot.csv").write_text(HEADER + "matmul,10,1590,1,69,18\n")
    (tmp_path / "cool.csv").write_text(HEADER + "stream,10,1590,0,20,18\n")
    program = run(shuffled([HEAVY], [RELU], phases=10))
    program.write_trace(tmp_path / "trace.json", {HEAVY: "matmul", RELU: "relu"})
    program.write_log(tmp_path / "clocks.csv")
    printed = subprocess.check_output([sys.executable, "-c", USE_THE_TOY], cwd=tmp_path, text=True)
    hot, text, page, undone_ms, plan, replayed_ms, refusal = json.loads(printed)

    # The other kinds would hold the top clock, which is the kernel's own. Here two ticks do 30 ms of its work.
    assert (hot["governor"], hot["latency_ms"], hot["without_governor_ms"]) == ("toy", 240, 180)
    assert [tick["clock_mhz"] for tick in hot["timeline"]] == [1590, 795] * 6
    assert "toy_assumed" in [note["code"] for note in hot["notes"]]
    assert "Own clocks" in text
    assert "It halves the clock after a hot tick." in page
    assert undone_ms == pytest.approx([30, 50])

    assert (plan["governor"], plan["baseline_ms"], plan["lower_bound_ms"]) == ("toy", 420, 12.5)
    assert plan["latency_ms"] == replayed_ms == 360  # no two hot kernels share a tick
    assert plan["notes"][0]["code"] == "toy_gain"
    assert "cannot work with the governor 'toy'" in refusal


def test_an_unknown_kind_is_refused_by_name(cli, tmp_path):
    refusal = cli.refusal("predict", LAYER, "--device", write_profile(tmp_path / "card.json", "psychic"))
    assert "card.json" in refusal
    assert "'psychic'" in refusal
    assert "feedback, immediate, windowed" in refusal
    for use in (gpuwhy.predict, lambda work, device: gpuwhy.reorder([work, work], device=device)):
        with pytest.raises(gpuwhy.GpuwhyError, match="no governor 'psychic'"):
            use(LAYER, device=replace(profile_for("T4"), governor="psychic"))

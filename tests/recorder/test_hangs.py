"""A driver that stops answering, and other recordings that lack much of their job."""

import json
import signal
import subprocess
import time

import pytest

import gpuwhy
from gpuwhy.analysis.gates import Gates
from gpuwhy.readers.logs.read import read_bytes
from gpuwhy.recorder.watchdog import HUNG_S
from tests.recorder.conftest import rows_in, wait_until
from tests.recorder.standin import BUSY
from tests.recorder.test_format import CONTENT, HEADER, ROWS, with_header

HANGS = BUSY | {"hang": {0: 0, 1: 1}}


def codes(items):
    return [item.code for item in items]


def test_a_hang_is_a_finding_and_gates_cannot_judge(cli, start, machine, tmp_path):
    path = tmp_path / "run"
    run = start("run", "-o", path, "--fail-under", 0.9, "cat", env=machine(HANGS), stdin=subprocess.PIPE)
    wait_until(lambda: rows_in(path, "hang"))
    report = " ".join(run.communicate(timeout=60)[1].split())
    assert run.returncode == 2
    assert "The driver hung" in report
    assert "--fail-under 0.9 cannot be judged. The driver never answered a call for GPU 0" in report
    later = cli("diagnose", path, "--json", "--fail-on", "driver_hung", "--html", tmp_path / "page")
    assert (later.returncode, json.loads(later.stdout)["findings"][0]["code"]) == (1, "driver_hung")
    assert "stopped answering" in (tmp_path / "page").read_text()


def test_record_ends_with_its_duration_or_a_signal_though_the_driver_hangs(start, machine, tmp_path):
    timed = start("record", "-o", tmp_path / "timed", "--duration", 1.5, env=machine(HANGS))
    stopped = start("record", "-o", tmp_path / "stopped", env=machine(HANGS))
    unstarted = start("record", "-o", tmp_path / "unstarted", env=machine(BUSY | {"hang": 1}))
    wait_until(lambda: rows_in(tmp_path / "stopped", "hang") and (tmp_path / "unstarted").exists())
    stopped.send_signal(signal.SIGINT)
    unstarted.terminate()
    for name, record in (("timed", timed), ("stopped", stopped)):
        assert record.wait(60) == 2
        assert "stopped answering" in record.stderr.read()
        assert "driver_hung" in codes(gpuwhy.diagnose(tmp_path / name).findings)
    assert (unstarted.wait(60), (tmp_path / "unstarted").exists()) == (2, False)


def test_a_driver_that_wakes_is_recorded_again_and_a_suspended_recorder_blames_none(start, machine, tmp_path):
    woken, suspended = tmp_path / "woken", tmp_path / "suspended"
    first = start("record", "-o", woken, env=machine(BUSY | {"hang": {0: 0, 1: 1, 3 + HUNG_S: 0}}))
    second = start("record", "-o", suspended, env=machine(BUSY | {"delay": 0.5}))  # nearly always inside a call
    wait_until(lambda: rows_in(suspended, "poll") > 1)
    second.send_signal(signal.SIGSTOP)
    time.sleep(HUNG_S + 0.5)
    second.send_signal(signal.SIGCONT)
    wait_until(lambda: rows_in(woken, "hang") == 2)
    for record in (first, second):
        record.terminate()
        assert record.wait(60) == 0
    assert gpuwhy.read(woken).samples["time_s"].max() > HUNG_S
    assert "driver_hung" in codes(gpuwhy.read(woken).notes)
    assert rows_in(suspended, "hang") == 0


def with_hangs(*rows):
    tables = json.loads(HEADER)["tables"] | {"hang": ["time_s", "gpu", "length_s"]}
    return with_header(ROWS + b"".join(rows), tables=tables)


LOST = b"note\t1\tgpu_lost\tGPU 0 was lost after 1.0 s, and its readings end there.\t;\n"


@pytest.mark.parametrize(
    ("content", "note", "statuses"),
    [
        (CONTENT, None, ["passed", "failed"]),
        (with_hangs(b"hang\t1\t0\t\t;\n", b"hang\t1\t0\t0.1\t;\n"), "driver_paused", ["passed", "failed"]),
        (with_hangs(b"hang\t1\t0\t2\t;\n", b"hang\t1\t0\t\t;\n"), "driver_hung", ["unjudged"] * 2),
        (with_hangs(b"hang\t1\t0\t\t;\n"), "driver_hung", ["unjudged"] * 2),
        (with_header(ROWS.partition(b"end\t")[0], program="python"), "unfinished_recording", ["unjudged"] * 2),
        (with_header(ROWS.partition(b"end\t")[0], program=None), None, ["passed", "failed"]),
        (CONTENT + LOST, "gpu_lost", ["unjudged"] * 2),
    ],
    ids=["whole", "a short pause", "a long pause", "a hang", "a job cut short", "a machine so far", "a lost GPU"],
)
def test_gates_judge_only_a_recording_of_the_whole_job(content, note, statuses):
    diagnosis = gpuwhy.diagnose(read_bytes(content))
    assert note is None or note in codes(diagnosis.notes)
    assert ("driver_hung" in codes(diagnosis.findings)) == (note == "driver_hung")
    assert [outcome.status for outcome in Gates(0, ["compute_bound"]).judge(diagnosis)] == statuses


def test_a_comparison_with_a_hung_baseline_is_not_judged():
    hung, whole = (gpuwhy.diagnose(read_bytes(content)) for content in (with_hangs(b"hang\t1\t0\t\t;\n"), CONTENT))
    (outcome,) = Gates(fail_if_slower_pct=5).judge(gpuwhy.compare(hung, whole))
    assert (outcome.status, "never answered" in outcome.reason) == ("unjudged", True)


def test_only_a_recording_can_pass_the_gate_on_hangs():
    logs = (read_bytes(CONTENT), gpuwhy.example("starved-training"))
    outcomes = [Gates(fail_on=["driver_hung"]).judge(gpuwhy.diagnose(log))[0] for log in logs]
    assert [outcome.status for outcome in outcomes] == ["passed", "unjudged"]

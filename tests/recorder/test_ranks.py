"""Several recorders that are given one `-o`, as under srun."""

import errno
import fcntl
import socket
import subprocess

import pytest

import gpuwhy
from gpuwhy.recorder.recording_file import claimed, filled_in
from tests.recorder.conftest import rows_in, wait_until
from tests.recorder.standin import BUSY, IDLE_T4
from tests.recorder.test_python import python


@pytest.mark.parametrize("force", [(), ("--force",)], ids=["new", "forced"])
def test_ranks_with_one_name_all_run_and_each_has_its_own_file(start, machine, tmp_path, force):
    path = tmp_path / "train.gpuwhy"
    if force:
        path.write_text("earlier")
    job = ["sh", "-c", "echo ran; cat"]
    ranks = [
        start("run", *force, "-o", path, *job, env=machine(BUSY | {"util": util}), stdin=subprocess.PIPE)
        for util in (10, 50, 90)
    ]
    assert [rank.stdout.readline() for rank in ranks] == ["ran\n"] * 3
    reports = [rank.communicate()[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * 3
    assert sum("another recorder" in report for report in reports) == 2
    readings = [set(gpuwhy.read(file).samples["gpu_util_pct"]) for file in tmp_path.glob("train*.gpuwhy")]
    assert sorted(map(sorted, readings)) == [[10], [50], [90]]


def test_a_file_is_taken_until_its_recorder_ends(cli, start, machine, tmp_path):
    path = tmp_path / "node"
    first = start("record", "-o", path, env=machine(BUSY))
    wait_until(lambda: rows_in(path, "poll"))
    again = ("record", "--force", "-o", path, "--duration", 0.1)
    assert "another recorder" in cli.refusal(*again, env=machine(IDLE_T4))
    source = "with gpuwhy.record('node', overwrite=True) as run: pass\nprint(run.path)"
    assert python(source, machine(IDLE_T4), tmp_path).stdout.startswith(f"node.{socket.gethostname()}-")
    first.kill()
    first.wait()
    assert set(gpuwhy.read(path).samples["gpu_util_pct"]) == {98}
    assert cli(*again, env=machine(IDLE_T4)).returncode == 0


def test_every_recorder_fills_in_the_placeholders(cli, machine, tmp_path):
    environment = machine(BUSY) | {"SLURM_JOB_ID": "41", "SLURM_PROCID": "3"}
    here = {"env": environment, "cwd": tmp_path}
    cli("run", "-o", "{job}/{host}-{rank}.gpuwhy", "--html", "{job}/{rank}.html", "true", **here)
    assert "diagnose 41/node-3" in cli("record", "-o", "{job}/node-{rank}", "--duration", 0.1, **here).stderr
    python("with gpuwhy.record('{job}/{block}-{rank}'): pass", environment | {"RANK": "12"}, tmp_path)
    expected = {f"{socket.gethostname()}-3.gpuwhy", "3.html", "node-3", "{block}-12"}
    assert {path.name for path in (tmp_path / "41").iterdir()} == expected


def test_a_placeholders_value_stays_one_name(monkeypatch, tmp_path):
    monkeypatch.setenv("RANK", "a/{job}")
    assert filled_in(tmp_path / "{rank}.gpuwhy") == tmp_path / "a_{job}.gpuwhy"


def test_a_disk_without_locks_is_still_written_to(monkeypatch, tmp_path):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with claimed(tmp_path / "run", (), force=False) as descriptor, open(descriptor, "w", closefd=False) as file:
        file.write("rows")
    assert (tmp_path / "run").read_text() == "rows"

"""One test, so that only one worker starts a Slurm."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import gpuwhy
from tests.fleet.slurm import cluster
from tests.fleet.slurm.checks import assert_are_the_jobs_that_ran


def test_jobs_of_a_real_slurm(tmp_path_factory, zone):
    if reason := cluster.why_absent():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("s")  # short, as it holds sockets
    command = [*cluster.ISOLATED, sys.executable, "-m", "tests.fleet.slurm.run_jobs", folder]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    zone(cluster.ZONE)
    assert_are_the_jobs_that_ran(folder)

    fleet, diagnosis = (json.loads((folder / name).read_text()) for name in ("fleet.json", "job.json"))
    groups = {group["name"]: group for group in fleet["groups"]}
    assert [groups[job]["gpu_count"] for job in ("1_7", "1_8", "3+0", "7")] == [2, 2, 2, 4]
    assert groups["7"]["idle_allocated_gpu_hours"] == pytest.approx(groups["7"]["gpu_hours"] / 2)
    job = diagnosis["job"]
    assert (job["user"], job["state"], job["nodes"]) == ("root", "RUNNING", list(cluster.NODES))
    assert [gpu["mean_activity_pct"] for gpu in job["gpus"]] == [95, 0, 95, 0]
    assert [job["id"] for job in json.loads((folder / "stalled.json").read_text())["stalled_jobs"]] == ["7"]

    log = (folder / "job.log").read_text()
    for task in range(len(cluster.NODES)):
        assert f"{task}: Findings" in log.rpartition("training")[2]
        assert len(gpuwhy.read(folder / f"8-{task}.gpuwhy").gpus) == 2

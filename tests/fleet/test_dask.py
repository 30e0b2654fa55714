"""On a real scheduler with two worker processes, on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

import gpuwhy
from gpuwhy.model.progress import progress_to
from tests.fleet import history
from tests.fleet.checks import assert_is_the_known_history
from tests.fleet.slurm.site import TWO_DAYS

distributed = pytest.importorskip("distributed", reason='needs Dask: pip install ".[cluster]"')

START_TIMEOUT_S = 120
ON_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@contextmanager
def _dask(folder, *arguments):
    command = [sys.executable, "-m", "dask", *arguments, *ON_LOOPBACK]
    environment = os.environ | {"no_proxy": "127.0.0.1", "DASK_TEMPORARY_DIRECTORY": str(folder)}
    with (
        (folder / "log").open("a") as log,
        subprocess.Popen(command, cwd=folder, stderr=log, env=environment) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    with ExitStack() as stack:
        stack.enter_context(_dask(folder, "scheduler", "--port", "0", "--scheduler-file", "scheduler.json"))
        deadline_s = time.monotonic() + START_TIMEOUT_S
        while not (address := _address_in(folder / "scheduler.json")):
            assert time.monotonic() < deadline_s, (folder / "log").read_text()
            time.sleep(0.05)
        client = stack.enter_context(distributed.Client(address, set_as_default=False))

        def with_two_workers():
            for _ in range(2 - len(client.nthreads())):
                stack.enter_context(_dask(folder, "worker", address, "--nthreads", "1", "--no-nanny"))
            client.wait_for_workers(2, timeout=START_TIMEOUT_S)
            return client

        yield with_two_workers


@pytest.fixture
def client(cluster):
    return cluster()


def _address_in(path):
    try:
        return json.loads(path.read_text())["address"]
    except (OSError, ValueError):
        return None


def test_the_result_equals_the_local_one(cli, client, daily_files, monkeypatch):
    """The path is relative, and the workers start elsewhere. One file is unreadable."""
    (bad := daily_files.parent / "bad.csv").write_text("nothing here\n")
    monkeypatch.chdir(daily_files.parent)
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    on_dask = cli.json("fleet", daily_files.name, bad.name, "--by", "pod", "--scheduler", client.scheduler.address)
    after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert on_dask == gpuwhy.diagnose_fleet(daily_files.name, bad.name, by="pod").to_dict()
    assert [failure["source"] for failure in on_dask["failures"]] == ["bad.csv"]
    assert all(after[worker] > before[worker] for worker in after)


def test_workers_fetch_from_prometheus(client, prometheus):
    fleet = gpuwhy.diagnose_fleet(prometheus=prometheus, since=history.START_S, until=history.END_S, scheduler=client)
    assert_is_the_known_history(fleet.to_dict())


@pytest.mark.parametrize("stage", ["Reading files", "Diagnosing hosts"])
def test_a_worker_killed_mid_run_changes_nothing(client, simulated, tmp_path, stage):
    for (host,), rows in simulated.group_by("Hostname"):
        rows.write_parquet(tmp_path / f"{host}.parquet")
    victim, pid = min(client.run(os.getpid).items())
    in_hand = []

    def kill_with_work_in_hand(text, done, total):
        if text.startswith(stage) and done == 0:
            os.kill(pid, signal.SIGSTOP)
        elif text.startswith(stage) and done == 1:
            in_hand.extend(client.processing()[victim])
            os.kill(pid, signal.SIGKILL)

    with progress_to(kill_with_work_in_hand):
        survived = gpuwhy.diagnose_fleet(tmp_path, scheduler=client)
    assert in_hand
    assert victim not in client.nthreads()
    assert survived == gpuwhy.diagnose_fleet(tmp_path)


def test_an_address_that_is_none_is_refused(daily_files):
    with pytest.raises(gpuwhy.GpuwhyError, match="no Dask scheduler answers"):
        gpuwhy.diagnose_fleet(daily_files, scheduler="nothing://127.0.0.1")


def test_slurms_jobs_are_joined_alike(client, tmp_path):
    inputs = TWO_DAYS.write(tmp_path)
    on_dask = gpuwhy.diagnose_fleet(*inputs, scheduler=client)
    assert on_dask.to_dict() == gpuwhy.diagnose_fleet(*inputs, workers=1).to_dict()
    assert on_dask.by == ("user",)

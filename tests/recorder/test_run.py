"""The job comes first: its streams, signals and status are its own, whatever happens to the recorder."""

import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest

import gpuwhy
from tests.recorder.conftest import heeding, rows_in, wait_until
from tests.recorder.standin import BUSY, POWER_CAPPED

COUNTING = [sys.executable, Path(__file__).with_name("jobs.py"), "counting_signals"]
NO_DRIVER = BUSY | {"init_error": 9}


def test_streams_descriptors_and_status_are_the_commands(cli, machine):
    environment, (reading_end, writing_end) = machine(POWER_CAPPED), os.pipe()
    script = f'cat; echo "$1" >&2; echo extra > /dev/fd/{writing_end}; sleep 0.5; exit 7'
    done = cli("run", "sh", "-c", script, "sh", "--json", env=environment, input="in\n", pass_fds=[writing_end])
    assert (done.returncode, done.stdout, os.read(reading_end, 99)) == (7, "in\n", b"extra\n")
    assert done.stderr.startswith("--json\n")
    assert "compute_bound" in done.stderr
    assert not list(Path(environment["TMPDIR"]).glob("gpuwhy-*"))


def test_a_gate_decides_only_when_the_command_succeeds(cli, machine, tmp_path):
    gate, page = ("--fail-under", "0.5"), tmp_path / "report.html"
    starved = BUSY | {"util": 20}
    with ThreadPoolExecutor(4) as pool:
        passed = pool.submit(cli, "run", *gate, "--html", page, "--", "true", env=machine(BUSY))
        failed = pool.submit(cli, "run", *gate, "--", "true", env=machine(starved))
        crashed = pool.submit(cli, "run", *gate, "--", "sh", "-c", "exit 9", env=machine(starved))
        unjudged = pool.submit(cli.refusal, "run", *gate, "--", "true", env=machine(NO_DRIVER))
    assert [run.result().returncode for run in (passed, failed, crashed)] == [0, 1, 9]
    assert "Tesla T4" in page.read_text()
    assert "cannot be judged" in unjudged.result()


@pytest.mark.parametrize(("words", "is_warned"), [(["true"], True), (["--", "true"], False)])
def test_a_gate_after_the_command_is_pointed_out(cli, machine, words, is_warned):
    done = cli("run", *words, "--fail-under", "0.99", env=machine(BUSY))
    assert (done.returncode, "--fail-under goes to true" in done.stderr) == (0, is_warned)


def test_a_script_without_python_is_told_to_add_it(cli, machine):
    assert "`python train.py`" in cli("run", "train.py", env=machine(BUSY)).stderr


def test_two_recordings_of_one_gpu_are_sent_to_compare(cli, machine, tmp_path):
    for name in "ab":
        cli("run", "-o", tmp_path / name, "--", "sleep", "0.3", env=machine(BUSY))
    assert "two_runs" in [note["code"] for note in cli.json("diagnose", tmp_path / "a", tmp_path / "b")["notes"]]


def test_recording_holds_no_arguments_and_no_environment(cli, machine, tmp_path):
    path = tmp_path / "run"
    cli("run", "-o", path, "--", "/bin/sh", "-c", ": hunter2", env=machine(BUSY) | {"TOKEN": "hunter2"})
    assert '"program": "sh"' in path.read_text()
    assert "hunter2" not in path.read_text()


def test_a_command_that_cannot_start_gives_the_shells_status_and_spares_the_file(cli, machine, tmp_path):
    (plain := tmp_path / "plain").write_text("echo hello\n")
    (kept := tmp_path / "kept").write_text("earlier")
    for program, status, words in (
        ("no-such-program", 127, "not found"),
        (plain, 126, "denied"),
        (tmp_path, 126, "denied"),
    ):
        done = cli("run", "--force", "-o", kept, "--", program, env=machine(BUSY))
        assert (done.returncode, kept.read_text()) == (status, "earlier")
        assert words in done.stderr
    plain.chmod(0o755)
    assert cli("run", "--", plain, env=machine(NO_DRIVER)).stdout == "hello\n"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_death_by_signal_is_passed_on(cli, machine, number):
    environment = machine(BUSY)
    script = f"import os, signal; signal.signal(2, signal.SIG_DFL); os.kill(os.getpid(), {number:d})"
    done = cli("run", "--", sys.executable, "-c", script, env=environment)
    assert done.returncode == -number
    assert "Tesla T4" in done.stderr
    assert not list(Path(environment["TMPDIR"]).glob("gpuwhy-*"))


def test_the_status_survives_a_parent_that_ignores_its_children(cli, machine):
    ignoring = partial(signal.signal, signal.SIGCHLD, signal.SIG_IGN)
    assert cli("run", "--", "sh", "-c", "exit 6", env=machine(BUSY), preexec_fn=ignoring).returncode == 6


def test_nohup_still_holds_for_the_command(machine):
    command = ["nohup", sys.executable, "-m", "gpuwhy", "run", "--", "sh", "-c", "kill -HUP $$; echo alive"]
    assert subprocess.run(command, env=machine(NO_DRIVER), capture_output=True).stdout == b"alive\n"


def test_without_a_driver_run_warns_and_record_refuses(cli, machine, tmp_path):
    environment, path = machine(NO_DRIVER), tmp_path / "run"
    done = cli("run", "-o", path, "--", "sh", "-c", "echo ran; exit 3", env=environment)
    assert (done.returncode, done.stdout) == (3, "ran\n")
    assert done.stderr.startswith("gpuwhy: Running without a recording. The NVIDIA driver is not loaded.")
    assert "driver is not loaded" in cli.refusal("record", "-o", path, env=environment)
    assert not path.exists()
    path.write_text("earlier")
    cli.refusal("record", "--force", "-o", path, env=environment)
    assert path.read_text() == "earlier"


def test_bad_output_or_interval_fails_before_the_job(cli, machine, tmp_path):
    (kept := tmp_path / "kept").write_text("earlier")
    for options, words in (
        (["-o", kept], "--force"),
        (["-o", tmp_path / "no" / "folder"], "cannot be written"),
        (["-o", tmp_path, "--force"], "not a file"),
        (["--interval", "0.001"], "from 0.01"),
        (["--interval", "nan"], "from 0.01"),
        (["--fail-on", "starvd"], "starvd"),
        (["-o", "-"], "Standard output is the command's"),
    ):
        assert words in cli.refusal("run", *options, "--", "touch", tmp_path / "ran", env=machine(BUSY))
    assert (kept.read_text(), (tmp_path / "ran").exists()) == ("earlier", False)


def test_a_crash_in_the_driver_spares_the_job_and_the_readings(cli, machine):
    done = cli("run", "--", "sh", "-c", "sleep 1.5; echo done; exit 5", env=machine(BUSY | {"crash": {0: 0, 1: 1}}))
    assert (done.returncode, done.stdout) == (5, "done\n")
    assert "Traceback" not in done.stderr
    assert "recorder died" in done.stderr


def test_losing_the_last_gpu_ends_record_with_the_cause(cli, machine, tmp_path):
    environment = machine(BUSY | {"lost": {0: 0, 1: 1}})
    assert "every GPU was lost" in cli.refusal("record", "-o", tmp_path / "node", env=environment)
    assert "gpu_lost" in [note.code for note in gpuwhy.read(tmp_path / "node").notes]


@pytest.mark.parametrize("broken", ["pipe", "closed", "full"])
def test_a_broken_standard_error_costs_only_the_text(start, machine, tmp_path, broken):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    breaking = {
        "pipe": lambda: os.dup2(writing_end, 2),
        "closed": lambda: os.closerange(1, 3),
        "full": lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 2),
    }
    (recording := tmp_path / "run").write_text("earlier")
    options = {"env": machine(BUSY), "preexec_fn": breaking[broken]}
    gated = start(
        "run", "--force", "-o", recording, "--html", tmp_path / "page", "--fail-under", 0.5, "true", **options
    )
    failing = start("run", "--", "sh", "-c", "exit 4", **options)
    record = start("record", "-o", tmp_path / "node", "--duration", 0.2, **options)
    assert [process.wait(60) for process in (gated, failing, record)] == [0, 4, 0]
    assert "Tesla T4" in (tmp_path / "page").read_text()


def test_a_report_that_is_killed_leaves_the_status_and_the_recording(cli, machine, tmp_path):
    (tmp_path / "polars.py").write_text("import os; os.kill(os.getpid(), 9)")
    done = cli("run", "--", "sh", "-c", "exit 4", env=machine(BUSY) | {"PYTHONPATH": str(tmp_path)})
    assert done.returncode == 4
    assert gpuwhy.read(done.stderr.split("is kept in ")[1].strip()).gpus


def test_a_full_disk_spares_the_job(cli, machine, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    path = tmp_path / "run"
    job = ["sh", "-c", f"until [ $(wc -c < {path}) = 3000 ]; do sleep 0.1; done; sleep 0.5; exit 5"]
    environment = machine(BUSY) | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = cli("run", "--interval", "0.01", "-o", path, "--", *job, env=environment, preexec_fn=limit_files)
    assert done.returncode == 5
    assert "could not be written" in done.stderr
    assert "Tesla T4" in done.stderr


def test_killing_run_leaves_the_job_and_ends_the_recorder(start, machine, tmp_path):
    run = start("run", "-o", tmp_path / "run", "--", *COUNTING, env=machine(BUSY))
    job_pid = int(run.stdout.readline().split()[1])
    run.kill()
    wait_until(lambda: rows_in(tmp_path / "run", "end"))
    os.kill(job_pid, signal.SIGUSR1)
    assert run.stdout.readline() == "got SIGUSR1\n"
    os.kill(job_pid, signal.SIGUSR2)


def test_nothing_loads_polars_or_numpy_while_sampling(start, machine, tmp_path):
    run = start("run", "-o", tmp_path / "run", "--fail-under", "0.1", "--", *COUNTING, env=machine(BUSY))
    record = start("record", "-o", tmp_path / "record", env=machine(BUSY))
    wait_until(lambda: rows_in(tmp_path / "run", "host") and rows_in(tmp_path / "record", "host"))
    processes = [psutil.Process(record.pid), psutil.Process(run.pid), *psutil.Process(run.pid).children()]
    libraries = " ".join(mapping.path for process in processes for mapping in process.memory_maps())
    run.send_signal(signal.SIGUSR2)
    assert run.wait(60) == 0
    assert "libnvidia-ml" in libraries
    assert "polars" not in libraries
    assert "numpy" not in libraries


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGQUIT])
def test_record_is_readable_however_it_ends(start, machine, tmp_path, number):
    record = start("record", "-o", tmp_path / "node", "--interval", "0.02", env=machine(BUSY), preexec_fn=heeding)
    wait_until(lambda: rows_in(tmp_path / "node", "poll"))
    for warning in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU):
        record.send_signal(warning)
    polls = rows_in(tmp_path / "node", "poll")
    wait_until(lambda: rows_in(tmp_path / "node", "poll") >= polls + 20)
    record.send_signal(number)
    assert record.wait(60) == (-number if number == signal.SIGKILL else 0)
    assert len(gpuwhy.read(tmp_path / "node").samples) == rows_in(tmp_path / "node", "poll")


def test_record_stops_after_its_duration_and_replaces_only_when_asked(cli, machine, tmp_path):
    (path := tmp_path / "node").write_text("earlier\n" * 9999)
    assert "exists" in cli.refusal("record", "-o", path, "--duration", "0.3", env=machine(BUSY))
    assert cli("record", "-o", path, "--duration", "0.3", "--force", env=machine(BUSY)).returncode == 0
    assert "earlier" not in path.read_text()
    assert 2 <= len(gpuwhy.read(path).samples) <= 4


def test_record_follows_a_running_job_to_its_end(start, machine, tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as job:
        record = start("record", "-o", tmp_path / "job", "--pid", job.pid, env=machine(BUSY))
        wait_until(lambda: rows_in(tmp_path / "job", "host"))
    assert record.wait(60) == 0
    assert "job_cpu_pct" in gpuwhy.read(tmp_path / "job").host.columns

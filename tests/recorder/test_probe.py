"""The probe, from `gpuwhy run` to the lines, on stand-ins for NVML and CUDA."""

import json
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import gpuwhy
from tests.recorder.conftest import rows_in, wait_until
from tests.recorder.standin import BUSY, FOLLOWING

JOBS = Path(__file__).with_name("gpu_jobs.py")


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """One that lacks gpuwhy: GPUWHY_JOB_PYTHON, the 3.9 of .ci/install-old-python, or else this version."""
    if not (folder := Path(__file__).parents[2] / ".venv-3.9").exists():
        venv.create(folder := tmp_path_factory.mktemp("venv"), symlinks=True)
    return os.environ.get("GPUWHY_JOB_PYTHON", folder / "bin" / "python")


@pytest.fixture
def run(cli, machine, tmp_path):
    def diagnosis_of(*command, gpus=(FOLLOWING,), status=0, options=(), **more):
        environment = machine(*gpus) | more
        done = cli("run", "--json", "-o", tmp_path / "run", "--force", *options, "--", *command, env=environment)
        assert done.returncode == status, done.stderr
        assert not (harm := Path(environment["STANDIN"], "harm")).exists(), harm.read_text()
        assert not list(Path(environment["TMPDIR"]).glob("gpuwhy-*"))
        diagnosis = gpuwhy.diagnose(tmp_path / "run")
        assert diagnosis.telemetry.exit_status == status
        if "torch.distributed.run" not in command:  # which prints
            diagnosis_of.report = json.loads(done.stderr)
            assert diagnosis_of.report["lines"] == diagnosis.to_dict()["lines"]
        diagnosis_of.output = done.stdout
        return diagnosis

    return diagnosis_of


def notes(diagnosis):
    return {note.code: note.message for note in diagnosis.notes}


def assert_names_the_stall(diagnosis, least_s=0.4):
    top = diagnosis.lines[0]
    assert (top.file, top.cause) == (str(JOBS), "host_work")
    assert top.source == JOBS.read_text().splitlines()[top.line - 1].strip()
    assert top.source.endswith("# stall")
    assert top.idle_s > least_s


def test_under_a_shell_script_the_line_is_named_and_the_job_is_as_it_was(run, python, machine, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customized')")
    command = ["sh", "-c", f'"{python}" "{JOBS}" looking_at_itself; exit $?']
    diagnosis = run(*command, PYTHONPATH=f"{tmp_path}:{os.environ.get('PYTHONPATH', tmp_path)}")
    assert_names_the_stall(diagnosis)
    assert "coarse_lines" not in notes(diagnosis)
    environment = machine(FOLLOWING) | {"PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', tmp_path)}"}
    alone = subprocess.check_output(command, env=environment, text=True)
    assert run.output == f"customized\n{alone}"  # the first is gpuwhy's own Python


@pytest.mark.parametrize("job", ["in_a_child fork", "in_a_child spawn", "with_a_worker", "in_a_thread"])
def test_it_follows_the_work_and_leaves_a_forked_worker_alone(run, python, job):
    assert_names_the_stall(run(python, "-W", "error", JOBS, *job.split()))


def test_libraries_outside_site_packages_are_not_the_users_but_a_folder_named_like_one_is(run, python, tmp_path):
    files = {
        "transformers/__init__.py": "",
        "transformers/trainer.py": "import waits\ndef get_batch_samples(): waits.wait()",
        "waits/__init__.py": "import time\ndef wait(): time.sleep(0.1)",
        "waits-1.0.dist-info/RECORD": "",
        "datasets/__init__.py": "import transformers.trainer as trainer\ndef fetch(): trainer.get_batch_samples()",
        "train.py": "import datasets, gpu_jobs\nfor _ in range(12): gpu_jobs.Gpu().launch(20); datasets.fetch()",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    script = f'cd "{tmp_path}" && PYTHONPATH="$PYTHONPATH:{JOBS.parent}" "{python}" -m train'
    top = run("sh", "-c", script).lines[0]
    assert (top.file, top.line, top.cause) == (str(tmp_path / "datasets" / "__init__.py"), 2, "loader")
    assert top.call == "get_batch_samples at transformers/trainer.py:2"


def test_ranks_that_agree_are_merged_and_their_launcher_is_not_blamed(run, python):
    diagnosis = run(python, JOBS, "with_ranks", gpus=[FOLLOWING] * 2)
    assert_names_the_stall(diagnosis)
    assert (diagnosis.lines[0].ranks, diagnosis.lines[0].gpus) == ((0, 1), ("0", "1"))
    assert not any(line.function == "with_ranks" for line in diagnosis.lines)
    assert "on ranks 0-1" in " ".join(str(diagnosis).split())


def test_under_torchrun_each_rank_finds_its_own_gpu(run):
    pytest.importorskip("torch")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    diagnosis = run(*torchrun, "--nproc-per-node=2", JOBS, "as_a_rank", gpus=[FOLLOWING] * 2)
    assert_names_the_stall(diagnosis)
    assert (diagnosis.lines[0].ranks, diagnosis.lines[0].gpus) == ((0, 1), ("0", "1"))


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL])
def test_a_job_that_dies_keeps_its_samples(run, python, number):
    assert_names_the_stall(run(python, JOBS, "dying", int(number), status=-number), least_s=0.9)


def test_a_call_that_holds_the_gil_gets_its_time(run, python):
    top = run(python, JOBS, "collecting").lines[0]
    assert (top.source, top.cause) == ("gc.collect()  # collection", "garbage_collection")


@pytest.mark.parametrize("stream", [0, 1])
def test_a_healthy_job_lists_no_line_for_its_start_up_or_for_an_unused_default_stream(run, python, stream):
    diagnosis = run(python, JOBS, "healthy", stream)
    assert diagnosis.lines == ()
    assert "gpu_jobs.py:" in notes(diagnosis)["start_up"]
    assert ("coarse_lines" in notes(diagnosis)) == bool(stream)


def test_on_a_side_stream_the_activity_names_the_line(run, python):
    diagnosis = run(python, JOBS, "on_a_side_stream")
    assert_names_the_stall(diagnosis, least_s=1)
    assert (len(diagnosis.lines), "coarse_lines" in notes(diagnosis)) == (1, True)


def test_a_gpu_that_only_others_used_is_left_out(run, python):
    diagnosis = run(python, JOBS, "beside_a_neighbour", gpus=[FOLLOWING, BUSY])
    assert [gpu.id for gpu in diagnosis.gpus] == ["0"]
    assert "GPU 1" in notes(diagnosis)["gpus_of_others"]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("{python} -I {jobs} stalling", "python -I"),
        ("PYTHONPATH=. {python} {jobs} stalling", "replaces PYTHONPATH"),
        ("{python} -c 'import time; time.sleep(1.2)'", "seen using CUDA"),
        ("sleep 0.3", "no Python process"),
    ],
)
def test_where_it_cannot_run_one_note_says_why(run, python, script, words):
    diagnosis = run("sh", "-c", script.format(python=python, jobs=JOBS))
    (message,) = (note.message for note in diagnosis.notes if note.code == "probe_unavailable")
    assert words in message
    assert (diagnosis.lines, diagnosis.gpus[0].scores is None) == ((), False)


def test_no_probe_leaves_the_environment_alone(run):
    diagnosis = run("env", options=["--no-probe"])
    assert "recorder/probe" not in run.output
    assert "probe_unavailable" not in notes(diagnosis)


def test_watch_shows_the_line_while_the_job_runs(cli, start, machine, python, tmp_path):
    job = start("run", "-o", tmp_path / "run", python, JOBS, "stalling", 0, 1000, env=machine(FOLLOWING))
    wait_until(lambda: rows_in(tmp_path / "run", "stacks") > 15)
    view = cli("watch", tmp_path / "run", "--once").stdout
    is_running = job.poll() is None
    job.terminate()
    job.communicate()
    assert is_running
    assert "time.sleep(0.06)" in view


def test_a_recorded_block_names_its_line(machine, tmp_path):
    command = [sys.executable, JOBS, "recording_a_block", tmp_path / "block"]
    assert subprocess.check_output(command, env=machine(FOLLOWING), stderr=subprocess.STDOUT) == b""
    assert_names_the_stall(gpuwhy.diagnose(tmp_path / "block"))


@pytest.fixture
def traced(run, python, tmp_path):
    """A job under --trace, with the stand-in for PyTorch."""
    trace = Path(__file__).parents[1] / "measured" / "llm_eager_decode.trace.json.zst"
    packages = os.pathsep.join([str(JOBS.with_name("standin") / "packages"), *filter(None, [os.getenv("PYTHONPATH")])])
    environment = {"PYTHONPATH": packages, "STANDIN_TRACE": str(trace), "gpus": [FOLLOWING | {"model": 2}]}
    return lambda *job, options=(): run(python, JOBS, *job, options=["--trace", *options], **environment)


def test_a_trace_is_kept_beside_the_recording_and_used_and_its_pause_is_left_out(traced, run, cli, tmp_path):
    trace = tmp_path / "run.trace.json"
    diagnosis = traced("until_traced", trace)
    assert_names_the_stall(diagnosis)
    assert not any("profiler.py" in frame.file for stack in diagnosis.telemetry.frames.values() for frame in stack)
    assert diagnosis.gpus[0].series.timing.missing_s > 1
    assert "traced" in notes(diagnosis)
    assert run.report["gpus"][0]["kernels"]["count"] == 732
    assert f"{tmp_path / 'run'} {trace}" in run.report["notes"][-1]["message"]
    (tmp_path / "run").unlink()
    assert "run.trace.json exists" in cli.refusal("run", "--trace", "-o", tmp_path / "run", "true")


def test_what_a_signal_handler_raises_during_the_trace_reaches_the_job(traced, run, tmp_path):
    diagnosis = traced("interrupted", tmp_path / "run.trace.json", options=["--no-probe"])
    assert run.output == "interrupted\n"
    assert "TimeoutError" in notes(diagnosis)["trace_unavailable"]
    assert (diagnosis.telemetry.frames, [path.name for path in tmp_path.iterdir()]) == ({}, ["run"])


@pytest.mark.parametrize(("job", "words"), [("with_a_waiting_profiler", "of its own"), ("stalling", "use PyTorch")])
def test_where_no_trace_is_taken_a_note_says_why_and_an_old_one_is_not_used(traced, run, tmp_path, job, words):
    (tmp_path / "run.trace.json").write_text("old")
    assert words in notes(traced(job))["trace_unavailable"]
    assert [note["code"] for note in run.report["notes"]].count("trace_unavailable") == 1


def test_pytorchs_profiler_records_operators_and_gives_way_to_the_jobs_own(run, tmp_path):
    pytest.importorskip("torch")
    trace = tmp_path / "run.trace.json"
    assert_names_the_stall(run(sys.executable, JOBS, "training", trace, options=["--trace"]))
    assert run.output == "True\n"
    products = [event for event in json.loads(trace.read_text())["traceEvents"] if event["name"] == "aten::addmm"]
    assert products[0]["args"]["Input Dims"][1] == [4, 8]
    assert "could not be used" in run.report["notes"][-1]["message"]  # it has no kernels


def test_two_runs_compare_whole_and_name_the_line_unless_one_failed(run, python):
    before, after = (run(python, JOBS, job) for job in ("healthy", "stalling"))
    comparison = gpuwhy.compare(before, after)
    assert comparison.basis == "run_time"
    assert (comparison.lines[0].source, comparison.lines[0].before) == (after.lines[0].source, None)
    failed = run("sh", "-c", f'"{python}" "{JOBS}" stalling; exit 3', status=3)
    assert gpuwhy.compare(after, failed).verdict.startswith("Cannot tell which is faster: the later run failed")

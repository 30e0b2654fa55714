"""The probe in real jobs on a real GPU that nothing else is using. This has not run on one yet."""

import sys
from pathlib import Path

import pytest

import gpuwhy

JOBS = Path(__file__).with_name("planted_jobs.py")


@pytest.fixture
def run(cli, first_gpu, tmp_path):
    def diagnosis_of(job, *options):
        done = cli("run", "-o", tmp_path / "run", *options, "--", sys.executable, JOBS, job, env=first_gpu)
        print(done.stderr)
        assert (done.returncode, done.stdout) == (0, "")
        diagnosis = gpuwhy.diagnose(*sorted(tmp_path.iterdir()))
        assert not {"probe_unavailable", "trace_unavailable", "recorder_fault"} & notes(diagnosis)
        return diagnosis

    return diagnosis_of


def notes(diagnosis):
    return {note.code for note in diagnosis.notes}


@pytest.mark.parametrize("cause", ["loader", "synchronization", "launches", "checkpoint", "garbage_collection"])
def test_the_planted_line_comes_first(run, cause):
    top = run(cause).lines[0]
    assert (top.source[-7:], top.cause) == ("# cause", cause)


@pytest.mark.parametrize("job", ["healthy", "on_a_side_stream"])
def test_a_healthy_job_lists_no_line(run, job):
    diagnosis = run(job)
    assert (diagnosis.lines, "coarse_lines" in notes(diagnosis)) == ((), job == "on_a_side_stream")


@pytest.mark.parametrize("options", [[], ["--trace"]])
def test_graph_captures_succeed(run, options):
    assert run("capturing", *options).telemetry.frames


def test_a_trace_has_kernels_and_steps(run):
    assert run("synchronization", "--trace").gpus[0].kernels.steps.count >= 2

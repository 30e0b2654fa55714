"""`gpuwhy.record()` and `gpuwhy.mark()`, each in an interpreter that finds the stand-in."""

import subprocess
import sys
import textwrap
from pathlib import Path

from tests.recorder.standin import BUSY, POWER_CAPPED


def python(source, environment, folder):
    command = [sys.executable, "-c", "import gpuwhy, os, sys, time\n" + textwrap.dedent(source)]
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert not list(Path(environment["TMPDIR"]).glob("gpuwhy-*"))
    return done


def test_record_gives_telemetry_and_diagnosis(machine, tmp_path):
    source = """
        open("psutil.py", "w").write("raise SystemExit")  # the job's own modules are not the recorder's
        gpuwhy.mark("before")
        with gpuwhy.record(interval_s=0.05) as run:
            gpuwhy.mark("warm-up")
            if not os.fork():
                gpuwhy.mark("in a fork")
                sys.exit()
            os.wait()
            time.sleep(1)
            assert "polars" not in sys.modules
            so_far = len(run.telemetry.samples)
            time.sleep(0.3)
        gpuwhy.mark("after")
        assert "GPUWHY_MARKS" not in os.environ and run.failure is None
        assert len(run.telemetry.samples) > so_far
        assert run.telemetry.marks["name"].to_list() == ["warm-up", "in a fork"]
        assert run.diagnosis.gpus[0].limiters["power"].basis == "reported"
        print(repr(run))
    """
    assert "compute_bound" in python(source, machine(POWER_CAPPED), tmp_path).stdout


def test_an_error_in_the_block_passes_and_the_recording_is_kept(machine, tmp_path):
    source = """
        try:
            with gpuwhy.record("kept") as outer, gpuwhy.record() as inner:
                gpuwhy.mark("both")
                raise KeyError
        except KeyError:
            print(gpuwhy.read("kept").marks["name"][0], inner.telemetry.marks["name"][0])
        try:
            with gpuwhy.record("kept"):
                print("ran")
        except gpuwhy.GpuwhyError as error:
            print(error)
    """
    assert python(source, machine(BUSY), tmp_path).stdout.startswith("both both\nkept exists.")


def test_without_a_driver_the_block_runs_after_a_warning(machine, tmp_path):
    source = """
        with gpuwhy.record() as run:
            gpuwhy.mark("train")
            print("ran")
        try:
            run.diagnosis
        except gpuwhy.GpuwhyError as error:
            print(error)
    """
    done = python(source, machine(BUSY | {"init_error": 18}), tmp_path)
    assert done.stdout.startswith("ran\nNothing was recorded. The NVIDIA driver and its library differ")
    assert done.stderr.startswith("<string>:3: RuntimeWarning: Running without a recording.")


def test_mark_does_nothing_when_its_recorder_is_gone(machine, tmp_path):
    python("gpuwhy.mark('late'); assert not os.listdir()", machine(BUSY) | {"GPUWHY_MARKS": "gone"}, tmp_path)

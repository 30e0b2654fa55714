"""The job gets each signal once, and one that comes after its end costs nothing."""

import os
import pty
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2

import psutil
import pytest

import gpuwhy
from gpuwhy.recorder.signals import JOB_SIGNALS, LATE_COPY_S, SWEEP_S
from tests.recorder.conftest import heeding, rows_in, wait_until
from tests.recorder.standin import BUSY

COUNTING = [sys.executable, Path(__file__).with_name("jobs.py"), "counting_signals"]


@pytest.fixture
def counting(start, machine):
    """Starts a job that names the signals it gets, in a process group of its own."""

    def launch(*wrapper, gpu=BUSY, **options):
        options = options or {"process_group": 0, "preexec_fn": heeding}
        run = start("run", "--", *wrapper, *COUNTING, env=machine(gpu), **options)
        run.job = psutil.Process(int(run.stdout.readline().split()[1]))
        return run

    return launch


def got(run):
    """Signals are passed on in order, so any copy comes before the one that ends the job."""
    time.sleep(SWEEP_S)
    run.send_signal(SIGUSR2)
    lines = run.stdout.read().splitlines()
    assert run.wait(60) == 0
    assert "recorder died" not in (report := run.stderr.read())
    assert "Tesla T4" in report
    return sorted(signal.Signals[line.removeprefix("got ")] for line in lines)


def family(run):
    return [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]


def test_signals_to_gpuwhy_alone_are_passed_on(counting):
    run = counting()
    for number in (sent := [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGTERM]):
        run.send_signal(number)
    assert got(run) == sent


def test_the_terminals_keys_arrive_once(counting):
    keyboard, terminal = pty.openpty()

    def on_terminal():
        heeding()
        output, errors = os.dup(1), os.dup(2)
        os.login_tty(terminal)
        os.dup2(output, 1)
        os.dup2(errors, 2)

    run = counting(preexec_fn=on_terminal)
    os.write(keyboard, b"\x03\x1c")
    time.sleep(LATE_COPY_S + SWEEP_S)
    run.send_signal(SIGINT)  # long after, so it is a new one
    assert got(run) == [SIGINT, SIGINT, SIGQUIT]


@pytest.mark.parametrize("wrapper", [(), ("setsid",)], ids=["in the group", "apart"])
def test_signals_back_to_back_to_the_group_arrive_once(counting, wrapper):
    run = counting(*wrapper)
    for number in (sent := [SIGHUP, SIGQUIT, SIGUSR1, SIGTERM]):
        os.killpg(run.pid, number)
    assert got(run) == sent


@pytest.mark.parametrize("wrapper", [(), ("setsid",)], ids=["in the group", "apart"])
def test_a_sweep_of_every_process_arrives_once_in_either_order(counting, wrapper):
    run = counting(*wrapper)
    for number, step in ((SIGQUIT, 1), (SIGUSR1, -1), (SIGTERM, 1)):
        for process in family(run)[::step]:
            process.send_signal(number)
            time.sleep(0.03)
    assert got(run) == [SIGQUIT, SIGUSR1, SIGTERM]


def test_a_signal_by_command_line_arrives_once(counting):
    run = counting()
    for number, word in ((SIGUSR1, "counting_signals"), (SIGTERM, "gpuwhy")):
        for process in family(run):
            if word in process.cmdline():
                process.send_signal(number)
    assert got(run) == [SIGUSR1, SIGTERM]


def test_without_the_bystanders_signals_are_still_passed_on(counting):
    run = counting()
    for shell in (shells := [process for process in family(run) if process.name() == "sh"]):
        shell.kill()
    run.terminate()
    assert (len(shells), got(run)) == (2, [SIGTERM])


def test_job_control_stops_and_resumes_both(counting):
    run = counting()
    os.killpg(run.pid, signal.SIGTSTP)
    wait_until(lambda: all(process.status() == psutil.STATUS_STOPPED for process in (psutil.Process(run.pid), run.job)))
    os.killpg(run.pid, signal.SIGCONT)
    assert got(run) == []


def test_signals_after_the_jobs_end_cost_nothing(start, machine, tmp_path):
    recording, page = tmp_path / "run", tmp_path / "page"
    run = start("run", "-o", recording, "--html", page, "sh", "-c", "exit 7", env=machine(BUSY), preexec_fn=heeding)
    parent = psutil.Process(run.pid)
    wait_until(lambda: rows_in(recording, "exit"))
    interrupts = iter([SIGINT])
    while run.poll() is None:
        numbers = [number for number in JOB_SIGNALS if number != SIGINT] + list(interrupts)
        with suppress(psutil.NoSuchProcess):
            for process in (parent, *parent.children()):
                for number in numbers:
                    process.send_signal(number)
        time.sleep(0.002)
    assert run.returncode == 7
    assert "Tesla T4" in run.stderr.read()
    assert "Tesla T4" in page.read_text()


def test_a_second_ctrl_c_skips_a_slow_report_and_keeps_the_status_and_the_recording(start, machine, tmp_path):
    (tmp_path / "polars.py").write_text("import os, time; os.write(2, b'loading\\n'); time.sleep(60)")
    environment = machine(BUSY)
    environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])
    run = start("run", "sh", "-c", "exit 7", env=environment, preexec_fn=heeding, process_group=0)
    assert "loading\n" in run.stderr
    time.sleep(0.2)
    os.killpg(run.pid, SIGINT)
    assert "Ctrl-C again skips it" in run.stderr.readline()
    time.sleep(0.3)
    os.killpg(run.pid, SIGINT)
    assert run.wait(60) == 7
    assert gpuwhy.read(run.stderr.read().split("is kept in ")[1].strip()).gpus

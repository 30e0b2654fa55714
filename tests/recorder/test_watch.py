"""`gpuwhy watch` on the stand-in, a growing file and a pipe."""

import os
import pty
import signal
import subprocess
import termios
import time
from contextlib import closing, suppress

import pytest

import gpuwhy
from gpuwhy.readers.logs import follow as following
from gpuwhy.readers.logs.options import ReadOptions
from tests.recorder.conftest import wait_until
from tests.recorder.standin import BUSY, MIG, POWER_CAPPED, STARVED

HEADER = "timestamp, index, utilization.gpu [%], utilization.memory [%], power.draw [W]\n"


def rows(seconds, util, mem_util, gpus=(0,)):
    return "".join(
        f"2026/01/01 {s // 3600:02}:{s // 60 % 60:02}:{s % 60:02}.000, {gpu}, {util} %, {mem_util} %, {200 + s % 7} W\n"
        for s in seconds
        for gpu in gpus
    )


def read_until(stream, words):
    text = ""
    while words not in text:
        line = stream.readline()
        assert line, text
        text += line
    return text


def test_this_machine_once(cli, machine):
    done = cli("watch", "--once", env=machine(POWER_CAPPED, STARVED, MIG))
    assert done.returncode == 0, done.stderr
    for words in (
        "GPU 0  Tesla T4  compute_bound + power",
        "GPU 1  Tesla T4  starved",
        "MIG 2",
        "score",
        "780 of 1590",
    ):
        assert words in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert "\x1b" not in done.stdout


def test_a_small_terminal_gets_a_line_a_gpu_and_ctrl_c_ends_it(start, machine):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (16, 80))
    environment = {k: v for k, v in machine(*[BUSY] * 8).items() if k not in ("LINES", "COLUMNS")} | {"TERM": "xterm"}
    streams = {"stdin": terminal, "stdout": terminal}
    watch = start("watch", env=environment, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL), **streams)
    os.close(terminal)
    shown = b""
    while shown.count(b"compute_bound") < 8:
        shown += os.read(screen, 4096)
    watch.send_signal(signal.SIGINT)
    with suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    assert (watch.wait(60), watch.stderr.read()) == (0, "")
    assert b"verdict" in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")  # the cursor is back


def test_a_growing_file_gives_the_verdict_of_now(start, tmp_path):
    (log := tmp_path / "gpu.csv").write_text(HEADER + rows(range(100), 99, 30))
    watch = start("watch", log, "--window", "30")
    assert "the last 30 s" in read_until(watch.stdout, "compute_bound")
    with log.open("a") as file:
        file.write(rows(range(100, 140), 0, 0) + "2026/01/01 00:02:20.000, 0, 9")
    read_until(watch.stdout, "GPU 0  idle")
    log.write_text(HEADER + rows(range(50), 99, 95))
    read_until(watch.stdout, "bandwidth_bound")


def test_a_pause_in_bursty_work_is_not_yet_idleness(cli, tmp_path):
    bursts = "".join(rows([second], 95 * (second % 6 < 2), 0 if second % 6 > 1 else 30) for second in range(60))
    (tmp_path / "gpu.csv").write_text(HEADER + bursts)
    assert "GPU 0  starved" in cli("watch", "--once", tmp_path / "gpu.csv").stdout


def test_a_gpu_whose_readings_stop_has_no_current_verdict(cli, tmp_path):
    (tmp_path / "gpu.csv").write_text(HEADER + rows(range(20), 99, 30, gpus=(0, 1)) + rows(range(20, 30), 99, 30))
    shown = cli("watch", "--once", tmp_path / "gpu.csv").stdout
    assert "GPU 1: no more readings." in shown
    assert "GPU 1  compute_bound" not in shown


def test_a_pipe_without_timestamps_is_timed_by_its_pace(start):
    watch = start("watch", "-", stdin=subprocess.PIPE)
    print("#Entity   GPUTL   MCUTL\nID\nGPU 0     99      30", file=watch.stdin, flush=True)
    assert "no timestamps" in read_until(watch.stdout, "score")
    for poll in range(40):
        print(f"GPU 0     {95 + poll % 5}      30", file=watch.stdin, flush=True)
        time.sleep(0.03)
    watch.stdin.close()
    last_view = watch.stdout.read().rpartition("standard input:")[2]
    assert watch.wait(60) == 0
    assert "compute_bound" in last_view
    assert "no timestamps" not in last_view


def test_a_recording_can_be_piped_in(start, cli, machine):
    record = start("record", "-o", "-", "--duration", "1", env=machine(POWER_CAPPED))
    assert "compute_bound + power" in cli("watch", "-", stdin=record.stdout).stdout


def test_bad_input(cli, machine, tmp_path):
    assert "does not exist" in cli.refusal("watch", tmp_path / "none")
    assert "standard input" in cli.refusal("watch", "-", input="not a log\n")
    assert "driver is not loaded" in cli.refusal("watch", env=machine(BUSY | {"init_error": 9}))


@pytest.mark.parametrize("most_kept_bytes", [1 << 18, 1 << 24])
def test_a_long_log_keeps_its_header_and_forgets_its_past(tmp_path, monkeypatch, most_kept_bytes):
    monkeypatch.setattr(following, "MOST_KEPT_BYTES", most_kept_bytes)
    log = tmp_path / "gpu.csv"
    log.write_text(
        "Run 3\n" + HEADER + rows(range(9000), 10, 5, gpus=(0, 1)) + rows(range(9000, 9100), 90, 5, gpus=(1,))
    )
    with closing(following.Follower(os.open(log, os.O_RDONLY), "log", log)) as follower:
        wait_until(follower.caught_up.is_set)
        for _ in range(2):
            telemetry = follower.recent(60, ReadOptions(), is_last_look=False)
            assert [gpu.id for gpu in telemetry.gpus] == ["1"]
            assert telemetry.samples_of(0)["gpu_util_pct"].to_list() == [90] * 60
        assert telemetry.samples["time_s"].max() < 2000


def test_a_named_pipe_is_awaited_only_for_the_duration(cli, start, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    for once in ((), ("--once",)):
        assert "Nothing was written" in cli.refusal("watch", pipe, "--duration", 0.2, *once, timeout=60)
    watch = start("watch", pipe)
    pipe.write_bytes(gpuwhy.example("starved-training").read_bytes())
    assert "starved" in watch.communicate(timeout=60)[0]

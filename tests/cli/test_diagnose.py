import os
import pty
import re
import subprocess
import sys

import pytest

import gpuwhy
from tests.analysis.logs import IDLE, MATMUL, STALL, STREAM, rows, write_log

T4 = gpuwhy.example("t4-matmul")


def on_a_terminal(*arguments, **environment):
    ours, theirs = pty.openpty()
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm", **environment}
    with subprocess.Popen([sys.executable, "-m", "gpuwhy", *arguments], stdout=theirs, env=env):
        os.close(theirs)
        output = b""
        try:
            while chunk := os.read(ours, 4096):
                output += chunk
        except OSError:  # how Linux says that the other side has closed
            pass
    os.close(ours)
    return output.decode()


def test_json_and_the_api_give_the_same_result(cli):
    options = ("--device", "T4", "--tflops", 2.95, "--lambda", 0.5, "--alpha", 0.25, "--theta", 93, "--interval", 0.1)
    result = gpuwhy.diagnose(T4, device="T4", tflops=2.95, lambda_=0.5, alpha=0.25, theta=93, interval_s=0.1)
    assert cli.json("diagnose", T4, *options) == result.to_dict()
    assert result.gpus[0].scores.score == pytest.approx(0.25 * 0.655 + 0.75 * 0.5)


def test_the_text_has_the_verdict_first_then_timeline_budget_and_findings(cli):
    text = cli("diagnose", T4, "--device", "T4").stdout
    assert text.startswith("Compute-bound, with the clock held down by the power limit.")
    assert text.index("Findings") < text.index("Where the time went") < text.index("▁▁▁")
    assert text == str(gpuwhy.diagnose(T4, device="T4"))
    assert "\x1b" not in text


def test_standard_input_is_read(cli):
    assert cli.json("diagnose", "-", input=T4.read_text())["gpus"][0]["samples"] == 6


def test_colour_is_for_terminals_that_want_it():
    colour = re.compile(r"\x1b\[(\d;)?3\dm")
    assert colour.search(on_a_terminal("diagnose", T4))
    assert not colour.search(on_a_terminal("diagnose", T4, NO_COLOR="1"))


def test_a_stream_that_has_no_sparklines_in_its_encoding_gets_utf8(cli):
    assert re.search("▁{10}.?█{20}", cli("diagnose", T4, env={"PYTHONIOENCODING": "ascii"}).stdout)


def test_250_gpus_are_grouped_at_80_columns(tmp_path):
    kinds = [rows(40, MATMUL)] * 7 + [rows(40, IDLE), rows(40, STREAM), (rows(2, MATMUL) + rows(2, STALL)) * 10]
    lines = str(gpuwhy.diagnose(write_log(tmp_path / "many.csv", *kinds * 25))).splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) < 75
    assert "175 GPUs: compute-bound" in lines[0]


def test_a_wrapped_command_pastes_into_a_shell_whole(tmp_path):
    diagnosis = gpuwhy.diagnose(write_log(tmp_path / "log.csv", rows(9, gpu_util_pct=100)))
    assert diagnosis.findings[0].command in str(diagnosis).replace("\\\n", "")
    assert max(map(len, str(diagnosis).splitlines())) <= 80 < len(diagnosis.findings[0].command)


def test_text_from_a_log_stays_text(tmp_path):
    log = write_log(tmp_path / "log.csv", rows(9, MATMUL), name="[red]x[/red]:smile:\x1b]0;title\x07")
    text = on_a_terminal("diagnose", log)
    assert "[red]x[/red]:smile:" in text
    assert "\x1b]" not in text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--device", "T400"), "gpuwhy devices"),
        (("--alpha", "2"), "from 0 to 1"),
        (("--power-limit", "0"), "power limit"),
        (("--tflops", "3", "--precision", "int3"), "fp32, tf32"),
    ],
)
def test_a_bad_option_is_named(cli, options, cause):
    assert cause in cli.refusal("diagnose", T4, *options)


def test_a_family_name_says_which_variant_it_picked():
    notes = gpuwhy.diagnose(T4, device="a100").notes
    assert any("A100-SXM4-40GB" in note.message for note in notes if note.code == "assumed_device")


def test_a_name_in_the_log_wins_over_the_option():
    diagnosis = gpuwhy.diagnose(gpuwhy.example("starved-training"), device="T4")
    assert diagnosis.gpus[0].top_clock_mhz == 1410
    assert "device_in_log" in [note.code for note in diagnosis.notes]


def test_a_diagnosis_loads_no_heavy_library():
    code = "import sys, gpuwhy; str(gpuwhy.diagnose(gpuwhy.example('t4-matmul'))); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "polars" in loaded
    assert not loaded & {"numba", "scipy", "torch", "jinja2", "httpx", "pandas", "pynvml"}


def test_the_demo_shows_the_line_then_the_predicted_gain_then_the_measured_one(cli, tmp_path):
    done = cli("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    places = [done.stdout.index(text) for text in ("real", "jobs.py:144", "Stop synchronizing", "measured 1.2")]
    assert places == sorted(places)
    assert len(done.stdout.splitlines()) <= 34


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t4-matmul", "98% of the peak"),
        ("transformer-layer", "MHz"),
        ("gpt2", "Top kernels"),
        ("llama-8b", "H100"),
        ("matmuls-and-relus", "switches"),
    ],
)
def test_the_demo_gives_each_example_to_its_command(cli, name, text):
    done = cli("demo", name)
    assert done.returncode == 0, done.stderr
    assert text in done.stdout.partition("\n")[2]


@pytest.mark.parametrize("name", ["starved-training", "hot-straggler", "llm-serving"])
def test_generated_examples_say_that_they_are_simulated(name):
    assert "simulated" in str(gpuwhy.diagnose(gpuwhy.example(name)))

import json
import re
from dataclasses import replace

import polars as pl
import pytest

import gpuwhy
from gpuwhy.analysis.gates import Gates
from tests.render.logs import Stretch, capped, hot, idle, logged, recorded, telemetry, write_csv

WELL = [Stretch(100)]
SPIN = [Stretch(100, mem_util_pct=0, power_w=84)]
LOW_CLOCK = [Stretch(100, sm_clock_mhz=900)]


def status(result, **gates):
    (outcome,) = Gates(**gates).judge(result)
    assert outcome.status != "unjudged" or re.search("Record|Give|Sample faster", outcome.reason)
    return outcome.status


@pytest.mark.parametrize(
    ("code", "gpus", "without", "expected"),
    [
        ("starved", [[Stretch(100, 40)]], (), "failed"),
        ("starved", [WELL], (), "passed"),
        ("starved", [WELL], ("gpu_util_pct",), "unjudged"),
        ("idle", [[idle(50), *WELL]], (), "failed"),
        ("compute_bound", [WELL], (), "failed"),
        ("compute_bound", [WELL], ("mem_util_pct",), "unjudged"),
        ("bandwidth_bound", [WELL], (), "passed"),
        ("bandwidth_bound", [[Stretch(100, 40)]], ("mem_util_pct",), "unjudged"),
        ("waiting", [SPIN], (), "failed"),
        ("waiting", [SPIN], ("power_w",), "unjudged"),
        ("waiting", [WELL], ("power_w",), "passed"),
        ("underfilled", [WELL], (), "unjudged"),
        ("transfer_bound", [WELL], (), "unjudged"),
        ("thermal", [[hot(100, 900)]], (), "failed"),
        ("thermal", [[hot(100, 900)]], ("clock_events",), "failed"),
        ("thermal", [[hot(100, 900)]], ("clock_events", "temp_c"), "unjudged"),
        ("thermal", [WELL], ("clock_events", "temp_c"), "passed"),
        ("thermal", [WELL], ("clock_events", "sm_clock_mhz"), "unjudged"),
        ("hw_slowdown", [LOW_CLOCK], ("clock_events",), "unjudged"),
        ("hw_slowdown", [LOW_CLOCK], (), "passed"),
        ("power", [[capped(100, 1200)]], (), "failed"),
        ("power_limit", [[capped(100, 1200)]], (), "passed"),
        ("power_limit", [[capped(100, 900, 250)]], (), "failed"),
        ("power_limit", [[capped(100, 900, 250)]], ("power_limit_w",), "failed"),  # inferred from the draw
        ("power_limit", [[capped(100, 900, 250)]], ("power_limit_w", "power_w"), "unjudged"),
        ("gpu_errors", [WELL], (), "unjudged"),
        ("shared_gpu", [WELL], (), "unjudged"),
        ("launch_bound", [WELL], (), "unjudged"),
        ("straggler", [WELL], ("sm_clock_mhz",), "passed"),
        ("straggler", [WELL, WELL], (), "passed"),
        ("straggler", [WELL, WELL], ("sm_clock_mhz",), "unjudged"),
        ("straggler", [WELL, WELL, [hot(100, 900)]], (), "failed"),
        ("unused_gpu", [WELL, [idle(100)]], (), "failed"),
    ],
)
def test_a_code_passes_only_where_it_could_have_been_seen(code, gpus, without, expected):
    assert status(gpuwhy.diagnose(telemetry(*gpus, without=without)), fail_on=[code]) == expected


def test_a_few_readings_of_activity_pass_nothing():
    log = telemetry(WELL)
    samples = log.samples.with_columns(pl.when(pl.col("time_s") < 10).then("gpu_util_pct"))
    diagnosis = gpuwhy.diagnose(replace(log, samples=samples))
    assert status(diagnosis, fail_under=0.5) == status(diagnosis, fail_on=["starved"]) == "unjudged"


@pytest.mark.parametrize(
    ("gpus", "without", "least", "expected"),
    [
        ([WELL], (), 1, "passed"),
        ([[Stretch(100, 90)]], (), 0.95, "passed"),
        ([[Stretch(100, 90)]], (), 0.951, "failed"),
        ([WELL, WELL, WELL, [Stretch(100, 40)]], (), 0.5, "failed"),
        ([WELL], ("gpu_util_pct",), 0, "unjudged"),
    ],
)
def test_every_gpu_must_reach_the_score(gpus, without, least, expected):
    assert status(gpuwhy.diagnose(telemetry(*gpus, without=without)), fail_under=least) == expected


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (recorded(WELL), recorded([Stretch(110)]), "failed"),
        (recorded(WELL), recorded([Stretch(105)]), "passed"),
        (recorded(WELL), recorded([Stretch(60)]), "passed"),
        (recorded([Stretch(6)]), recorded([Stretch(6)]), "passed"),  # one log
        (recorded(WELL), recorded([Stretch(1)]), "unjudged"),
        (recorded([Stretch(6)]), recorded([Stretch(7)]), "unjudged"),
        (recorded([Stretch(6)]), recorded([Stretch(12)]), "failed"),
        (recorded([Stretch(12)]), recorded([Stretch(6)]), "passed"),
        (recorded(WELL), recorded([idle(30), *WELL]), "failed"),  # that idle time is the job's
        (recorded(WELL), recorded([Stretch(20)], exit_status=1), "unjudged"),
        (recorded([Stretch(20)], exit_status=-9), recorded(WELL), "unjudged"),
        (recorded(WELL), recorded([idle(100)]), "unjudged"),  # the job never used the GPU
        (logged(WELL), logged([Stretch(104)]), "passed"),
        (logged(WELL), logged([*WELL, idle(30)]), "unjudged"),  # perhaps only the logger ran on
        (logged([Stretch(60), idle(40)]), logged([Stretch(80), idle(20)]), "failed"),  # it ran for a fixed time
        (logged(WELL), telemetry([idle(10), Stretch(110)]), "unjudged"),  # and here stopped before the job
        (telemetry(WELL), telemetry([Stretch(100, power_w=301)]), "unjudged"),
        (telemetry(WELL), telemetry([Stretch(200)]), "unjudged"),
    ],
)
def test_slower_by_five_percent(before, after, expected):
    assert status(gpuwhy.compare(before, after), fail_if_slower_pct=5) == expected


def test_a_log_without_timestamps_cannot_pass_against_one_with_them(tmp_path):
    untimed, rest = tmp_path / "untimed.txt", "GPU 0 0 0\n" * 10
    untimed.write_text("#Entity GPUTL MCUTL\nID\n" + rest + "GPU 0 100 45\n" * 100 + rest)
    assert status(gpuwhy.compare(logged(WELL), untimed), fail_if_slower_pct=5) == "unjudged"
    assert status(gpuwhy.compare(logged(WELL), untimed, interval_s=1), fail_if_slower_pct=5) == "passed"
    assert status(gpuwhy.compare(logged([Stretch(50)]), untimed), fail_if_slower_pct=5) == "failed"


def test_exit_status_and_reason(cli, tmp_path):
    log = write_csv(tmp_path / "log.csv", telemetry([hot(100, 900)]))
    assert cli("diagnose", log, "--fail-under", 0.9, "--fail-on", "starved,waiting").returncode == 0
    failed = cli(
        "diagnose", log, "--fail-on", "starved", "--fail-on", "thermal", "--json", "--html", tmp_path / "r.html"
    )
    assert failed.returncode == 1
    assert "--fail-on thermal failed. GPU 0: Heat" in failed.stderr
    assert json.loads(failed.stdout)["gpus"]
    assert '<li class="failed">' in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "cannot be judged" in cli.refusal("diagnose", log, "--fail-on", "gpu_errors")


def test_compare_judges_the_later_run(cli, tmp_path):
    before = write_csv(tmp_path / "before.csv", logged(WELL))
    after = write_csv(tmp_path / "after.csv", logged([hot(125, 1128)]))
    done = cli("compare", before, after, "--fail-if-slower", "5%", "--fail-on", "thermal", "--markdown")
    assert done.returncode == 1
    assert "from 120 s to 145 s (+20.8%)" in done.stderr
    assert done.stdout.count("**Failed:**") == 2
    assert cli("compare", after, before, "--fail-if-slower", 5, "--fail-on", "thermal").returncode == 0


@pytest.mark.parametrize(
    ("option", "words"),
    [
        (("--fail-on", "straved"), "Did you mean starved?"),
        (("--fail-on", ""), "no code"),
        (("--fail-under", "80"), "from 0 to 1"),
        (("--fail-under", "nan"), "from 0 to 1"),
        (("--fail-if-slower", "five"), "a percentage"),
        (("--price-per-kwh", "-1"), "from 0 up"),
        (("--json", "--markdown"), "Choose one"),
    ],
)
def test_a_bad_option_is_refused_before_any_file_is_read(cli, option, words):
    assert words in cli.refusal("compare", "absent.csv", "absent.csv", *option)

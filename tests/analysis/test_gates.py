import json
import re
from dataclasses import replace

import polars as pl
import pytest

import gpuwhy
from gpuwhy.analysis.gates import Gates
from tests.render.logs import Stretch, capped, hot, idle, telemetry, write_csv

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
        (WELL, [Stretch(110)], "failed"),
        (WELL, [Stretch(105)], "passed"),
        (WELL, [Stretch(60)], "passed"),
        ([Stretch(6)], [Stretch(6)], "passed"),  # one log
        (WELL, [Stretch(1)], "unjudged"),
        ([Stretch(6)], [Stretch(7)], "unjudged"),
        ([Stretch(6)], [Stretch(12)], "failed"),
        ([Stretch(12)], [Stretch(6)], "passed"),
        (WELL, [*WELL, idle(30)], "unjudged"),  # perhaps only the logger ran on
        ([Stretch(60), idle(40)], [Stretch(80), idle(20)], "failed"),  # the logger ran for a fixed time
        (WELL, [hot(100, 900)], "unjudged"),  # and here stopped before the job
        (WELL, [idle(100)], "unjudged"),  # the job never started
        (WELL, [idle(10)], "unjudged"),
    ],
)
def test_slower_by_five_percent(before, after, expected):
    assert status(gpuwhy.compare(telemetry(before), telemetry(after)), fail_if_slower_pct=5) == expected


def test_equal_windows_pass_only_with_a_caution():
    comparison = gpuwhy.compare(telemetry(WELL), telemetry([Stretch(100, power_w=301)]))
    assert "only if they end with the job" in Gates(fail_if_slower_pct=5).judge(comparison)[0].reason


def test_idle_time_in_a_recording_of_a_job_is_the_jobs():
    host = pl.DataFrame({"time_s": [1.0], "job_cpu_pct": [100.0]})
    before, after = (replace(telemetry(run), host=host) for run in (WELL, [idle(30), *WELL]))
    assert status(gpuwhy.compare(before, after), fail_if_slower_pct=5) == "failed"


def test_a_log_without_timestamps_cannot_pass_against_one_with_them(tmp_path):
    untimed = tmp_path / "untimed.txt"
    untimed.write_text("#Entity GPUTL MCUTL\nID\n" + "GPU 0 100 45\n" * 100)
    assert status(gpuwhy.compare(telemetry(WELL), untimed), fail_if_slower_pct=5) == "unjudged"
    assert status(gpuwhy.compare(telemetry(WELL), untimed, interval_s=1), fail_if_slower_pct=5) == "passed"
    assert status(gpuwhy.compare(telemetry([Stretch(50)]), untimed), fail_if_slower_pct=5) == "failed"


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
    before = write_csv(tmp_path / "before.csv", telemetry(WELL))
    after = write_csv(tmp_path / "after.csv", telemetry([hot(125, 1128)]))
    done = cli("compare", before, after, "--fail-if-slower", "5%", "--fail-on", "thermal", "--markdown")
    assert done.returncode == 1
    assert "from 100 s to 125 s (+25.0%)" in done.stderr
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

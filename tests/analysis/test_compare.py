from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import gpuwhy
from gpuwhy.analysis.comparison.noise import mean_estimate
from gpuwhy.analysis.comparison.result import known_parts
from tests.render.logs import Stretch, capped, hot, idle, logged, recorded, telemetry, write_csv

BASE = [Stretch(100)]


def compare(before, after, **options):
    return gpuwhy.compare(recorded(before, **options), recorded(after, **options))


def codes(notes):
    return [note.code for note in notes]


@pytest.mark.parametrize(
    ("after", "cause", "words"),
    [
        ([hot(125, 1128)], "clock", "the clock, which fell from 1,410 to 1,128 MHz, held down by heat"),
        ([Stretch(125)], "work_per_cycle", "not the clock: the job took 25% more cycles"),
        ([Stretch(50), idle(25), Stretch(50)], "idle", "25 s more idle"),
        ([Stretch(125, gpu_util_pct=80)], "idle", "25 s more idle"),
        ([Stretch(50), Stretch(25, mem_util_pct=0, power_w=84), Stretch(50)], "idle", "idle or waiting"),
    ],
)
def test_one_cause_gets_the_whole_change(after, cause, words):
    comparison = compare(BASE, after)
    assert comparison.run_time_s.change_pct == pytest.approx(25)
    assert comparison.cause == cause
    assert known_parts(comparison.split_s) == pytest.approx(
        {"idle": 0, "clock": 0, "work_per_cycle": 0, "unknown": 0, cause: 25}
    )
    assert comparison.verdict.startswith("Slower: 25% more time.")
    assert words in comparison.verdict


def test_better_code_hidden_by_a_lower_clock_is_told():
    comparison = compare([*BASE, idle(10)], [hot(100, 1128), idle(10)])
    assert comparison.cause == "none"
    assert comparison.split_s.clock == pytest.approx(-comparison.split_s.work_per_cycle)
    assert "a lower clock added 22.3 s" in comparison.verdict
    assert "more work per cycle saved 22.3 s" in comparison.verdict


stretches = st.builds(
    Stretch, st.integers(1, 40), st.sampled_from([0, 30, 100]), sm_clock_mhz=st.sampled_from([600, 1005, 1410])
)


@given(st.lists(stretches, min_size=1, max_size=3), st.lists(stretches, min_size=1, max_size=3))
def test_the_parts_add_up_and_swap_sign_with_the_runs(before, after):
    forth, back = compare(before, after), compare(after, before)
    assert sum(known_parts(forth.split_s).values()) == pytest.approx(forth.run_time_s.change, abs=1e-6)
    assert known_parts(forth.split_s) == pytest.approx(
        {part: -s for part, s in known_parts(back.split_s).items()}, abs=1e-6
    )
    assert str(forth).startswith(forth.verdict[:20])


def test_one_hot_gpu_is_not_blamed_on_the_code():
    """Its peers read 100% at full clock while they wait for it."""
    comparison = gpuwhy.compare(recorded(*[BASE] * 4), recorded(*[[Stretch(125)]] * 3, [hot(125, 1128)]))
    assert (comparison.cause, comparison.after.paced_by) == ("clock", "3")
    assert comparison.split_s.clock == pytest.approx(25)


def test_idle_time_around_the_work_is_not_called_a_slowdown():
    comparison = gpuwhy.compare(logged(BASE), logged([idle(15), *BASE, idle(15)]))
    assert comparison.split_s.idle == 30
    assert comparison.verdict.startswith("The work took as long.")


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ([*BASE, idle(5)], [Stretch(80), idle(400)], "The work took 20% less time. It was the code"),
        ([*BASE, idle(200)], [hot(125, 1128), idle(5)], "The work took 25% more time. It was the clock"),
        ([*BASE, idle(50)], [Stretch(125), idle(25)], "The work took 25% more time. It was the code"),
    ],
)
def test_the_verdict_follows_the_work_where_the_logger_ran_on(before, after, words):
    assert gpuwhy.compare(logged(before), logged(after)).verdict.startswith(words)


def test_a_run_without_work_is_not_called_shorter_kernels():
    comparison = compare(BASE, [idle(100)])
    assert comparison.verdict == "The runs cannot be compared: the later log shows no work on the GPU."
    assert codes(comparison.warnings) == ["no_work"]


def test_the_clock_is_not_blamed_outright_for_work_that_memory_bounds():
    comparison = compare([Stretch(100, mem_util_pct=99)], [Stretch(125, mem_util_pct=99, sm_clock_mhz=1128)])
    assert comparison.after.bottleneck == "bandwidth_bound"
    assert "the code may be the cause" in comparison.verdict


def test_a_note_on_both_runs_is_given_once():
    notes = compare(BASE, [Stretch(125)], without=["sm_clock_mhz"]).notes
    assert [note.message[:19] for note in notes if note.code == "missing_fields"] == ["Both runs: No clock"]


def test_windows_of_one_length_are_not_called_better_code():
    comparison = gpuwhy.compare(telemetry(BASE), telemetry([hot(100, 1128)]))
    assert (codes(comparison.warnings), comparison.basis, comparison.cause) == (["fixed_windows"], None, "unknown")
    assert comparison.verdict.startswith("Cannot tell which is faster")
    assert "the clock went from 1,410 MHz to" in comparison.verdict


@pytest.mark.parametrize("field", ["sm_clock_mhz", "gpu_util_pct"])
def test_a_change_that_cannot_be_split_is_unknown(field):
    comparison = compare(BASE, [Stretch(125)], without=[field])
    assert (comparison.cause, comparison.split_s.clock, comparison.split_s.unknown) == ("unknown", None, 25)
    assert "missing_fields" in codes(comparison.notes)


def test_different_hardware_is_warned_of():
    comparison = gpuwhy.compare(recorded(BASE), recorded([Stretch(300, power_limit_w=70)], BASE, name="Tesla T4"))
    assert codes(comparison.warnings) == ["different_gpus", "different_gpu_count", "different_power_limits"]
    assert codes(compare(BASE, [capped(125, 1128, limit_w=250)]).warnings) == ["different_power_limits"]
    assert compare(BASE, [Stretch(125)]).warnings == ()
    assert "the code" not in gpuwhy.compare(recorded(BASE), recorded([Stretch(300)], name="NVIDIA A40")).verdict


def sampled(random, mean_pct, repeats):
    """200 polls, each reading repeated as by a sensor that refreshes more slowly."""
    log = telemetry([Stretch(200)])
    readings = {"gpu_util_pct": (mean_pct, 8), "sm_clock_mhz": (1200, 40), "power_w": (300, 20)}
    columns = {name: np.repeat(random.normal(*spread, 200 // repeats), repeats) for name, spread in readings.items()}
    samples = log.samples.with_columns(**{name: pl.Series(values) for name, values in columns.items()})
    return replace(log, samples=samples.with_columns(pl.col("gpu_util_pct").clip(0, 100)))


@pytest.mark.parametrize("repeats", [1, 4])
def test_noise_covers_most_reruns_and_not_a_real_change(repeats):
    random = np.random.default_rng(0)
    runs = [gpuwhy.diagnose(sampled(random, 75, repeats)) for _ in range(61)]
    reruns = [gpuwhy.compare(before, after) for before, after in pairwise(runs)]
    alarms = [not c.within_noise for r in reruns for c in (r.scores.mean_pct, r.scores.score, r.clock_mhz, r.power_w)]
    assert 0 < np.mean(alarms) < 0.1
    slower = [gpuwhy.compare(run, sampled(random, 68, repeats)) for run in runs[:10]]
    assert sum(each.scores.mean_pct.within_noise for each in slower) <= 1


def test_a_slow_wander_is_noise_and_a_change_of_phase_is_not():
    random, weights = np.random.default_rng(0), np.ones(60)
    wanders = (mean_estimate(row[-60:], weights) for row in lfilter([1], [1, -0.9], random.normal(size=(300, 160))))
    alarms = [abs(one.value - other.value) > np.hypot(one.noise, other.noise) for one, other in pairwise(wanders)]
    assert 0 < np.mean(alarms) < 0.1
    assert mean_estimate(np.repeat([0, 100], 30) + random.normal(size=60), weights).noise < 3


def test_one_more_sample_is_noise():
    comparison = compare(BASE, [Stretch(101)])
    assert comparison.run_time_s.within_noise
    assert "noise" in comparison.verdict


def test_the_command_takes_two_formats(cli, tmp_path):
    before, rest = tmp_path / "before.txt", "GPU 0 0 0 210 55.0\n" * 10
    before.write_text("#Entity GPUTL MCUTL SMCLK POWER\nID W\n" + rest + "GPU 0 100 45 1410 300.0\n" * 100 + rest)
    after = write_csv(tmp_path / "after.csv", logged([hot(125, 1128)]))
    found = cli.json("compare", before, after, "--price-per-kwh", 0.36)
    assert found["before"]["format"] != found["after"]["format"]
    assert (found["schema"], found["cause"], found["after"]["limiters"]) == (1, "clock", ["thermal"])
    assert found["energy_j"]["change"] == pytest.approx(125 * 250 - 100 * 300)
    assert found["cost"]["before"] == pytest.approx(0.00311)
    assert [warning["code"] for warning in found["warnings"]] == ["assumed_interval"]
    text = cli("compare", before, after).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert all(word in text for word in ("work per cycle", "score", "energy", "bottleneck", "Share of time", "Warning"))


def test_standard_input_is_only_one_run():
    with pytest.raises(gpuwhy.GpuwhyError, match="only one"):
        gpuwhy.compare("-", "-")

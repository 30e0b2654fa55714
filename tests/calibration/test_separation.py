"""Kernels' clocks from a timeline and a clock log, checked against the simulated GPU's true ones."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.calibration.fit.clock_shares import Shares, Timeline
from gpuwhy.calibration.measure.bench import Block
from tests.calibration.programs import HEAVY, LIGHT, MEDIUM, RELU, TINY, run, shuffled
from tests.readers.traces.writing import ADD, GEMM, T4

NAMES = {HEAVY: "turing_fp16_s1688gemm_fp16_256x128", MEDIUM: GEMM, RELU: ADD, TINY: "fill [bold]\x1b[31m"}
LIKE_A_T4 = {"tick_ms": 20.0, "window_ticks": 4, "top_mhz": 1590.0, "power_limit_w": 70.0}
EVERY_ONE_FREE = [HEAVY], [MEDIUM], [RELU]


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 15)), min_size=2, max_size=12), st.integers(0, 60))
def test_shares_match_counting_millisecond_by_millisecond(events, end_ms):
    starts, lengths = np.array(events, dtype=float).T
    kernel, expected = np.arange(len(events)) % 2, np.zeros(3)
    for at_ms in range(end_ms - 10, end_ms):
        running = kernel[(starts <= at_ms) & (at_ms < starts + lengths)]
        np.add.at(expected, running if len(running) else [2], 0.1 / max(len(running), 1))
    shares = Shares(Timeline(starts, starts + lengths, kernel)).before(np.array([float(end_ms)]), 10)
    assert shares[0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("poll_ms", "windowed"), [(1, True), (20, True), (100, True), (20, False)])
def test_clocks_are_within_2_percent(poll_ms, windowed):
    program = run(shuffled(*EVERY_ONE_FREE), poll_ms, windowed=windowed)
    found = program.separated().kernels
    assert [kernel.clock_mhz for kernel in found] == pytest.approx(program.true_mhz, rel=0.02)
    assert max(kernel.high_mhz - kernel.low_mhz for kernel in found) <= 0.1 * program.gpu.hidden.top_mhz


@pytest.mark.parametrize(
    ("poll_ms", "hidden", "assumed"),
    [
        (20, {}, {}),
        (100, {}, {}),
        (100, {"windowed": False}, {}),
        (20, {}, {"log_ahead_ms": 40}),
        (20, {}, {"tick_ms": 20, "window_ms": 80}),
        (20, {"stale_ms": 100}, {}),
    ],
)
def test_the_ranges_hold_the_true_clocks(poll_ms, hidden, assumed):
    inside = []
    for seed in range(8):
        program = run(shuffled(*EVERY_ONE_FREE, [LIGHT], seed=seed), poll_ms, seed=seed, **hidden)
        found = zip(program.separated(**assumed).kernels, program.true_mhz, strict=True)
        inside += [kernel.low_mhz <= true_mhz <= kernel.high_mhz for kernel, true_mhz in found]
    assert np.mean(inside) >= 0.9


@pytest.mark.parametrize(("windowed", "assumed"), [(True, "immediate"), (False, "windowed")])
def test_the_wrong_kind_of_governor_gives_no_clock(windowed, assumed):
    found = run(shuffled(*EVERY_ONE_FREE), windowed=windowed).separated(governor=assumed)
    assert found.poor_fit
    assert [kernel.clock_mhz for kernel in found.kernels] == [None] * 3


def test_a_fixed_mix_has_only_a_joint_clock():
    program = run([Block(kernel, 1) for kernel in (HEAVY, MEDIUM, RELU)] * 1500)
    found = program.separated()
    assert [kernel.clock_mhz for kernel in found.kernels] == [None] * 3
    (group,) = found.groups
    assert group.kernels == (0, 1, 2)
    assert group.clock_mhz == pytest.approx(np.dot([k.time_share for k in found.kernels], program.true_mhz), rel=0.01)


def test_a_fixed_mix_at_the_top_clock_pins_every_kernel():
    found = run([Block(kernel, 1) for kernel in (HEAVY, MEDIUM, RELU)] * 1500, power_limit_w=600.0).separated()
    assert [kernel.clock_mhz for kernel in found.kernels] == pytest.approx([1755] * 3)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    program = run(shuffled([HEAVY], [MEDIUM, TINY], [RELU]), **LIKE_A_T4)
    return program, program.write_trace(folder / "trace.json", NAMES), program.write_log(folder / "clocks.csv")


def test_the_command_takes_a_trace_and_a_log_in_either_order(cli, pair):
    program, trace, log = pair
    (gpu,) = cli.json("calibrate", log, trace)["gpus"]
    found = {kernel["name"]: kernel["clock_mhz"] for kernel in gpu["kernels"]}
    for kernel in (HEAVY, MEDIUM, RELU):
        assert found[NAMES[kernel]] == pytest.approx(program.gpu.own_clock_mhz(kernel), rel=0.02)
    (group,) = gpu["inseparable"]
    assert ([kernel["name"] for kernel in group["kernels"]], group["cause"]) == ([NAMES[TINY]], "too_brief")


def test_the_text_names_what_cannot_be_separated(pair):
    text = str(gpuwhy.calibrate(pair[1], gpuwhy.read(pair[2])))
    assert text.startswith("GPU 0, Tesla T4: found the clocks of 3 of 4 kernels")
    assert "fill [bold]" in text.partition("Cannot be separated")[2]
    assert "\x1b" not in text


def test_the_kernel_table_carries_the_clocks_to_predict(pair, tmp_path):
    program, trace, log = pair
    gpuwhy.calibrate(trace, log, output=tmp_path / "kernels.csv")
    clocks = dict(pl.read_csv(tmp_path / "kernels.csv").select("name", "clock_mhz").unique().rows())
    assert clocks[GEMM] == pytest.approx(program.gpu.own_clock_mhz(MEDIUM), rel=0.02)
    prediction = gpuwhy.predict(tmp_path / "kernels.csv")
    assert prediction.latency_ms == pytest.approx(program.timeline.end_ms[-1], rel=0.001)
    assert prediction.mean_clock_mhz == pytest.approx(program.clock_mhz.mean(), rel=0.01)


def test_an_unknown_card_needs_its_calibrated_profile(saved_run, tmp_path):
    program = run(shuffled(*EVERY_ONE_FREE))
    trace = program.write_trace(tmp_path / "trace.json", NAMES, properties=T4 | {"name": "Future 9000", "numSms": 48})
    log = program.write_log(tmp_path / "clocks.csv", "Future 9000")
    with pytest.raises(gpuwhy.GpuwhyError, match="governor of Future 9000 is not known"):
        gpuwhy.calibrate(trace, log)
    result = gpuwhy.calibrate(trace, log, device=saved_run[1])
    assert "assumed_governor" not in [note.code for note in result.notes]
    assert "assumed_governor" in [note.code for note in gpuwhy.calibrate(trace, log, device="T4").notes]
    assert sorted(k.clock_mhz for k in result.gpus[0].kernels) == pytest.approx(sorted(program.true_mhz), rel=0.02)


def test_a_short_trace_says_that_it_has_too_few_readings(tmp_path):
    program = run(shuffled(*EVERY_ONE_FREE, phases=10), 100, **LIKE_A_T4)
    files = program.write_trace(tmp_path / "trace.json", NAMES), program.write_log(tmp_path / "clocks.csv")
    result = gpuwhy.calibrate(*files, output=tmp_path / "kernels.csv")
    assert [group.cause for group in result.gpus[0].inseparable] == ["too_few_readings"]
    assert {"few_readings", "no_table"} <= {note.code for note in result.notes}
    assert not (tmp_path / "kernels.csv").exists()


def test_what_is_missing_from_a_pair_is_named(pair, tmp_path):
    _, trace, log = pair
    with pytest.raises(gpuwhy.GpuwhyError, match="a trace holds no clock readings"):
        gpuwhy.calibrate(trace)
    (bare := tmp_path / "bare.csv").write_text("\n".join(r.rpartition(",")[0] for r in log.read_text().splitlines()))
    with pytest.raises(gpuwhy.GpuwhyError, match="no SM clock"):
        gpuwhy.calibrate(trace, bare)
    brief = run([Block(HEAVY, 10)], 5, **LIKE_A_T4).write_trace(tmp_path / "brief.json", NAMES)
    with pytest.raises(gpuwhy.GpuwhyError, match="none of its clock readings"):
        gpuwhy.calibrate(brief, log)

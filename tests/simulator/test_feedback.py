"""The H100's kind of governor, through all that the other kinds serve."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwhy import predict
from gpuwhy.profile_file import profile_for, save_profile
from gpuwhy.simulator.cost.costs import Settings
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from gpuwhy.simulator.governors import governor_of
from gpuwhy.simulator.simulate import simulate
from tests.simulator.reference import simulate_plainly
from tests.simulator.tables import LAYER, kernels, timed

MATMUL = {"name": "matmul", "op": "matmul", "dtype": "bf16", "m": 4096, "n": 8192, "k": 8192}
RELU = {"name": "relu", "op": "elementwise", "bytes": 2**31, "latency_ms": 0.71}
SPIN = {"name": "spin", "bytes": 0, "latency_ms": 0.761}
rows = st.lists(
    st.one_of(
        st.builds(timed, st.floats(0.01, 30), st.floats(900, 1980), st.floats(0, 1), st.integers(1, 12)),
        st.builds(lambda row, n: row | {"repeat": n}, st.sampled_from([MATMUL, RELU, SPIN]), st.integers(1, 150)),
    ),
    min_size=1,
    max_size=6,
)
settings = st.builds(
    Settings,
    power_limit_w=st.none() | st.floats(300, 800),
    lock_clock_mhz=st.none() | st.floats(600, 1980),
    start_clock_mhz=st.none() | st.floats(600, 1980),
    launch_us=st.just(0),
)


def alternating(light, rounds, counts):
    return kernels(*[MATMUL | {"repeat": counts[0] // rounds}, light | {"repeat": counts[1] // rounds}] * rounds)


@given(rows, settings, st.integers(1, 3), st.floats(0, 19))
def test_the_fast_simulator_agrees_with_the_plain_one(rows, settings, loops, phase_ms):
    costs = cost_kernels(kernels(*rows), profile_for("H100"), settings)
    fast, plain = (run(costs, loops=loops, phase_ms=phase_ms) for run in (simulate, simulate_plainly))
    assert (fast.latency_ms, fast.energy_j) == pytest.approx((plain.latency_ms, plain.energy_j), rel=1e-5)


@given(rows, st.sampled_from([None, 400]), st.sampled_from([1, 40]), st.floats(0, 19), st.randoms())
def test_no_order_beats_the_lower_bound(rows, limit_w, times, phase_ms, random):
    costs = cost_kernels(kernels(*rows * times), profile_for("H100"), Settings(power_limit_w=limit_w))
    order = np.array(random.sample(range(len(costs)), len(costs)))
    latency_ms = simulate(costs.take(order), phase_ms=phase_ms).latency_ms
    assert governor_of(costs.profile).lower_bound_ms(costs) <= latency_ms * (1 + 1e-9)


@pytest.mark.parametrize(
    ("light", "counts", "measured_ms"),
    [(RELU, (2048, 2048), {1: 3066, 16: 2970, 2048: 2897}), (SPIN, (2048, 1024), {1: 2405, 8: 2408, 1024: 2210})],
)
def test_it_gives_the_gains_that_it_was_fitted_on(light, counts, measured_ms):
    predicted_ms = {n: predict(alternating(light, n, counts), device="H100").latency_ms for n in measured_ms}
    assert predicted_ms[1] == pytest.approx(measured_ms[1], rel=0.06)
    for rounds, time_ms in measured_ms.items():
        assert predicted_ms[rounds] / predicted_ms[1] == pytest.approx(time_ms / measured_ms[1], abs=0.02)


def test_a_matmul_from_rest_droops_then_dips_and_is_held_at_the_limit():
    short, long = (predict(kernels(MATMUL), device="H100", loops=n, timeline=True) for n in (10, 20_000))
    clocks_mhz = [tick.clock_mhz for tick in long.timeline]
    assert short.mean_clock_mhz == pytest.approx(1590, abs=50)
    assert min(clocks_mhz[30:60]) < 1250 < 1380 < clocks_mhz[20] < 1480
    assert long.mean_power_w == pytest.approx(700, rel=0.02)
    assert short.sustained.latency_ms / 10 == pytest.approx(long.latency_ms / 20_000, rel=0.015)


def test_each_lower_limit_is_held_and_is_slower():
    sweep = predict(kernels(MATMUL), device="H100", loops=100, sweep=True).sweep
    assert [point.mean_power_w for point in sweep] == pytest.approx([p.power_limit_w for p in sweep], rel=0.03)
    assert np.diff([point.latency_ms for point in sweep]).min() > 0


def test_timings_in_sequence_are_undone_to_the_looped_kernel():
    written_out = kernels(*([MATMUL] * 100 + [RELU] * 100) * 4)
    ran = predict(written_out, device="H100", launch_us=0)
    trace = replace(written_out, table=written_out.table.with_columns(latency_ms=ran.kernels["time_ms"]))
    undone = predict(trace, device="H100", timed="sequence")
    assert undone.latency_ms == pytest.approx(ran.latency_ms, rel=1e-4)
    assert undone.kernels["latency_ms"].to_list() == pytest.approx(ran.kernels["latency_ms"].to_list(), rel=0.02)


def test_time_that_bytes_do_not_explain_follows_the_clock_and_draws_little():
    costs = cost_kernels(kernels(RELU, RELU | {"latency_ms": 1.42}), profile_for("H100"))
    assert costs.compute_share == pytest.approx([0, 0.5], abs=0.03)
    assert costs.power_w[1] < 0.7 * costs.power_w[0]


@pytest.mark.parametrize(("device", "kind"), [("H100 PCIe", "feedback"), ("H200", "feedback"), ("B200", "immediate")])
def test_only_hopper_cards_get_it_and_say_where_it_was_measured(device, kind):
    prediction = predict(LAYER, device=device)
    assert prediction.governor == kind
    assert any("measured on one H100" in note.message for note in prediction.notes) == (kind == "feedback")


def test_a_profile_without_its_constants_is_refused(cli, tmp_path: Path):
    save_profile(profile_for("H100"), path := tmp_path / "card.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"governor_constants": {}}))
    assert "lookahead_ms" in cli.refusal("predict", LAYER, "--device", path)

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwhy import predict
from gpuwhy.profile_file import profile_for
from gpuwhy.simulator.cost.costs import Settings
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from gpuwhy.simulator.simulate import simulate, simulate_in_detail
from tests.simulator.reference import simulate_plainly
from tests.simulator.tables import kernels, timed

clocks = st.floats(300, 1590)
timed_rows = st.lists(
    st.builds(timed, st.floats(0.01, 70), clocks, st.floats(0, 1), st.integers(1, 12)), min_size=1, max_size=8
)
profiles = st.builds(
    lambda governor, tick_ms, ticks: replace(
        profile_for("T4"), governor=governor, tick_ms=tick_ms, window_ms=tick_ms * ticks
    ),
    st.sampled_from(["windowed", "immediate"]),
    st.sampled_from([7.5, 20.0]),
    st.integers(1, 6),
)
settings = st.builds(
    Settings,
    power_limit_w=st.none() | st.floats(40, 90),
    lock_clock_mhz=st.none() | clocks,
    start_clock_mhz=st.none() | clocks,
)


@given(timed_rows, profiles, settings, st.integers(1, 3), st.floats(0, 7))
def test_the_fast_simulator_agrees_with_the_plain_one(rows, profile, settings, loops, phase_ms):
    costs = cost_kernels(kernels(*rows), profile, settings)
    plain = simulate_plainly(costs, loops=loops, phase_ms=phase_ms)
    run, by_row, series = simulate_in_detail(costs, loops=loops, phase_ms=phase_ms)
    assert run == simulate(costs, loops=loops, phase_ms=phase_ms)
    assert (run.latency_ms, run.energy_j, run.mean_clock_mhz) == pytest.approx(
        (plain.latency_ms, plain.energy_j, plain.mean_clock_mhz)
    )
    assert series.first_clock_mhz == pytest.approx(plain.tick_clocks_mhz[: len(series.t_ms)])
    assert (by_row.time_ms.sum(), by_row.energy_j.sum()) == pytest.approx((run.latency_ms, run.energy_j))
    assert series.power_w @ series.length_ms == pytest.approx(1e3 * run.energy_j)


@given(st.lists(st.tuples(st.floats(3, 9), st.integers(1, 1500)), min_size=1, max_size=5), profiles)
def test_they_agree_on_waiting_for_the_host(streams, profile):
    rows = [{"op": "elementwise", "bytes": 10**size, "repeat": repeat} for size, repeat in streams]
    costs = cost_kernels(kernels(*rows), profile)
    assert simulate(costs).latency_ms == pytest.approx(simulate_plainly(costs).latency_ms, rel=1e-4)


@given(timed_rows, profiles, st.integers(1, 3))
def test_repeats_and_loops_equal_rows_written_out(rows, profile, loops):
    costs = cost_kernels(kernels(*rows), profile)
    order = np.tile(np.repeat(np.arange(len(rows)), costs.repeat.astype(int)), loops)
    written_out = simulate(costs.take(order, repeat=np.ones(len(order))))
    assert written_out.latency_ms == pytest.approx(simulate(costs, loops=loops).latency_ms)


def test_the_papers_two_kernels_settle_at_their_weighted_mean():
    run = simulate(cost_kernels(kernels(timed(60, 1580, 0), timed(20, 1680, 0)), profile_for("RTX 3060M")), loops=25)
    assert (run.latency_ms, run.final_clock_mhz) == pytest.approx((2000, 1605))


def test_a_windowed_clock_follows_a_step_over_one_window_and_an_immediate_one_at_once():
    step = kernels(timed(40, 800, 1), timed(120, 1400, 0))

    def clocks_on(device):
        return [tick.clock_mhz for tick in predict(step, device=device, start_clock_mhz=800, timeline=True).timeline]

    assert clocks_on("T4") == pytest.approx([800, 800, 800, 950, 1100, 1250, 1400, 1400])
    assert clocks_on("A100") == pytest.approx([800, 800, *[1400] * 6])


def test_a_kernel_that_spans_a_tick_goes_on_at_the_new_clock():
    # 20 ms at 1590 MHz do 39.75 ms of its work; the window then holds three ticks of 1590 and one of 800.
    run = simulate(cost_kernels(kernels(timed(50, 800, 1)), profile_for("T4")))
    assert run.latency_ms == pytest.approx(20 + (50 - 39.75) * 800 / 1392.5)


def test_an_idle_gap_lets_the_clock_recover_and_draws_little():
    heavy, gap = timed(1, 800, 1, 400), {"op": "idle", "latency_ms": 100}
    prediction = predict(kernels(heavy, gap, heavy), device="T4", timeline=True)
    alone_ms = predict(kernels(heavy), device="T4").latency_ms
    assert prediction.latency_ms == pytest.approx(2 * alone_ms + 100, rel=0.01)
    assert min(tick.power_w for tick in prediction.timeline) < 40
    assert prediction.time_shares.idle == pytest.approx(100 / prediction.latency_ms)


def test_pulses_stay_within_the_limit_and_get_no_free_energy():
    pulsed = predict(kernels(timed(1, 800, 1, 110), timed(1, 1590, 0, 70)), device="T4", loops=20, timeline=True)
    assert max(tick.power_w for tick in pulsed.timeline) <= 70
    assert pulsed.mean_power_w > 68


def test_small_kernels_wait_for_the_host_unless_it_got_ahead():
    small, large = {"op": "elementwise", "bytes": 1000, "repeat": 500}, {"op": "elementwise", "bytes": 1e10}
    assert predict(kernels(small), device="T4", launch_us=20).latency_ms == pytest.approx(10)
    assert predict(kernels(small), device="T4", launch_us=0).latency_ms < 2
    assert "launch_bound" in [note.code for note in predict(kernels(small), device="T4").notes]
    ahead = predict(kernels(large, small), device="T4")
    assert (ahead.time_shares.launch, "launch_bound" in [note.code for note in ahead.notes]) == (0, False)
    assert predict(kernels(small, large), device="T4").time_shares.launch > 0.1


def test_repeats_and_loops_take_no_memory():
    def peak_bytes(repeat, loops):
        tracemalloc.start()
        prediction = predict(kernels(timed(0.01, 800, 1, repeat), timed(0.01, 1590, 0)), device="A100", loops=loops)
        assert prediction.latency_ms == pytest.approx(0.01 * (repeat + 1) * loops)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    peak_bytes(1, 1)
    assert max(peak_bytes(10**9, 1), peak_bytes(1, 10**12)) < 2e6

"""The experiments on simulated GPUs whose constants they are not told."""

from dataclasses import dataclass
from functools import cache

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.calibration.fit.conclusions import calibration_of
from gpuwhy.calibration.fit.profile import shapes_of
from gpuwhy.calibration.fit.step_response import response_of
from gpuwhy.calibration.measure import experiments, simulated_gpu
from gpuwhy.calibration.measure.bench import Block
from gpuwhy.calibration.measure.measurements import Measurements
from gpuwhy.calibration.measure.simulated_gpu import Hidden, SimulatedGpu
from gpuwhy.profile_file import load_profile, profile_for, save_profile
from gpuwhy.simulator.cost.roofline import demand_of
from tests.calibration.programs import HEAVY, MEDIUM, RELU


def measure(gpu):
    return Measurements(gpu.card, tuple(experiments.run_experiments(gpu)), experiments.planned_trials(gpu.card))


@cache
def calibrated(kind=SimulatedGpu, **hidden):
    gpu = kind(Hidden(**hidden))
    return gpu, calibration_of(measure(gpu))


def stepped(kind=SimulatedGpu, **hidden):
    lab = experiments._Lab(kind(Hidden(**hidden)))
    return response_of([lab.step(HEAVY, RELU) for _ in range(8)])


def verdicts(result):
    return [lemma.verdict for lemma in result.lemmas]


def codes(result):
    return {note.code for note in result.notes}


@pytest.mark.parametrize(
    "hidden",
    [{}, {"tick_ms": 12.5, "window_ticks": 3, "top_mhz": 2040.0, "power_limit_w": 70.0, "clock_noise_mhz": 12.0}],
)
def test_hidden_constants_are_recovered(hidden):
    gpu, result = calibrated(**hidden)
    truth = gpu.hidden.tick_ms, gpu.hidden.tick_ms * gpu.hidden.window_ticks
    assert (result.governor, result.tick_ms, result.window_ms) == ("windowed", *truth)
    assert (result.profile.tick_ms, result.profile.window_ms) == truth
    assert result.profile.top_clock_mhz == gpu.hidden.top_mhz
    true_mhz = {point.name: gpu.own_clock_mhz(point.kernel) for point in result.points}
    assert max(true_mhz.values()) > 1.3 * min(true_mhz.values())
    assert codes(result) == {"simulated"}
    assert 0.005 < result.held_out_errors.latency < 0.08  # the simulated GPU has a cost model of its own
    assert len(result.recovered) == 3
    for kernel in (*result.points, *result.recovered):
        assert kernel.clock_mhz == pytest.approx(true_mhz[kernel.name], rel=0.02)


@settings(max_examples=12)
@given(st.sampled_from([8, 10, 12.5, 16, 25, 30, 50]), st.integers(1, 7), st.integers(0, 30), st.integers(0, 999))
def test_any_tick_and_window_are_recovered_exactly(tick_ms, ticks, delay_ms, seed):
    found = stepped(tick_ms=tick_ms, window_ticks=ticks, delay_ms=delay_ms, seed=seed)
    assert (found.governor, found.tick_ms, found.window_ms) == ("windowed", tick_ms, tick_ms * ticks)


@settings(max_examples=25)
@given(
    st.builds(
        dict,
        windowed=st.booleans(),
        stale_ms=st.sampled_from([0, 10, 20, 30, 50, 100, 250, 1000]),
        poll_floor_ms=st.sampled_from([0, 3, 8, 25, 200]),
        power_limit_w=st.sampled_from([70, 90, 150, 175, 400]),
        window_ticks=st.sampled_from([1, 3, 6, 25]),
        seed=st.integers(0, 999),
    )
)
def test_poor_readings_never_give_a_wrong_answer(hidden):
    found = stepped(**hidden)
    assert found.governor in (None, "windowed" if hidden["windowed"] else "immediate")
    assert found.tick_ms in (None, 25)
    assert found.window_ms in (None, 25 * hidden["window_ticks"])
    assert found.reason or found.window_ms or found.governor == "immediate"


def test_the_papers_card_gets_all_five_lemmas():
    assert verdicts(calibrated(tick_ms=20.0, window_ticks=4)[1]) == ["holds"] * 5


def test_other_constants_are_not_the_papers_lemma():
    lemma = calibrated()[1].lemmas[2]
    assert lemma.verdict == "does_not_hold"
    assert "every 25 ms from the last 125 ms" in lemma.evidence


def test_an_immediate_governor_is_told_apart():
    gpu, result = calibrated(windowed=False)
    assert (result.governor, result.tick_ms, result.profile.governor) == ("immediate", None, "immediate")
    assert verdicts(result) == ["holds", "holds", "does_not_hold", "does_not_hold", "holds"]
    assert [kernel.clock_mhz for kernel in result.recovered] == pytest.approx(
        [kernel.alone_mhz for kernel in result.recovered], rel=0.02
    )
    assert all(p.clock_mhz == pytest.approx(gpu.own_clock_mhz(p.kernel), rel=0.02) for p in result.points)


def test_stale_readings_do_not_make_an_immediate_governor_windowed():
    found = stepped(windowed=False, stale_ms=100)
    assert (found.governor, found.coarse_readings) == ("immediate", True)


@pytest.mark.parametrize("hidden", [{"poll_floor_ms": 40.0}, {"stale_ms": 100.0}])
def test_coarse_readings_are_named_and_give_no_tick(hidden):
    result = calibrated(**hidden)[1]
    assert (result.governor, result.tick_ms, result.step.coarse_readings) == ("windowed", None, True)
    assert verdicts(result) == ["holds", "holds", "cannot_tell", "holds", "holds"]
    assert "too coarse to resolve the tick" in result.lemmas[2].evidence
    assert "assumed_window" in codes(result)
    assert result.profile.sources["tick_ms"].startswith("not measured")


def test_readings_a_second_old_give_no_verdict_and_no_profile():
    result = calibrated(stale_ms=1000.0)[1]
    assert verdicts(result) == ["cannot_tell"] * 5
    assert result.profile is None
    assert "no_profile" in str(result.to_dict())


def test_a_card_with_power_to_spare_shows_no_governor():
    result = calibrated(power_limit_w=600.0)[1]
    assert verdicts(result) == ["does_not_hold", "cannot_tell", "cannot_tell", "cannot_tell", "holds"]
    assert result.governor is None
    assert result.profile.sources["governor"].startswith("assumed")
    assert result.held_out_errors.clock < 0.001


def test_lemma_5_fails_where_the_limit_holds_memory_bound_kernels():
    lemma = calibrated(power_limit_w=50.0)[1].lemmas[4]
    assert lemma.verdict == "does_not_hold"
    assert "relu" in lemma.evidence


def test_lemmas_1_and_2_can_fail(monkeypatch):
    same = dict.fromkeys(simulated_gpu._IMPLEMENTATION_COSTS, (1, 1))
    monkeypatch.setattr(simulated_gpu, "_IMPLEMENTATION_COSTS", same)
    monkeypatch.setattr(simulated_gpu, "_DRAM_PJ_PER_BYTE", 260.0)  # small matmuls draw the most
    assert verdicts(calibration_of(measure(SimulatedGpu(Hidden()))))[:2] == ["does_not_hold"] * 2


class Cautious(SimulatedGpu):
    """Keeps below the window's mean whenever that is under the top clock and not one kernel's own."""

    def _stepped(self, wanted_mhz):
        alone = any(abs(wanted_mhz - own_mhz) < 0.01 for own_mhz in (self.hidden.top_mhz, self._running_mhz))
        return super()._stepped(wanted_mhz - 90 * (not alone))

    def _work(self, kernel, runs):
        self._running_mhz = self.own_clock_mhz(kernel) if kernel else self.hidden.top_mhz
        super()._work(kernel, runs)


def test_lemma_4_can_fail():
    assert calibrated(Cautious)[1].lemmas[3].verdict == "does_not_hold"


class Exponential(SimulatedGpu):
    """Moves a third of the way to the last tick's clock at each tick, and has no window."""

    smoothed_mhz = Hidden.top_mhz

    def _stepped(self, wanted_mhz):
        self.smoothed_mhz += (wanted_mhz - self.smoothed_mhz) / 3
        return super()._stepped(self.smoothed_mhz)


def test_a_lag_that_is_no_window_gets_none():
    found = stepped(Exponential, window_ticks=1, tick_ms=20.0)
    assert (found.tick_ms, found.window_ms) == (20, None)
    assert "straight line" in found.reason


class Warming(SimulatedGpu):
    """Leaks more power the longer it runs."""

    def run(self, *arguments):
        self._own_mhz.clear()
        return super().run(*arguments)

    def _power_w(self, kernel, clock_mhz):
        return super()._power_w(kernel, clock_mhz) + self._now_ms / 6000


def test_a_warming_card_is_noticed_and_is_no_difference_between_implementations(monkeypatch):
    same = dict.fromkeys(simulated_gpu._IMPLEMENTATION_COSTS, (1, 1))
    monkeypatch.setattr(simulated_gpu, "_IMPLEMENTATION_COSTS", same)
    result = calibration_of(measure(Warming(Hidden())))
    assert "drift" in codes(result)
    assert result.lemmas[1].verdict != "holds"


def test_every_point_has_the_papers_time_and_runs():
    points = calibrated()[1].points
    assert min(point.measured_ms for point in points) >= 500
    assert min(point.runs for point in points) >= 25


@pytest.mark.parametrize(("free_mb", "capability"), [(200, (6, 1)), (1500, (7, 5)), (80_000, (9, 0))])
def test_the_kernels_fit_the_card(free_mb, capability):
    gpu = SimulatedGpu(Hidden())
    gpu.card = msgspec.structs.replace(gpu.card, free_mb=free_mb, capability=capability, l2_mb=50.0)
    measured = measure(gpu)
    assert len(measured.trials) == measured.planned_trials
    assert max(sum(kernel.bytes for kernel in trial.kernels) for trial in measured.trials) < free_mb * 2**20 / 2
    assert {kernel.dtype for trial in measured.trials for kernel in trial.kernels} == set(gpu.card.precisions)


@dataclass
class Reduced:
    """A card whose driver answers less."""

    gpu: SimulatedGpu
    card: object

    def run(self, *arguments):
        seen = self.gpu.run(*arguments)
        return msgspec.structs.replace(seen, power_w=[None] * len(seen.power_w), clock_events=0x20)


@pytest.mark.parametrize(("name", "capability"), [("Tesla T4", (7, 5)), ("NVIDIA Future 9000", (14, 0))])
def test_a_card_without_power_readings_still_gets_a_profile(name, capability, tmp_path):
    gpu = SimulatedGpu(Hidden())
    card = msgspec.structs.replace(gpu.card, name=name, capability=capability, power_limit_w=None)
    result = calibration_of(measure(Reduced(gpu, card)))
    assert {"no_power", "thermal"} <= codes(result)
    assert result.held_out_errors.power is None
    assert result.held_out_errors.clock < 0.06
    save_profile(result.profile, tmp_path / "card.json")
    assert load_profile(tmp_path / "card.json").name == name


class LikeItsProfile(SimulatedGpu):
    """A card that does just what a bundled profile says."""

    def __init__(self, profile, capability, monkeypatch):
        super().__init__(Hidden(windowed=profile.governor == "windowed", top_mhz=profile.top_clock_mhz))
        facts = {"name": profile.name, "sms": profile.sms, "l2_mb": profile.l2_mb, "capability": capability}
        self.card = msgspec.structs.replace(self.card, **facts, power_limit_w=profile.power_limit_w, spins=False)
        demand = cache(lambda kernel: demand_of(shapes_of([kernel]), profile))
        self.own_clock_mhz = cache(lambda k: demand(k).settled_clock_mhz(profile, profile.power_limit_w).item())
        self._power_w = cache(lambda k, mhz: demand(k).power_w(profile, mhz).item() if k else profile.idle_w)
        monkeypatch.setattr(
            simulated_gpu, "_latency_ms", cache(lambda k, mhz: demand(k).latency_ms(profile, mhz).item())
        )


@pytest.mark.parametrize(("name", "capability"), [("T4", (7, 5)), ("A100", (8, 0))])
def test_calibrating_a_typical_card_keeps_its_bundled_profiles_predictions(name, capability, monkeypatch):
    result = calibration_of(measure(LikeItsProfile(profile_for(name), capability, monkeypatch)))
    before, after = (
        gpuwhy.predict(gpuwhy.example("transformer-layer"), device=d, loops=24) for d in (name, result.profile)
    )
    assert (after.latency_ms, after.energy_j) == pytest.approx((before.latency_ms, before.energy_j), rel=0.02)


def test_the_profile_predicts_a_sequence_that_it_was_not_fitted_on(tmp_path):
    gpu, result = calibrated()
    blocks = [Block(HEAVY, 30), Block(RELU, 40), Block(MEDIUM, 30)]
    rows = [
        {"op": "matmul", "dtype": k.dtype, "m": k.m, "n": k.n, "k": k.k, "repeat": runs}
        if k.flops
        else {"op": "elementwise", "bytes": k.bytes, "repeat": runs}
        for k, runs in blocks
    ]
    pl.DataFrame(rows).write_csv(tmp_path / "kernels.csv")
    prediction = gpuwhy.predict(tmp_path / "kernels.csv", device=result.profile, loops=5)
    seen = SimulatedGpu(gpu.hidden).run(blocks * 5, 1.0)
    assert prediction.latency_ms == pytest.approx(seen.ended_ms[-1], rel=0.04)
    assert prediction.mean_clock_mhz == pytest.approx(np.mean(seen.clock_mhz), rel=0.02)

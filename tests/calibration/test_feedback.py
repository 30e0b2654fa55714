"""A governor that follows power: on simulated GPUs, and on what one real H100 did."""

import gzip
from dataclasses import asdict, replace
from pathlib import Path

import msgspec
import polars as pl
import pytest

import gpuwhy
from gpuwhy.calibration.fit.conclusions import calibration_of
from gpuwhy.calibration.measure.bench import Kernel, Observation
from gpuwhy.calibration.measure.measurements import Trial, read_measurements
from gpuwhy.calibration.measure.simulated_gpu import KINDS, Hidden, SimulatedGpu
from gpuwhy.profile_file import load_profile
from tests.calibration.programs import HEAVY, RELU, run, shuffled
from tests.calibration.test_experiments import calibrated, codes, measure, verdicts

VERSION_2 = Path(__file__).with_name("fixtures") / "measurements-v2.jsonl.gz"  # part of a simulated run


@pytest.fixture(scope="module")
def h100(shared_data):
    return shared_data.parent / "measured/h100"


def test_the_hidden_constants_are_recovered_through_stale_readings(tmp_path):
    result, hidden = gpuwhy.calibrate(simulate="feedback", output=tmp_path / "card.json"), KINDS["feedback"]
    assert (result.governor, result.tick_ms) == ("feedback", hidden.tick_ms)
    assert result.window_ms == pytest.approx(hidden.tick_ms * hidden.window_ticks, rel=0.07)
    assert result.governor_constants == pytest.approx(asdict(hidden.feedback), rel=0.3)
    for name in ("tensor_clock_share", "short_power_share"):
        assert result.governor_constants[name] == pytest.approx(getattr(hidden.feedback, name), abs=0.03)
    assert load_profile(tmp_path / "card.json").governor_constants == result.governor_constants
    assert result.orders.measured_gain > 0.05
    assert result.orders.predicted_gain == pytest.approx(result.orders.measured_gain, abs=0.02)
    assert verdicts(result)[2:4] == ["does_not_hold"] * 2
    assert codes(result) == {"simulated", "hidden_clock"}
    assert f"saves {result.orders.measured_gain:.1%}; the profile predicts" in " ".join(str(result).split())


@pytest.mark.parametrize(("hidden", "gains"), [({}, True), ({"windowed": False}, False)])
def test_the_papers_kinds_get_their_two_orders_too(hidden, gains):
    result = calibrated(**hidden)[1]
    assert (result.orders.measured_gain > 0.03) == gains
    assert result.orders.predicted_gain == pytest.approx(result.orders.measured_gain, abs=0.02)
    assert result.governor_constants is None


class Hopeful(SimulatedGpu):
    """Sets the highest clock that any kernel of the window could hold, whatever the power."""

    def _wanted_mhz(self):
        super()._wanted_mhz()
        return self.hidden.top_mhz if self._now_ms - self.light_at_ms < 300 else self.running_mhz

    def _work(self, kernel, runs):
        self.running_mhz = self.own_clock_mhz(kernel) if kernel else self.hidden.top_mhz
        if self.running_mhz == self.hidden.top_mhz:
            self.light_at_ms = self._now_ms
        super()._work(kernel, runs)


def test_a_fourth_kind_is_none_of_the_three():
    result = calibration_of(measure(Hopeful(Hidden())))
    assert (result.governor, result.step.fits_no_kind) == (None, True)
    assert str(result).startswith("Simulated GPU: none of the known kinds")
    assert "assumed_governor" in codes(result)


def test_version_2_measurements_still_open(tmp_path):
    (path := tmp_path / "m.jsonl").write_bytes(gzip.decompress(VERSION_2.read_bytes()))
    result = gpuwhy.calibrate(path)
    assert result.orders.measured_gain == pytest.approx(0.079, abs=0.005)
    assert codes(result) == {"simulated", "hidden_clock", "incomplete", "no_profile"}


def test_a_real_h100s_version_1_files_open_and_show_feedback(h100):
    result = gpuwhy.calibrate(h100 / "calibration.measurements.jsonl")
    assert verdicts(result) == ["holds", "holds", *["does_not_hold"] * 3]
    assert (result.governor, result.profile.governor, result.governor_constants) == ("feedback", "feedback", None)
    assert codes(result) == {"assumed_constants"}
    assert load_profile(h100 / "calibration.profile.json").governor == "immediate"


def as_load(h100, name):
    """A sequence's matmuls and spins, up to any other kernel, as the trial that `calibrate` would have saved."""
    runs = pl.read_csv(h100 / f"clock/{name}.csv.gz").filter(
        pl.col("kernel").is_in(["matmul_bf16", "spin"]).cum_min() == 1
    )
    read = pl.read_csv(h100 / f"clock/{name}.nvml.csv")
    ended_ms = [0.001, *(runs["latency_ms"].cum_sum() + 0.001)]
    polls = pl.DataFrame({"t_ms": range(0, int(ended_ms[-1]), 10)}).join_asof(read.cast({"t_ms": int}), on="t_ms")
    seen = {"ended_ms": ended_ms, "queued_ms": [0] * len(ended_ms), "polled_ms": polls["t_ms"].to_list()}
    seen |= {"clock_mhz": polls["sm_clock_mhz"].to_list(), "power_w": polls["instant_power_w"].to_list()}
    return Trial(
        experiment="load",
        kernels=[Kernel("spin", 1_500_000, 1), Kernel("matmul", 4096, 8192, 8192, "bf16")],
        blocks=[(0, 1), *((int(kernel != "spin"), 1) for kernel in runs["kernel"])],
        settling_blocks=1,
        seen=msgspec.convert(seen, Observation),
    )


def test_a_real_h100s_long_load_gives_its_one_second_mean(h100):
    taken = read_measurements(h100 / "calibration.measurements.jsonl")
    loads = (as_load(h100, name) for name in ("steps.1", "matmul-spin-1-rounds.2"))
    result = calibration_of(replace(taken, trials=(*taken.trials, *loads)))
    assert result.governor == "feedback"
    assert result.window_ms == pytest.approx(1000, rel=0.15)
    assert result.governor_constants["short_power_share"] == pytest.approx(770 / 700, abs=0.05)


def test_a_trace_on_such_a_card_gives_no_kernel_a_clock(tmp_path):
    program = run(shuffled([HEAVY], [RELU]), **vars(KINDS["feedback"]))
    trace = program.write_trace(tmp_path / "trace.json", {HEAVY: "gemm", RELU: "relu"})
    result = gpuwhy.calibrate(trace, program.write_log(tmp_path / "log.csv"), device="H100", output=tmp_path / "k.csv")
    assert [kernel.clock_mhz for kernel in result.gpus[0].kernels] == [None, None]
    assert [group.cause for group in result.gpus[0].inseparable] == ["power_feedback"]
    assert "can hide a matmul's lower clock" in " ".join(str(result).split())
    assert not (tmp_path / "k.csv").exists()

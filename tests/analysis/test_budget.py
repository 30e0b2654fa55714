import json
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.model.telemetry import Gpu, Telemetry
from tests.analysis.logs import A100, MATMUL, SPIN, STALL, rows

LEVELS = {
    "gpu_util_pct": [0, 3, 20, 60, 100],
    "mem_util_pct": [0, 40, 95],
    "sm_active_pct": [0, 10, 95],
    "tensor_active_pct": [0, 70],
    "dram_active_pct": [0, 20, 75],
    "encoder_util_pct": [0, 0, 50],
    "pcie_rx_bytes_s": [0, 0, 25e9],
    "power_w": [0, 60, 399],
    "power_limit_w": [250, 400],
    "sm_clock_mhz": [210, 900, 1410],
    "temp_c": [40, 90],
    "clock_events": [0, 1, 2, 4, 0x20, 0x88],
    "energy_total_j": [0, 1e3, 1e6],
    "power_violation_s": [0, 5, 50],
}


@st.composite
def telemetries(draw):
    fields = draw(st.lists(st.sampled_from(sorted(LEVELS)), min_size=1, unique=True))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    frames = []
    for gpu in range(draw(st.integers(1, 3))):
        lengths = random.choice([1, 1, 2, 7, 30], draw(st.integers(1, 25)))
        steps_s = random.choice([1, 1, 1, 1, 0.5, 3, 40], lengths.sum()) * draw(st.sampled_from([0.1, 1, 30]))
        columns = {field: random.choice([*LEVELS[field] * 3, np.nan], len(lengths)).repeat(lengths) for field in fields}
        frame = pl.DataFrame({"time_s": steps_s.cumsum() - steps_s[0], **columns}, nan_to_null=True)
        frames.append(frame.select(pl.lit(gpu, pl.UInt32).alias("gpu"), pl.all()))
    name = draw(st.sampled_from([A100, None]))
    return Telemetry(tuple(Gpu(str(gpu), name=name) for gpu in range(len(frames))), pl.concat(frames))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=300)
@given(telemetries())
def test_any_telemetry_gets_a_budget_that_adds_up_and_phases_that_cover_it(telemetry):
    diagnosis = gpuwhy.diagnose(telemetry, tflops=5)
    for gpu in diagnosis.gpus:
        assert gpu.budget_s.total() == pytest.approx(gpu.duration_s)
        assert min(gpu.budget_s.parts().values()) >= -1e-9
        if gpu.budget_j:
            assert gpu.budget_j.total() == pytest.approx(gpu.energy_j)
            assert min(gpu.budget_j.parts().values()) >= -1e-6
        if "power_w" in gpu.means and "energy_total_j" not in gpu.series:
            assert gpu.energy_j == pytest.approx(gpu.means.power_w * gpu.duration_s, abs=1e-6)
        assert all(before.rows.stop == after.rows.start for before, after in pairwise(gpu.phases))
        assert all(before.end_s <= after.start_s + 1e-6 for before, after in pairwise(gpu.phases))
        assert (gpu.phases[0].rows.start, gpu.phases[-1].rows.stop) == (0, gpu.samples)
        assert all(0.1 <= limiter.share <= 1 for limiter in gpu.limiters.values())
    json.dumps(diagnosis.to_dict(), allow_nan=False)
    assert "nan" not in str(diagnosis)
    assert max(map(len, str(diagnosis).splitlines())) <= 80


def test_energy_comes_from_the_counter_where_there_is_one(diagnose):
    gpu = diagnose([{**MATMUL, "energy_total_j": 5000 + 380 * at} for at in range(11)]).gpus[0]
    assert gpu.energy_j == pytest.approx(350 + 10 * 380, abs=1)


def test_without_power_energy_is_unknown(diagnose):
    gpu = diagnose(rows(10, gpu_util_pct=50)).gpus[0]
    assert (gpu.energy_j, gpu.budget_j) == (None, None)


def test_a_gap_inside_a_sample_is_priced_at_resting_power(diagnose):
    half_busy = rows(20, MATMUL, gpu_util_pct=50, power_w=205)
    budget_j = diagnose(half_busy + rows(2, STALL) + half_busy).gpus[0].budget_j
    assert (budget_j.starved, budget_j.working) == pytest.approx((22 * 80, 20 * 330), rel=0.01)


def test_spins_between_steps_count_as_waiting(diagnose):
    assert diagnose((rows(4, MATMUL) + rows(3, SPIN)) * 20).gpus[0].budget_s.waiting == 60


def test_an_outage_of_the_logger_is_noted_and_not_counted():
    samples = pl.DataFrame(
        {"gpu": [0] * 6, "time_s": [0.0, 1, 2, 103, 104, 105], "gpu_util_pct": [100.0] * 3 + [0] * 3}
    )
    diagnosis = gpuwhy.diagnose(Telemetry((Gpu(),), samples.cast({"gpu": pl.UInt32})))
    assert (diagnosis.gpus[0].duration_s, diagnosis.gpus[0].scores.mean_pct) == (6, 50)
    assert [note.code for note in diagnosis.notes] == ["gap"]


def test_an_assumed_interval_is_checked_against_the_energy_counter(tmp_path):
    log = tmp_path / "fast.txt"
    lines = [f"GPU 0 90 {200 + at % 2} {10_000 * at}" for at in range(20)]
    log.write_text("\n".join(["#Entity GPUTL POWER TOTEC", "ID W mJ", *lines]) + "\n")
    assert "--interval 0.05" in next(n.message for n in gpuwhy.diagnose(log).notes if n.code == "interval_mismatch")
    assert "interval_mismatch" not in [note.code for note in gpuwhy.diagnose(log, interval_s=0.05).notes]

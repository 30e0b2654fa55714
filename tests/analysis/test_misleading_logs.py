"""Simulated logs that invite a wrong verdict, or hide a right one."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import gpuwhy
from gpuwhy.model.telemetry import PROCESS_COLUMNS, Gpu
from tests.analysis.logs import IDLE, MATMUL, SPIN, STALL, alarms, codes, finding, rows

POWER_CAP, HEAT = 0x4, 0x20


def test_arithmetic_in_registers_at_a_low_clock_is_no_spin(diagnose):
    assert diagnose(rows(90, MATMUL, mem_util_pct=1, sm_clock_mhz=510, power_w=100)).gpus[0].bottleneck == "busy"


def test_latency_bound_work_is_no_spin(diagnose):
    quiet = {"fp32_active_pct": 1, "dram_active_pct": 1.5, "power_w": 130}
    assert diagnose(rows(30, MATMUL, mem_util_pct=5, **quiet)).gpus[0].bottleneck != "waiting"
    assert diagnose(rows(30, MATMUL, mem_util_pct=0, **quiet)).gpus[0].bottleneck == "waiting"


@pytest.mark.parametrize(("power_w", "verdict"), [(350, "Compute-bound."), (240, "Busy, bottleneck unclear.")])
def test_utilization_needs_power_to_bear_it_out(diagnose, power_w, verdict):
    assert diagnose(rows(30, MATMUL, power_w=power_w)).verdict == verdict


def test_one_job_around_the_line_of_confidence_gets_one_clause(diagnose):
    gpus = [rows(30, MATMUL, mem_util_pct=95, power_w=power_w) for power_w in (335, 345, 330)]
    assert diagnose(*gpus).verdict == "All 3 GPUs: bound by memory bandwidth."


def test_a_cap_far_below_the_default_is_no_power_wall(diagnose):
    diagnosis = diagnose(rows(60, MATMUL, power_w=250, sm_clock_mhz=1050, clock_events=POWER_CAP))
    assert "about 250 W, below the default 400 W" in finding(diagnosis, "power_limit").summary
    assert "power_wall" not in codes(diagnosis)


@pytest.mark.parametrize("reason", [POWER_CAP, HEAT])
def test_a_flag_at_the_top_clock_held_nothing_down(diagnose, reason):
    diagnosis = diagnose(rows(60, MATMUL, temp_c=55, clock_events=reason))
    assert (diagnosis.verdict, codes(diagnosis)) == ("Compute-bound.", ["compute_bound"])


def test_heat_that_swings_around_the_line_is_priced_whole(diagnose):
    swing = [{**MATMUL, "temp_c": 83 + at % 5, "sm_clock_mhz": 900 + 15 * (at % 7)} for at in range(100)]
    assert diagnose(swing).gpus[0].limiters.thermal.share == 1


def test_limits_of_different_cards_are_not_averaged(diagnose):
    capped = [rows(30, MATMUL, power_w=watts, sm_clock_mhz=1200, clock_events=POWER_CAP) for watts in (69, 695)]
    cards = (Gpu("0", name="Tesla T4"), Gpu("1", name="NVIDIA H100 80GB HBM3"))
    findings = gpuwhy.diagnose(replace(diagnose(*capped).telemetry, gpus=cards)).findings
    assert [found.evidence.power_limit_w for found in findings if found.code == "power_wall"] == [70, 700]


def test_a_desktop_around_the_idle_line_is_idle(diagnose):
    assert diagnose([{**IDLE, "gpu_util_pct": pct} for pct in (1, 2, 7, 3, 9, 0) * 10]).verdict == "Idle."


def test_video_work_gets_no_advice_on_loaders(diagnose):
    assert codes(diagnose(rows(60, MATMUL, gpu_util_pct=9, mem_util_pct=3, encoder_util_pct=60))) == []


@pytest.mark.parametrize("peers", [1, 7])
def test_the_rank_with_gaps_among_full_ones_is_the_straggler(diagnose, peers):
    full = rows(60, MATMUL, mem_used_mib=30000)
    diagnosis = diagnose(rows(60, MATMUL, gpu_util_pct=55, mem_used_mib=29000), *[full] * peers)
    assert finding(diagnosis, "straggler").gpus == ("0",)
    assert diagnosis.verdict.endswith("If they run one job, the others wait for GPU 0.")


def test_another_job_with_gaps_is_no_straggler(diagnose):
    other = rows(60, MATMUL, gpu_util_pct=55, mem_used_mib=4000)
    assert "straggler" not in codes(diagnose(other, *[rows(60, MATMUL, mem_used_mib=30000)] * 3))


def test_a_gpu_that_overheats_late_is_the_straggler(diagnose):
    cool = rows(70, MATMUL, clock_events=0)
    found = finding(
        diagnose(cool + cool[:30], cool + rows(30, MATMUL, sm_clock_mhz=900, clock_events=HEAT)), "straggler"
    )
    assert (found.gpus, found.evidence.clock_mhz) == (("1",), 900)
    assert "for 30% of the run" in found.summary


def test_a_slow_clock_of_unknown_cause_makes_a_straggler(diagnose):
    slow = [{**MATMUL, "sm_clock_mhz": 780 + 15 * (at % 5), "power_w": 180} for at in range(60)]
    assert finding(diagnose(rows(60, MATMUL), slow), "straggler").gpus == ("1",)


def test_checkpoints_on_one_rank_are_no_hang(diagnose):
    def rank(pause):
        return (rows(100, MATMUL, mem_used_mib=3e4) + rows(30, pause, mem_used_mib=3e4)) * 3 + rows(100, MATMUL)

    assert finding(diagnose(rank(STALL), rank(SPIN)), "straggler").severity == "warning"


def test_an_idle_gpu_that_nothing_ties_to_a_spin_is_unused(diagnose):
    diagnosis = diagnose(rows(90, SPIN), rows(90, IDLE))
    assert (alarms(diagnosis), "straggler" in diagnosis.verdict) == (["unused_gpu", "waiting"], False)


def test_rare_readings_give_no_length_of_a_stall(diagnose):
    found = finding(diagnose((rows(2, MATMUL) + rows(2, STALL)) * 20, interval_s=30), "bursty")
    assert "stall_s" not in found.evidence


def test_random_requests_have_no_period(diagnose):
    requests = [MATMUL if busy else STALL for busy in np.random.default_rng(0).random(600) < 0.15]
    assert "irregular" in finding(diagnose(requests), "bursty").summary


def test_hours_lost_are_told_though_their_share_is_small(diagnose):
    assert "starved" in codes(diagnose(rows(3000, MATMUL, gpu_util_pct=93), interval_s=30))
    assert "starved" not in codes(diagnose(rows(3000, MATMUL, gpu_util_pct=93)))


def test_gaps_are_placed_under_their_mark(diagnose):
    telemetry = diagnose((rows(4, MATMUL) + rows(4, STALL)) * 20 + rows(4, MATMUL)).telemetry
    marks = pl.DataFrame({"time_s": np.arange(41) * 4.0, "name": ["step", "load"] * 20 + ["step"]})
    diagnosis = gpuwhy.diagnose(replace(telemetry, marks=marks))
    assert 'mostly in "load"' in finding(diagnosis, "starved").summary
    assert "barely used" not in finding(diagnosis, "starved").advice
    assert '"load" starved' in str(diagnosis)


def test_a_snapshot_is_not_priced(diagnose):
    diagnosis = diagnose(rows(1, MATMUL, gpu_util_pct=40), rows(1, MATMUL, gpu_util_pct=80))
    assert not alarms(diagnosis)
    assert all(found.lost_s is None for found in diagnosis.findings)
    assert "snapshot" in diagnosis.verdict
    assert "Where the time went" not in str(diagnosis)


def test_a_jobs_verdict_leaves_out_the_gpus_of_other_people(diagnose):
    telemetry = diagnose(
        rows(30, MATMUL, gpu_util_pct=20), rows(30, MATMUL, gpu_util_pct=20), rows(30, MATMUL)
    ).telemetry
    processes = pl.DataFrame(
        [(gpu, 1.0, 100 + gpu, "python", 50.0, 9000.0, gpu == 2) for gpu in range(3)], PROCESS_COLUMNS, orient="row"
    )
    diagnosis = gpuwhy.diagnose(replace(telemetry, processes=processes))
    assert (diagnosis.verdict, alarms(diagnosis)) == ("GPU 2: compute-bound. GPUs 0-1 ran only other work.", [])


@pytest.mark.parametrize("kind", ["amd-smi", "tegrastats", "GPU-Z"])
@pytest.mark.parametrize("readings", [MATMUL, {"gpu_util_pct": 99}, {"gpu_util_pct": 30}, {"power_w": 90}])
def test_advice_names_no_tool_that_the_machine_lacks(diagnose, kind, readings):
    diagnosis = gpuwhy.diagnose(replace(diagnose(rows(30, readings), name=None).telemetry, format=kind))
    said = " ".join(f"{found.advice} {found.command}" for found in diagnosis.findings)
    assert said
    assert not any(tool in said for tool in ("nvidia-smi", "dcgmi", "gpuwhy run", "--tflops"))


def test_an_exporters_user_is_told_its_metric(diagnose):
    telemetry = replace(diagnose(rows(30, gpu_util_pct=99)).telemetry, format="Prometheus JSON")
    assert "DCGM_FI_DEV_MEM_COPY_UTIL" in finding(gpuwhy.diagnose(telemetry), "missing_fields").advice


def test_a_loggers_outage_is_not_counted_as_a_pause(diagnose):
    telemetry = diagnose(rows(20, IDLE) + rows(30, MATMUL) + rows(40, IDLE) + rows(30, MATMUL)).telemetry
    samples = telemetry.samples.with_columns(pl.col("time_s") + 600 * (pl.col("time_s") > 70))
    assert "40 s in pauses" in finding(gpuwhy.diagnose(replace(telemetry, samples=samples)), "idle").summary


def test_a_working_gpu_with_a_dead_counter_is_never_to_be_released(diagnose):
    lasting, glimpse = (diagnose(rows(count, IDLE, power_w=330)) for count in (30, 1))
    assert (lasting.gpus[0].bottleneck, glimpse.gpus[0].confidence) == ("unknown", "low")
    assert not any("release" in found.advice.lower() for found in (*lasting.findings, *glimpse.findings))


@pytest.mark.parametrize(("power_w", "bottleneck"), [(39, "waiting"), (66, "busy")])
def test_a_small_card_spins_at_over_half_its_limit(diagnose, power_w, bottleneck):
    spinning = rows(30, SPIN, power_w=power_w, sm_clock_mhz=1590)
    assert diagnose(spinning, name="Tesla T4").gpus[0].bottleneck == bottleneck


@pytest.mark.parametrize(("power_w", "confidence"), [(60, "high"), (310, "low")])
def test_idle_at_a_high_power_is_doubted_on_an_unknown_card(diagnose, power_w, confidence):
    gpu = diagnose(rows(30, IDLE, power_w=power_w), name=None).gpus[0]
    assert (gpu.bottleneck, gpu.confidence) == ("idle", confidence)

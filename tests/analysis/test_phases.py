import numpy as np
import pytest

from tests.analysis.logs import IDLE, MATMUL, STALL, STREAM, alarms, bottlenecks, codes, finding, rows


def spans(gpu):
    return [(round(phase.start_s, 2), round(phase.end_s, 2), phase.bottleneck) for phase in gpu.phases]


def test_a_lead_in_and_a_tail_are_phases_at_any_length(diagnose):
    gpu = diagnose(rows(1, IDLE) + rows(30, MATMUL) + rows(2, IDLE)).gpus[0]
    assert spans(gpu) == [(0, 1, "idle"), (1, 31, "compute_bound"), (31, 33, "idle")]


@pytest.mark.parametrize(
    ("pause", "interval_s", "phases"), [(9, 1, 1), (10, 1, 3), (4, 30, 1), (5, 30, 3), (90, 0.1, 1)]
)
def test_a_short_pause_belongs_to_the_phase_around_it(diagnose, pause, interval_s, phases):
    gpu = diagnose(rows(300, MATMUL) + rows(pause, STALL) + rows(300, MATMUL), interval_s=interval_s).gpus[0]
    assert len(gpu.phases) == phases
    assert gpu.budget_s.idle + gpu.budget_s.starved == pytest.approx(pause * interval_s, rel=1e-4)


def test_a_change_of_work_is_found_to_the_sample(diagnose):
    gpu = diagnose(rows(43, MATMUL) + rows(29, STREAM) + rows(61, MATMUL)).gpus[0]
    assert spans(gpu) == [(0, 43, "compute_bound"), (43, 72, "bandwidth_bound"), (72, 133, "compute_bound")]
    assert gpu.bottleneck == "compute_bound"


@pytest.mark.parametrize(("work", "stall"), [(3, 2), (4, 1), (1, 4), (12, 6), (20, 15)])
def test_a_job_that_keeps_stalling_is_one_starved_bursty_phase(diagnose, work, stall):
    diagnosis = diagnose((rows(work, MATMUL) + rows(stall, STALL)) * 40 + rows(work, MATMUL))
    (phase,) = diagnosis.gpus[0].phases
    assert (phase.bottleneck, phase.bursty, phase.stalls) == ("starved", True, 40)
    assert finding(diagnosis, "bursty").evidence.period_s == pytest.approx(work + stall, rel=0.03)
    assert finding(diagnosis, "starved").lost_s == pytest.approx(40 * stall)
    assert finding(diagnosis, "starved").lost_j == pytest.approx(40 * stall * 80, rel=0.01)


def test_stalls_that_begin_midway_start_a_phase(diagnose):
    gpu = diagnose(rows(102, MATMUL) + (rows(2, STALL) + rows(3, MATMUL)) * 20 + rows(100, MATMUL)).gpus[0]
    assert spans(gpu) == [(0, 102, "compute_bound"), (102, 199, "starved"), (199, 302, "compute_bound")]


@pytest.mark.parametrize(("field", "centre", "spread"), [("gpu_util_pct", 70, 15), ("mem_util_pct", 75, 3)])
def test_noise_around_a_threshold_makes_no_phases(diagnose, field, centre, spread):
    readings = np.random.default_rng(1).normal(centre, spread, 2000).clip(20, 100).round()
    assert len(diagnose([{**MATMUL, field: value} for value in readings]).gpus[0].phases) == 1


def test_short_bursts_are_told_from_a_steady_trickle(diagnose):
    bursts = diagnose((rows(1, MATMUL) + rows(9, STALL)) * 30 + rows(1, MATMUL), interval_s=0.1)
    steady = diagnose(rows(301, MATMUL, gpu_util_pct=10, mem_util_pct=4), interval_s=0.1)
    assert bursts.gpus[0].scores.mean_pct == pytest.approx(steady.gpus[0].scores.mean_pct, abs=0.5)
    assert bottlenecks(bursts.gpus[0]) == bottlenecks(steady.gpus[0]) == ["starved"]
    assert finding(bursts, "bursty").evidence.stall_s == pytest.approx(0.9, abs=0.01)
    assert "coarse_sampling" not in codes(bursts)
    assert "bursty" not in codes(steady)
    assert "window" in finding(steady, "coarse_sampling").summary


def test_bursts_that_the_readings_miss_do_not_lengthen_the_period(diagnose):
    seen = [row for beats in (1, 2, 2, 1, 1, 3, 1, 2) for row in rows(1, MATMUL) + rows(10 * beats - 1, STALL)]
    found = finding(diagnose(seen + rows(1, MATMUL), interval_s=0.1), "bursty")
    assert found.evidence.period_s == pytest.approx(1, abs=0.01)
    assert "missed some" in found.summary


def test_long_bursts_of_two_lengths_are_not_said_to_be_missed(diagnose):
    seen = [row for polls in (16, 6, 16, 16, 6, 16, 6, 16) for row in rows(polls, MATMUL) + rows(4, STALL)]
    found = finding(diagnose(seen + rows(6, MATMUL)), "bursty")
    assert (found.evidence.stall_s, "missed" in found.summary) == (pytest.approx(4), False)


def test_bursts_at_random_times_are_given_no_rhythm(diagnose):
    seen = [row for polls in (10, 27, 14, 33, 12, 45, 18, 22) for row in rows(1, MATMUL) + rows(polls - 1, STALL)]
    assert "irregular" in finding(diagnose(seen + rows(1, MATMUL), interval_s=0.1), "bursty").summary


def test_at_one_sample_a_second_the_two_cannot_be_told_apart(diagnose):
    found = finding(diagnose(rows(30, MATMUL, gpu_util_pct=10, mem_util_pct=4)), "coarse_sampling")
    assert "100 ms" in found.summary
    assert "-lms 100 " in found.command


def test_a_coarse_interval_is_named(diagnose):
    found = finding(diagnose((rows(1, MATMUL) + rows(1, STALL)) * 10, interval_s=30), "coarse_sampling")
    assert found.evidence.interval_s == 30


def test_a_blip_does_not_make_an_idle_gpu_starved(diagnose):
    assert bottlenecks(diagnose(rows(50, IDLE) + rows(1, IDLE, gpu_util_pct=9) + rows(50, IDLE)).gpus[0]) == ["idle"]


def test_a_mostly_idle_log_says_so_first(diagnose):
    diagnosis = diagnose(rows(20, MATMUL) + rows(180, IDLE))
    assert diagnosis.gpus[0].bottleneck == "compute_bound"
    assert diagnosis.verdict == "Idle for 90% of the log. While it ran: compute-bound."
    assert alarms(diagnosis) == ["idle"]


def test_a_healthy_run_gets_no_alarm(diagnose):
    busy = rows(200, MATMUL, gpu_util_pct=98, power_w=397, sm_clock_mhz=1275)
    assert alarms(diagnose(*[rows(8, IDLE) + busy + rows(3, STALL) + busy + rows(2, IDLE)] * 4)) == []


def test_time_without_readings_is_unknown_and_not_idle(diagnose):
    gpu = diagnose(rows(20, MATMUL) + rows(15, power_w=300) + rows(20, MATMUL)).gpus[0]
    assert bottlenecks(gpu) == ["compute_bound", "unknown", "compute_bound"]
    assert (gpu.budget_s.unknown, gpu.budget_s.idle, gpu.scores.mean_pct) == (15, 0, 100)

import pytest

import gpuwhy
from tests.analysis.logs import A100, IDLE, MATMUL, alarms, codes, finding, rows

HALF_CLOCK = {**MATMUL, "sm_clock_mhz": 705, "power_w": 200}


@pytest.mark.parametrize(
    ("readings", "kind", "basis", "code"),
    [
        ({"clock_events": 0x4, "power_w": 398}, "power", "reported", "power_wall"),
        ({"power_w": 398}, "power", "inferred", "power_wall"),
        ({"power_limit_w": 200}, "power", "inferred", "power_limit"),
        ({"clock_events": 0x20, "temp_c": 86}, "thermal", "reported", "thermal"),
        ({"temp_c": 88}, "thermal", "inferred", "thermal"),
        ({"temp_c": 80, "temp_margin_c": 1}, "thermal", "inferred", "thermal"),
        ({"clock_events": 0x88}, "hw_slowdown", "reported", "hw_slowdown"),
        ({"clock_events": 0x2}, "clock_setting", "reported", "clock_setting"),
        ({"temp_c": 50}, "clock_setting", "inferred", "clock_setting"),
    ],
)
def test_each_limiter_with_its_cost(diagnose, readings, kind, basis, code):
    diagnosis = diagnose(rows(5, IDLE) + rows(40, HALF_CLOCK, **readings))
    gpu = diagnosis.gpus[0]
    assert {name: limiter.basis for name, limiter in gpu.limiters.items()} == {kind: basis}
    assert gpu.limiters[kind].share == 1
    assert gpu.limiters[kind].lost_s == gpu.budget_s.throttled == pytest.approx(20)
    assert finding(diagnosis, code).lost_s == (None if code == "power_wall" else pytest.approx(20))
    assert alarms(diagnosis) == ([] if code == "power_wall" else [code])


def test_a_violation_counter_gives_the_share(diagnose):
    gpu = diagnose([{**HALF_CLOCK, "thermal_violation_s": 100 + at / 4} for at in range(40)]).gpus[0]
    assert gpu.limiters.thermal.share == pytest.approx(0.25)
    assert gpu.limiters.thermal.basis == "reported"


def test_a_low_clock_at_rest_is_no_limiter(diagnose):
    diagnosis = diagnose(rows(30, IDLE, clock_events=0x1))
    assert diagnosis.gpus[0].limiters == {}
    assert "rest, not throttling" in finding(diagnosis, "idle").summary


def test_a_hardware_slowdown_is_a_fault_even_at_rest(diagnose):
    diagnosis = diagnose(rows(10, IDLE, clock_events=0x89) + rows(30, IDLE, clock_events=0x1))
    assert diagnosis.gpus[0].limiters.hw_slowdown.share == 0.25
    assert (diagnosis.findings[0].code, diagnosis.findings[0].severity) == ("hw_slowdown", "critical")
    assert "power brake" in diagnosis.findings[0].summary


def test_a_brief_power_brake_is_reported_though_no_limiter(diagnose):
    diagnosis = diagnose(rows(2, HALF_CLOCK, clock_events=0x88) + rows(98, MATMUL, clock_events=0))
    assert diagnosis.gpus[0].limiters == {}
    assert finding(diagnosis, "hw_slowdown").evidence.samples == 2


def test_a_rare_touch_of_the_cap_is_not_listed(diagnose):
    assert diagnose(rows(3, HALF_CLOCK, clock_events=0x4) + rows(97, MATMUL, clock_events=0)).gpus[0].limiters == {}


def test_a_setting_at_the_full_clock_holds_nothing(diagnose):
    assert diagnose(rows(30, MATMUL, clock_events=0x2)).gpus[0].limiters == {}


def test_the_onset_of_heat_starts_a_phase(diagnose):
    gpu = diagnose(rows(62, MATMUL, clock_events=0) + rows(50, HALF_CLOCK, clock_events=0x20)).gpus[0]
    assert [(phase.start_s, list(phase.limiters)) for phase in gpu.phases] == [(0, []), (62, ["thermal"])]


def test_a_wandering_low_clock_with_no_cause_is_left_unexplained(diagnose):
    diagnosis = diagnose([{**HALF_CLOCK, "sm_clock_mhz": 700 + 15 * (at % 7)} for at in range(40)])
    assert diagnosis.gpus[0].limiters == {}
    assert "clocks_throttle_reasons.active" in finding(diagnosis, "unexplained_clock").command


def test_the_users_power_limit_stands_in_for_the_catalogues(diagnose):
    assert "power_limit" in codes(diagnose(rows(30, HALF_CLOCK), power_limit_w=200))


def test_the_t4_example_is_at_the_peak_that_its_clock_allows():
    diagnosis = gpuwhy.diagnose(gpuwhy.example("t4-matmul"), device="T4", tflops=2.95)
    throughput = diagnosis.gpus[0].throughput
    assert (throughput.of_peak, throughput.of_peak_at_clock) == pytest.approx((0.364, 0.984), abs=0.002)
    assert "power_wall" in codes(diagnosis)
    assert alarms(diagnosis) == []


def test_a_rate_above_the_peak_is_questioned(diagnose):
    assert "--precision" in finding(diagnose(rows(10, MATMUL), tflops=100), "throughput").advice


@pytest.mark.parametrize(
    ("name", "mem_temp_c", "is_thermal"),
    [("Tesla V100-SXM2-16GB", 85, True), (A100, 85, False), (A100, 95, True), ("NVIDIA GeForce RTX 3090", 96, False)],
)
def test_hot_memory_holds_the_clock_beside_a_cool_core(diagnose, name, mem_temp_c, is_thermal):
    diagnosis = diagnose(rows(30, HALF_CLOCK, temp_c=70, mem_temp_c=mem_temp_c), name=name)
    assert ("thermal" in diagnosis.gpus[0].limiters) == is_thermal
    assert any(f"Hot memory (up to {mem_temp_c} C)" in found.summary for found in diagnosis.findings) == is_thermal


@pytest.mark.parametrize("fields", [{"clock_events": 0}, {"app_sm_clock_mhz": 1410, "max_sm_clock_mhz": 1410}])
def test_a_still_clock_that_the_driver_does_not_call_set_may_be_short_of_power(diagnose, fields):
    diagnosis = diagnose(rows(30, HALF_CLOCK, temp_c=41, **fields))
    advice = finding(diagnosis, "unexplained_clock").advice
    assert (diagnosis.gpus[0].limiters, "locked clock" in advice, "power delivery" in advice) == ({}, True, True)


def test_a_clock_at_its_applications_setting_is_set(diagnose):
    assert "clock_setting" in diagnose(rows(30, HALF_CLOCK, app_sm_clock_mhz=705, clock_events=0)).gpus[0].limiters


@pytest.mark.parametrize(("clock_mhz", "is_set"), [(1607, False), (900, True)])
def test_a_card_outside_the_catalogue_may_just_boost_low(diagnose, clock_mhz, is_set):
    steady = rows(30, MATMUL, sm_clock_mhz=clock_mhz, max_sm_clock_mhz=2139, power_w=120, power_limit_w=180)
    assert ("clock_setting" in diagnose(steady, name="NVIDIA GeForce GTX 1080").gpus[0].limiters) == is_set

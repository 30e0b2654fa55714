import pytest

import gpuwhy
from tests.analysis.logs import IDLE, MATMUL, SPIN, STALL, alarms, codes, finding, rows


def test_an_unused_gpu_is_found_among_two(diagnose):
    diagnosis = diagnose(rows(60, MATMUL), rows(60, IDLE))
    found = finding(diagnosis, "unused_gpu")
    assert (found.gpus, found.lost_s) == (("1",), 60)
    assert alarms(diagnosis) == ["unused_gpu"]


def test_idle_gpus_alone_are_not_called_unused(diagnose):
    assert codes(diagnose(rows(60, IDLE), rows(60, IDLE))) == ["idle"]


@pytest.mark.parametrize("peers", [1, 3])
def test_the_idle_rank_of_a_hung_job_is_the_straggler(diagnose, peers):
    work = rows(100, MATMUL, mem_used_mib=30000)
    diagnosis = diagnose(
        work + rows(90, STALL, mem_used_mib=30000), *[work + rows(90, SPIN, mem_used_mib=30000)] * peers
    )
    assert (diagnosis.findings[0].code, diagnosis.findings[0].gpus) == ("straggler", ("0",))
    assert diagnosis.findings[0].lost_s == pytest.approx(90 * (peers + 1), rel=0.01)
    assert finding(diagnosis, "waiting").lost_s is None  # counted once
    assert "unused_gpu" not in codes(diagnosis)


def test_an_empty_gpu_beside_a_spinning_one_is_unused_and_no_straggler(diagnose):
    diagnosis = diagnose(rows(90, SPIN, mem_used_mib=30000), rows(90, IDLE, mem_used_mib=3))
    assert "unused_gpu" in codes(diagnosis)
    assert "straggler" not in codes(diagnosis)


def test_a_hot_straggler_is_found_among_two(diagnose):
    hot = rows(60, MATMUL, sm_clock_mhz=900, temp_c=88, clock_events=0x20)
    found = finding(diagnose(rows(60, MATMUL, temp_c=60, clock_events=0), hot), "straggler")
    assert (found.gpus, found.evidence.clock_mhz, found.evidence.peer_clock_mhz) == (("1",), 900, 1410)
    assert "heat" in found.summary


def test_heavier_work_at_the_power_wall_is_no_straggler(diagnose):
    assert alarms(diagnose(rows(60, MATMUL), rows(60, MATMUL, sm_clock_mhz=1100, power_w=399))) == []


def test_the_hot_example_names_its_gpu_in_the_verdict():
    diagnosis = gpuwhy.diagnose(gpuwhy.example("hot-straggler"))
    assert diagnosis.simulated
    assert (diagnosis.findings[0].code, diagnosis.findings[0].gpus) == ("straggler", ("2",))
    assert "GPU 2" in diagnosis.verdict


@pytest.mark.parametrize(
    ("before", "after", "severity", "words"),
    [
        ({"xid": 0}, {"xid": 79}, "critical", "XID 79 (the GPU fell off the bus)."),
        ({"xid": 31}, {"xid": 31}, "warning", "perhaps before this log"),
        ({"ecc_uncorrected": 1}, {"ecc_uncorrected": 3}, "critical", "3 uncorrected ECC errors on the counter, 2 of"),
        ({"ecc_corrected": 4}, {"ecc_corrected": 4}, "info", "none of them during this log"),
    ],
)
def test_errors_are_reported_for_their_gpu(diagnose, before, after, severity, words):
    healthy = rows(20, MATMUL, **dict.fromkeys(before, 0))
    found = finding(diagnose(healthy, rows(10, MATMUL, **before) + rows(10, MATMUL, **after)), "gpu_errors")
    assert (found.gpus, found.severity) == (("1",), severity)
    assert words in found.summary

import pytest

from tests.analysis.logs import IDLE, MATMUL, SPIN, STREAM, alarms, codes, finding, rows


def profiled(util, sm, tensor, dram, **others):
    return {"gpu_util_pct": util, "sm_active_pct": sm, "tensor_active_pct": tensor, "dram_active_pct": dram, **others}


@pytest.mark.parametrize(
    ("readings", "bottleneck", "confidence", "code"),
    [
        (IDLE, "idle", "high", "idle"),
        ({"gpu_util_pct": 2, "mem_util_pct": 20}, "idle", "high", "idle"),
        (MATMUL, "compute_bound", "medium", "compute_bound"),
        (STREAM, "bandwidth_bound", "medium", "bandwidth_bound"),
        ({**STREAM, "power_w": 395}, "bandwidth_bound", "low", "bandwidth_bound"),
        ({**STREAM, "mem_util_pct": 65}, "bandwidth_bound", "low", "bandwidth_bound"),
        ({**MATMUL, "mem_util_pct": 65, "power_w": 395}, "busy", "low", "missing_fields"),
        ({**MATMUL, "power_w": 260}, "busy", "low", "missing_fields"),
        ({**MATMUL, "power_w": 260, "sm_clock_mhz": 900}, "compute_bound", "medium", "compute_bound"),
        ({"gpu_util_pct": 100, "mem_util_pct": 20}, "compute_bound", "low", "compute_bound"),
        ({"gpu_util_pct": 100, "mem_util_pct": 65}, "busy", "low", "missing_fields"),
        ({"gpu_util_pct": 30, "mem_util_pct": 90}, "bandwidth_bound", "medium", "bandwidth_bound"),
        ({"gpu_util_pct": 18, "mem_util_pct": 4}, "starved", "medium", "starved"),
        (SPIN, "waiting", "low", "waiting"),
        ({**SPIN, "power_w": 330}, "busy", "low", "missing_fields"),
        ({**MATMUL, "mem_util_pct": 4, "power_w": 100}, "busy", "low", "missing_fields"),
        ({"gpu_util_pct": 100}, "busy", "low", "missing_fields"),
        ({"power_w": 200}, "unknown", "low", "missing_fields"),
        (profiled(100, 98, 88, 35), "compute_bound", "high", "compute_bound"),
        (profiled(99, 99, 0, 63, fp64_active_pct=97, mem_util_pct=92), "compute_bound", "high", "compute_bound"),
        (profiled(100, 66, 2, 67), "bandwidth_bound", "high", "bandwidth_bound"),
        (profiled(100, 97, 0, 6), "busy", "low", "missing_fields"),
        (profiled(100, 97, 0, 0, power_w=330), "busy", "low", "missing_fields"),
        (profiled(100, 80, 25, 25, fp32_active_pct=10), "busy", "medium", "busy"),
        (profiled(100, 12, 3, 5), "underfilled", "high", "underfilled"),
        (profiled(100, 12, 0, 0, power_w=84), "waiting", "medium", "waiting"),
        (profiled(100, 12, 0.5, 0, power_w=84), "underfilled", "high", "underfilled"),
        (profiled(100, 1, 0, 0, power_w=84), "underfilled", "medium", "underfilled"),
        (profiled(100, 66, 10, 45), "bandwidth_bound", "medium", "bandwidth_bound"),
        (profiled(20, 0.2, 0, 0), "starved", "high", "starved"),
        (profiled(30, 5, 0, 2, pcie_rx_bytes_s=24e9), "transfer_bound", "medium", "transfer_bound"),
        (profiled(100, 15, 0, 12, nvlink_tx_bytes_s=230e9), "transfer_bound", "medium", "transfer_bound"),
        (profiled(100, 95, 70, 30, pcie_rx_bytes_s=24e9), "compute_bound", "high", "compute_bound"),
    ],
)
def test_steady_readings(diagnose, readings, bottleneck, confidence, code):
    diagnosis = diagnose(rows(20, readings))
    assert (diagnosis.gpus[0].bottleneck, diagnosis.gpus[0].confidence) == (bottleneck, confidence)
    found = finding(diagnosis, code)
    assert found.advice
    assert any(isinstance(value, int | float) for value in found.evidence.values())


@pytest.mark.parametrize(("sm_active_pct", "verdict"), [(1, ("waiting", "high")), (0.2, ("underfilled", "medium"))])
def test_beside_peers_one_sm_held_throughout_is_a_spin(diagnose, sm_active_pct, verdict):
    gpu = diagnose(*[rows(20, profiled(100, sm_active_pct, 0, 0, power_w=84))] * 2).gpus[0]
    assert (gpu.bottleneck, gpu.confidence) == verdict


def test_video_work_is_neither_idle_nor_starved(diagnose):
    diagnosis = diagnose(rows(20, gpu_util_pct=2, mem_util_pct=1, encoder_util_pct=95))
    assert diagnosis.verdict == "Busy with video."
    assert alarms(diagnosis) == []


def test_both_high_names_fp64_as_the_other_reading(diagnose):
    found = finding(diagnose(rows(20, STREAM, power_w=395)), "bandwidth_bound")
    assert "FP64" in found.summary
    assert found.command.startswith("dcgmi dmon -e 50,203,204,")
    assert "1006" in found.command


def test_a_log_without_memory_utilization_gets_the_line_that_records_it(diagnose):
    command = finding(diagnose(rows(20, gpu_util_pct=100)), "missing_fields").command
    assert command.startswith("nvidia-smi --query-gpu=timestamp,index,name,utilization.gpu,utilization.memory,")


def test_a_geforce_card_is_not_sent_to_fields_it_lacks(diagnose):
    found = finding(diagnose(rows(20, MATMUL), name="NVIDIA GeForce RTX 3090"), "compute_bound")
    assert found.command is None
    assert "trace" in found.advice


def test_one_sample_is_a_glimpse(diagnose):
    diagnosis = diagnose(rows(1, profiled(100, 98, 88, 35)))
    assert diagnosis.gpus[0].confidence == "low"
    assert "coarse_sampling" in codes(diagnosis)


def test_an_unknown_gpu_gets_all_that_needs_no_specification(diagnose):
    diagnosis = diagnose(rows(20, MATMUL), name="Acme Z9", tflops=3)
    gpu = diagnosis.gpus[0]
    assert (gpu.name, gpu.bottleneck, gpu.scores.score, gpu.throughput) == ("Acme Z9", "compute_bound", 1, None)
    assert gpu.energy_j == pytest.approx(20 * 350, rel=0.01)
    assert {"unknown_device", "no_peak"} <= {note.code for note in diagnosis.notes}

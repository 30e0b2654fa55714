"""Real workloads on a real GPU that nothing else is using. The expected verdicts have not been seen on one yet."""

import sys
from collections import Counter
from pathlib import Path

import pytest

import gpuwhy

WORKLOADS = Path(__file__).with_name("workloads.py")


@pytest.fixture(scope="module")
def diagnosis_of(cli, first_gpu, tmp_path_factory):
    def run(name):
        path = tmp_path_factory.mktemp(name) / f"{name}.gpuwhy"
        done = cli("run", "-o", path, "--", sys.executable, WORKLOADS, name, env=first_gpu)
        print(done.stderr)
        assert done.returncode == 0
        diagnosis = gpuwhy.diagnose(path)
        assert "recorder_fault" not in [note.code for note in diagnosis.notes]
        return diagnosis

    return run


def measured_phase(diagnosis):
    """The longest phase with the bottleneck that holds most of the measured time."""
    phases = [phase for phase in diagnosis.gpus[0].phases if phase.name == "measured"]
    seconds = Counter()
    for phase in phases:
        seconds[phase.bottleneck] += phase.duration_s
    return max(phases, key=lambda phase: (seconds[phase.bottleneck], phase.duration_s))


def test_matmul_is_compute_bound(diagnosis_of):
    assert measured_phase(diagnosis_of("matmul")).bottleneck == "compute_bound"


def test_vector_add_is_bandwidth_bound_with_both_of_the_pair_high(diagnosis_of):
    phase = measured_phase(diagnosis_of("vector_add"))
    assert phase.bottleneck == "bandwidth_bound"
    assert phase.means["gpu_util_pct"] > 90
    assert phase.means["mem_util_pct"] > 75


def test_tiny_kernel_leaves_the_gpu_waiting_or_empty(diagnosis_of):
    assert measured_phase(diagnosis_of("tiny_kernel")).bottleneck in ("starved", "underfilled")


def test_slow_loader_is_starved_by_its_worker(diagnosis_of):
    diagnosis = diagnosis_of("slow_loader")
    assert measured_phase(diagnosis).bottleneck == "starved"
    (finding,) = (finding for finding in diagnosis.findings if finding.code == "starved")
    assert finding.evidence["host_cause"] == "loader_workers"

"""Deadlines, the choice of GPUs, and cgroup quotas."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwhy import GpuwhyError
from gpuwhy.recorder.schedule import deadlines
from gpuwhy.recorder.sources.host import cgroup_quota_cores
from gpuwhy.recorder.sources.nvml.visibility import Card, visible_cards

CARDS = [Card(0, "GPU-aa1", "A100"), Card(1, "GPU-aa2", "A100"), Card(2, "GPU-bb", "A100", {"MIG-x": 3, "MIG-y": 5})]


class FakeTime:
    now_s = 0.0

    def wait(self, seconds):
        self.now_s += seconds
        return False


@given(st.lists(st.floats(0, 0.45), min_size=1, max_size=50))
def test_deadlines_never_drift_and_every_one_is_kept_or_counted(costs_s):
    time, accounted = FakeTime(), 0
    schedule = deadlines(0.1, time, clock=lambda: time.now_s)
    for cost_s in costs_s:
        accounted += 1 + next(schedule)
        assert time.now_s == pytest.approx(accounted * 0.1, abs=0.0501)
        time.now_s += cost_s


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, {0: set(), 1: set(), 2: set()}),
        ({"CUDA_VISIBLE_DEVICES": "2, 0"}, {2: set(), 0: set()}),
        ({"CUDA_VISIBLE_DEVICES": "1,-1,0"}, {1: set()}),
        ({"CUDA_VISIBLE_DEVICES": "GPU-b,GPU-aa"}, {2: set()}),
        ({"CUDA_VISIBLE_DEVICES": "MIG-y"}, {2: {5}}),
        ({"CUDA_VISIBLE_DEVICES": "MIG-GPU-bb/3/0"}, {2: {3}}),
        ({"SLURM_JOB_GPUS": "0,1", "SLURM_STEP_GPUS": "1"}, {1: set()}),
        ({"SLURM_JOB_GPUS": "2,3,4"}, {0: set(), 1: set(), 2: set()}),  # a cgroup hides the node's other GPUs
        ({"SLURM_JOB_GPUS": "2", "CUDA_VISIBLE_DEVICES": "0"}, {0: set()}),
    ],
)
def test_visible_gpus(environment, expected):
    assert list(visible_cards(CARDS, environment).instances_by_index.items()) == list(expected.items())


@pytest.mark.parametrize("listed", ["", "-1", "7", "NoDevFiles"])
def test_no_visible_gpu_is_an_error(listed):
    with pytest.raises(GpuwhyError, match="leaves no GPU visible"):
        visible_cards(CARDS, {"CUDA_VISIBLE_DEVICES": listed})


def test_an_index_among_different_models_is_not_guessed():
    cards, environment = [Card(0, "GPU-a", "T4"), Card(1, "GPU-b", "L4")], {"CUDA_VISIBLE_DEVICES": "0"}
    choice = visible_cards(cards, environment)
    assert (list(choice.instances_by_index), choice.notes[0].code) == ([0, 1], "gpu_order")
    assert list(visible_cards(cards, environment | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}).instances_by_index) == [0]


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/pod/job", {"pod/job/cpu.max": "max 100000", "pod/cpu.max": "250000 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("3:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_cgroup_quota(tmp_path, membership, files, cores):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_quota_cores(tmp_path / "membership", tmp_path) == cores

"""The real commands and the real nvidia-ml-py against scripted GPUs."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gpuwhy
from gpuwhy.recorder.sources.job_processes import Job
from tests.recorder.standin import BUSY, GPM, IDLE_T4, MIG, POWER_CAPPED, STARVED, uuid_of

JOBS = Path(__file__).with_name("jobs.py")
STRANGER = os.getpid()
A100 = BUSY | {"model": 1, "clock": 1410, "max_clock": 1410, "power": 300, "limit": 400}
A100_MIG = {key: value for key, value in A100.items() if "util" not in key} | {"mig": 2}
MATMUL = {"1001": "0.990", "1002": "0.950", "1004": "0.800", "1005": "0.250", "1010": "1000000"}
SPARSE = {key: value for key, value in BUSY.items() if key not in ("power", "energy", "process_util", "limit")}

# name: (GPUs, the rest of the machine, the job, variables)
SCENARIOS = {
    "capped": ([POWER_CAPPED], {}, "resident", {}),
    "starved": ([STARVED], {}, "with_loader", {}),
    "shared": ([BUSY], {"processes": [(0, 0, STRANGER, 2000, 35)]}, "resident", {}),
    "detached": ([BUSY], {}, "detached", {}),
    "mig": ([MIG], {"processes": [(0, 2, STRANGER, 2000, 0)]}, "resident 1", {}),
    "one_instance": ([BUSY, MIG], {}, "until_recorded", {"CUDA_VISIBLE_DEVICES": uuid_of(1, 2)}),
    "gpm": ([GPM | {"buffered_power": 500}], {}, "resident", {}),
    "old": ([POWER_CAPPED, SPARSE], {"old_driver": True}, "resident", {}),
    "lost": (
        [BUSY, BUSY | {"lost": {0: 0, 1.5: 1}, "xid": {0: 0, 1.5: 79}}, BUSY | {"open_error": 4}],
        {},
        "resident",
        {},
    ),
    "slow": ([BUSY | {"delay": {0: 0, 1: 0.35, 1.5: 0}}], {}, "resident", {}),
    "marked": ([IDLE_T4, BUSY], {}, "marking", {"CUDA_VISIBLE_DEVICES": "1"}),
    "dcgm": (
        [A100, A100],
        {"dcgmi": {"rejects": ["1006"], "values": {"GPU 5": MATMUL | {"1003": ""}, "GPU 4": {"1002": "0.010"}}}},
        "until_recorded profile 20",
        {},
    ),
    "dcgm_mig": (
        [A100_MIG],
        {"dcgmi": {"values": {"GPU-I 30": MATMUL}}},
        "until_recorded instance_profile 20",
        {},
    ),
    "no_engine": ([A100], {"dcgmi": {"no_engine": True}}, "until_recorded note 1", {}),
}

needs_host_pids = pytest.mark.skipif(Job().is_in_container, reason="strangers cannot be told in a PID namespace")


@pytest.fixture(scope="module")
def recordings(machine, tmp_path_factory):
    """Each scenario's recording and report. They mostly sleep, so several run at once."""
    folder = tmp_path_factory.mktemp("scenarios")

    def run(name):
        gpus, rest, job, variables = SCENARIOS[name]
        path, (function, *arguments) = folder / name, job.split()
        command = ["run", "--json", "-o", path, "--", sys.executable, JOBS, function, path, *arguments]
        options = {"env": machine(*gpus, **rest) | variables, "capture_output": True, "text": True, "timeout": 120}
        return path, subprocess.run([sys.executable, "-m", "gpuwhy", *command], **options)

    with ThreadPoolExecutor(4) as pool:
        return dict(zip(SCENARIOS, pool.map(run, SCENARIOS), strict=True))


@pytest.fixture
def report(recordings):
    def of(name):
        done = recordings[name][1]
        assert (done.returncode, done.stdout) == (0, ""), done.stderr
        result = json.loads(done.stderr)
        assert "recorder_fault" not in by_code(result["notes"])
        return result

    return of


def by_code(items):
    return {item["code"]: item for item in items}


def test_power_cap_is_reported_with_every_unit_converted(report):
    (gpu,) = report("capped")["gpus"]
    assert (gpu["uuid"], gpu["name"], gpu["bottleneck"]) == (uuid_of(0), "Tesla T4", "compute_bound")
    assert gpu["limiters"]["power"]["basis"] == "reported"
    assert gpu["limiters"]["power"]["share"] > 0.95
    expected = {"gpu_util_pct": 100, "mem_util_pct": 45, "sm_clock_mhz": 780, "max_sm_clock_mhz": 1590, "temp_c": 62}
    expected |= {"power_w": 69.5, "power_limit_w": 70, "mem_used_mib": 6000, "mem_total_mib": 15360}
    expected |= {"pcie_rx_bytes_s": 2e7, "pcie_tx_bytes_s": 2e6}
    assert {name: gpu["means"][name] for name in expected} == pytest.approx(expected)
    assert gpu["energy_j"] == pytest.approx(69.5 * gpu["duration_s"], rel=0.1)
    assert "shared_gpu" not in by_code(report("capped")["findings"])


def test_diagnose_gives_the_report_again_from_the_file(report, recordings, cli):
    again = cli.json("diagnose", recordings["capped"][0])
    assert (again["format"], again["gpus"]) == ("gpuwhy recording", report("capped")["gpus"])


def test_violation_counter_is_in_seconds(recordings):
    samples = gpuwhy.read(recordings["capped"][0]).samples.drop_nulls("power_violation_s")
    held_s, elapsed_s = (samples[name][-1] - samples[name][0] for name in ("power_violation_s", "time_s"))
    assert held_s == pytest.approx(elapsed_s, rel=0.1)


def test_starved_gpu_is_judged_with_the_jobs_cpu(report, recordings):
    assert report("starved")["gpus"][0]["bottleneck"] == "starved"
    assert "host_cause" in by_code(report("starved")["findings"])["starved"]["evidence"]
    last = gpuwhy.read(recordings["starved"][0]).host.row(2, named=True)
    assert last["workers"] == 1
    assert last["job_cpu_pct"] >= last["workers_cpu_pct"] > last["main_thread_pct"]


@needs_host_pids
def test_stranger_is_reported_with_its_utilization(report):
    finding = by_code(report("shared")["findings"])["shared_gpu"]
    (process,) = finding["evidence"]["processes"]
    assert (process["pid"], process["gpu_util_pct"], process["mem_used_mib"]) == (STRANGER, 35, 2000)
    assert finding["severity"] == "warning"


def test_process_that_left_the_tree_is_still_the_jobs(report, recordings):
    assert "shared_gpu" not in by_code(report("detached")["findings"])
    assert set(gpuwhy.read(recordings["detached"][0]).processes["in_job"]) == {True}


def test_in_a_container_attribution_is_unavailable(machine):
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if subprocess.run(["env", *container, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare and permission to make a PID namespace")
    command = [*container, sys.executable, "-m", "gpuwhy", "run", "--json", "--", "sleep", "1.3"]
    done = subprocess.run(command, env=machine(BUSY, processes=[(0, 0, 2900417, 9100, 85)]), capture_output=True)
    result = json.loads(done.stderr)
    assert "attribution_unavailable" in by_code(result["notes"])
    assert "shared_gpu" not in by_code(result["findings"])
    assert result["gpus"][0]["means"]["gpu_util_pct"] == pytest.approx(98)


def test_mig_instances_are_judged_apart(report):
    (gpu,) = report("mig")["gpus"]
    found = [(i["id"], i["profile"], i["bottleneck"]) for i in gpu["instances"]]
    assert found == [("1", "3g.20gb", "compute_bound"), ("2", "3g.20gb", "idle")]
    assert gpu["means"]["power_w"] == pytest.approx(520)
    assert "gpu_util_pct" not in gpu["means"]
    assert "shared_gpu" not in by_code(report("mig")["findings"])


def test_a_mig_uuid_selects_its_instance_alone(report):
    (gpu,) = report("one_instance")["gpus"]
    assert (gpu["uuid"], [instance["id"] for instance in gpu["instances"]]) == (uuid_of(1), ["2"])


def test_gpm_overrules_the_pair(report):
    (gpu,) = report("gpm")["gpus"]
    assert gpu["bottleneck"] == "bandwidth_bound"
    assert gpu["means"]["dram_active_pct"] == pytest.approx(70)
    assert gpu["means"]["pcie_rx_bytes_s"] == pytest.approx(100 * 2**20)
    assert not {"fp64_active_pct", "nvlink_tx_bytes_s"} & set(gpu["means"])  # NaN, and unsupported


def test_the_drivers_buffer_replaces_the_polls_glimpse(report):
    assert 500 <= report("gpm")["gpus"][0]["means"]["power_w"] < 510  # every poll read 520


def test_old_driver_gives_what_it_has_and_the_rest_is_named(report):
    capped, sparse = report("old")["gpus"]
    assert capped["limiters"]["power"]["basis"] == "reported"
    assert [capped["means"][name] for name in ("power_w", "temp_c", "mem_used_mib")] == pytest.approx([69.5, 62, 6400])
    assert (sparse["energy_j"], sparse["means"].get("power_w")) == (None, None)
    assert "power_w and power_limit_w for GPU 1" in by_code(report("old")["notes"])["unsupported_fields"]["message"]


def test_the_xid_of_a_lost_gpu_is_recorded(report):
    (errors,) = (found for found in report("lost")["findings"] if found["code"] == "gpu_errors")
    assert (errors["gpus"], errors["evidence"]["xids"], errors["severity"]) == (["1"], [79], "critical")


def test_lost_gpu_ends_only_its_own_readings(report):
    healthy, lost = report("lost")["gpus"]  # the third is another job's
    assert 0 < lost["samples"] < healthy["samples"]
    (note,) = (note for note in report("lost")["notes"] if note["code"] == "gpu_lost")
    assert note["message"].startswith("GPU 1 was lost")


def test_late_polls_are_counted_and_keep_their_true_times(report, recordings):
    assert "late_polls" in by_code(report("slow")["notes"])
    assert gpuwhy.read(recordings["slow"][0]).samples["time_s"].diff().max() >= 0.35


def test_marks_name_phases(report, recordings):
    (gpu,) = report("marked")["gpus"]
    assert (gpu["id"], gpu["uuid"]) == ("1", uuid_of(1))
    names = ["train", "eval \ufffd[31m"]
    assert [phase["name"] for phase in gpu["phases"] if phase["name"]] == names
    assert gpuwhy.read(recordings["marked"][0]).marks["name"].to_list() == names


def test_dcgm_is_joined_by_uuid_and_retried_without_a_rejected_field(report):
    first, second = (gpu["means"] for gpu in report("dcgm")["gpus"])
    found = [first[name] for name in ("sm_active_pct", "tensor_active_pct", "dram_active_pct")]
    assert found == pytest.approx([95, 80, 25])
    assert second["sm_active_pct"] == pytest.approx(1)
    assert not {"fp64_active_pct", "sm_occupancy_pct"} & set(first)
    assert "fp64_active_pct" in by_code(report("dcgm")["notes"])["unsupported_fields"]["message"]


def test_dcgm_gives_mig_activity_before_hopper(report):
    instances = report("dcgm_mig")["gpus"][0]["instances"]
    assert [(i["id"], i["bottleneck"]) for i in instances] == [("1", "idle"), ("2", "compute_bound")]


def test_dcgmi_without_its_engine_costs_only_its_fields(report):
    assert "unable to establish" in by_code(report("no_engine")["notes"])["dcgm_unavailable"]["message"]
    assert report("no_engine")["gpus"][0]["means"]["gpu_util_pct"] == pytest.approx(98)

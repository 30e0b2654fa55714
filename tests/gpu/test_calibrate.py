"""A whole calibration of a real GPU that nothing else is using. It has not been run on one yet."""

import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

import gpuwhy

SETTINGS = "--query-gpu=power.limit,persistence_mode,compute_mode,clocks.max.sm"


def settings():
    return subprocess.run(["nvidia-smi", SETTINGS, "--format=csv"], capture_output=True, check=True).stdout


@pytest.fixture(scope="module")
def report(cli, tmp_path_factory):
    has_cuda = [sys.executable, "-c", "import torch; raise SystemExit(not torch.cuda.is_available())"]
    if not shutil.which("nvidia-smi") or not find_spec("torch") or subprocess.run(has_cuda).returncode:
        pytest.skip("needs an NVIDIA GPU and a CUDA build of PyTorch")
    before = settings()
    found = cli.json("calibrate", "-o", tmp_path_factory.mktemp("calibrate") / "card.json", timeout=900)
    assert settings() == before
    print(gpuwhy.calibrate(found["measurements_file"]))
    return found


def test_every_point_is_long_enough_and_never_waits_for_the_host(report):
    assert all(point["measured_ms"] >= 500 and point["runs"] >= 25 for point in report["points"])
    assert [point["name"] for point in report["points"] if point["host_bound"]] == []


def test_tensor_cores_are_used_only_when_asked_for(report):
    best = {}
    for point in report["points"]:
        if point["experiment"] == "sweep":
            dtype = point["name"].split()[1]
            best[dtype] = max(best.get(dtype, 0), point["tflops"])
    if "tf32" not in best:
        pytest.skip("needs a GPU with TF32")
    assert best["fp32"] < best["tf32"] < best["fp16"]


def test_the_profile_predicts_what_interleaving_saves(report):
    assert report["orders"]["predicted_gain"] == pytest.approx(report["orders"]["measured_gain"], abs=0.03)


def test_the_profile_fits_and_predicts(report):
    assert report["held_out_errors"]["latency"] < 0.2
    assert report["held_out_errors"]["clock"] < 0.1
    prediction = gpuwhy.predict(gpuwhy.example("transformer-layer"), device=report["profile_file"])
    assert prediction.profile_basis == "calibrated"

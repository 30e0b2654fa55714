import json
from dataclasses import replace
from pathlib import Path

import pytest

from gpuwhy import GpuwhyError, predict
from gpuwhy.model.devices import all_devices
from gpuwhy.profile_file import PROFILE_VERSION, load_profile, profile_for, save_profile
from gpuwhy.simulator.profiles.profile import constants_of
from tests.simulator.tables import LAYER, MATMUL, kernels

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("device", all_devices(), ids=lambda device: device.name)
def test_every_device_has_a_profile_that_names_its_sources_and_stays_under_its_peaks(device, tmp_path):
    profile = profile_for(device.name)
    assert set(constants_of(profile)) <= set(profile.sources)
    save_profile(profile, tmp_path / "saved.json")
    assert load_profile(tmp_path / "saved.json") == profile
    for dtype in ("fp32", "tf32", "fp16", "bf16"):
        if peak_tflops := device.peak_tflops(dtype, profile.top_clock_mhz):
            tflops = 2 * 4096**3 / predict(kernels(MATMUL | {"dtype": dtype}), device=profile).sum_of_kernels_ms / 1e9
            assert 0.25 * peak_tflops < tflops < peak_tflops


@pytest.mark.parametrize(
    ("name", "basis", "governor", "note"),
    [
        ("T4", "fitted", "windowed", "simulated_governor"),
        ("A100", "related", "immediate", "device_variant"),
        ("RTX 3060M", "specifications", "windowed", "derived_profile"),
        ("RTX 4090", "specifications", "immediate", "assumed_governor"),
    ],
)
def test_a_prediction_says_what_its_profile_rests_on(name, basis, governor, note):
    prediction = predict(LAYER, device=name)
    assert (prediction.profile_basis, prediction.governor) == (basis, governor)
    assert note in [note.code for note in prediction.notes]


def test_a_profile_gives_the_same_prediction_and_range_as_its_file(tmp_path):
    save_profile(profile := replace(profile_for("T4"), basis="calibrated", errors={}), tmp_path / "card.json")
    direct, from_file = (predict(LAYER, device=device) for device in (profile, tmp_path / "card.json"))
    assert direct.error_range is not None
    assert direct.to_dict() == from_file.to_dict()


def test_the_range_is_wider_without_a_fitted_profile():
    assert 0 < predict(LAYER, device="T4").error_range.relative < predict(LAYER, device="RTX 4090").error_range.relative


@pytest.mark.parametrize("version", range(1, PROFILE_VERSION + 1))
def test_every_version_of_the_format_still_opens(version):
    prediction = predict(LAYER, device=str(FIXTURES / f"profile-v{version}.json"))
    assert prediction.device == "Tesla T4"
    assert 20 < prediction.latency_ms < 40


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gpuwhy_profile": 99}, "newer gpuwhy"),
        ({"gpuwhy_profile": None}, "not a device profile"),
        ({"tick_ms": "soon"}, "tick_ms"),
        ({"tick_ms": 0}, "tick_ms"),
        ({"window_ms": 70}, "whole number of ticks"),
        ({"dram_gb_s": float("nan")}, "dram_gb_s"),
        ({"pipes": {}}, "fp32"),
    ],
)
def test_a_damaged_profile_is_refused_by_name(change, message, tmp_path):
    path = tmp_path / "card.json"
    path.write_text(json.dumps(json.loads((FIXTURES / "profile-v1.json").read_text()) | change))
    with pytest.raises(GpuwhyError, match=f"card.json.*{message}"):
        predict(LAYER, device=path)

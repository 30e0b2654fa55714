import json
from dataclasses import asdict, replace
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
    ("name", "basis", "governor", "notes"),
    [
        ("T4", "fitted", "windowed", {"simulated_governor"}),
        ("A100", "related", "immediate", {"related_profile", "device_variant"}),
        ("RTX 3060M", "related", "windowed", {"related_profile", "simulated_governor"}),
        ("RTX 4080", "related", "immediate", {"related_profile", "assumed_governor"}),
        ("P100", "specifications", "immediate", {"derived_profile", "assumed_governor"}),
    ],
)
def test_a_prediction_says_what_its_profile_rests_on(name, basis, governor, notes):
    prediction = predict(LAYER, device=name)
    assert (prediction.profile_basis, prediction.governor) == (basis, governor)
    assert {note.code for note in prediction.notes} - {"launch_bound"} == notes


def test_a_profile_gives_the_same_prediction_and_range_as_its_file(tmp_path):
    save_profile(profile := replace(profile_for("T4"), basis="calibrated", errors={}), tmp_path / "card.json")
    direct, from_file = (predict(LAYER, device=device) for device in (profile, tmp_path / "card.json"))
    assert direct.error_range is not None
    assert direct.to_dict() == from_file.to_dict()


@pytest.mark.parametrize("version", range(1, PROFILE_VERSION + 1))
def test_every_version_of_the_format_still_opens_whole(version):
    path = FIXTURES / f"profile-v{version}.json"
    stored, loaded = json.loads(path.read_text()), json.loads(json.dumps(asdict(load_profile(path))))
    assert stored.pop("gpuwhy_profile") == version
    assert _holds(loaded, stored)
    assert predict(LAYER, device=str(path)).latency_ms == pytest.approx(24.25, rel=0.02)  # as first released


def _holds(whole, part):
    return all(_holds(whole[key], value) for key, value in part.items()) if isinstance(part, dict) else whole == part


def test_a_profile_that_the_release_wrote_on_a_real_h100_predicts_as_it_did():
    prediction = predict(LAYER, device=FIXTURES / "measured-h100-profile-v1.json")
    assert (prediction.profile_basis, prediction.latency_ms) == ("calibrated", pytest.approx(2.98759, rel=0.005))


@pytest.mark.parametrize("op", ["conv", "attention", "reduce"])
def test_a_first_version_profile_costs_the_operators_that_it_has_no_constants_for(op):
    row = kernels({"op": op, "dtype": "bf16", "batch": 64, "m": 4096, "n": 4096, "k": 128, "bytes": 2e9})
    stored, bundled = (predict(row, device=device) for device in (FIXTURES / "measured-h100-profile-v1.json", "H100"))
    assert stored.latency_ms == pytest.approx(bundled.latency_ms, rel=0.25)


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

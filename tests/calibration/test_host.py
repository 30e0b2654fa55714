"""The host's speed in a calibrated profile. The measurements are simulated, and their launch times written here."""

import gzip
import json
from itertools import accumulate
from pathlib import Path

import pytest

import gpuwhy
from tests.simulator.tables import STREAM, kernels

MEASUREMENTS = Path(__file__).parent / "fixtures" / "measurements-v1.jsonl.gz"


def calibrated(folder, launch_ms):
    header, *trials = map(json.loads, gzip.decompress(MEASUREMENTS.read_bytes()).splitlines())
    for trial in trials:
        trial["seen"]["queued_ms"] = list(
            accumulate(launch_ms * (runs // 64 + runs % 64) for _, runs in trial["blocks"])
        )
    (path := folder / "card.measurements.jsonl").write_text("\n".join(map(json.dumps, [header, *trials])))
    return gpuwhy.calibrate(path).profile


def test_a_slow_host_slows_the_small_kernels_of_its_profile(tmp_path):
    untimed, slow = (calibrated(tmp_path, launch_ms) for launch_ms in (0.0, 0.022))
    assert [profile.was_measured("launch_ms") for profile in (untimed, slow)] == [False, True]
    work = kernels(STREAM | {"bytes": 1000, "repeat": 1000})
    usual_ms, slow_ms = (gpuwhy.predict(work, device=profile).latency_ms for profile in (untimed, slow))
    assert slow_ms == pytest.approx(2 * usual_ms, rel=0.03)

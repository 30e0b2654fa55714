import pytest

from tests.fleet import history

CONTRACT_KEYS = ("gpu_count", "gpu_hours", "idle_gpu_hours", "energy_kwh")
ABOUT_THE_SOURCE = ("source", "notes", "simulated")


def figures(fleet):
    """A result without what depends on where the samples were kept."""
    answer = fleet if isinstance(fleet, dict) else fleet.to_dict()
    return {key: value for key, value in answer.items() if key not in ABOUT_THE_SOURCE}


def assert_is_the_known_history(answer):
    assert answer["complete"]
    assert (answer["gpu_count"], answer["host_count"]) == (6, 3)
    assert answer["gpu_hours"] == pytest.approx(history.GPU_HOURS)
    assert answer["energy_kwh"] == pytest.approx(history.ENERGY_KWH)
    assert answer["unallocated_gpu_hours"] == pytest.approx(history.UNALLOCATED_GPU_HOURS)
    assert answer["idle_gpu_hours"] == pytest.approx(history.UNALLOCATED_GPU_HOURS + 0.5 + 2 * 2 / 7 + 2)
    assert answer["missing_gpu_hours"] == pytest.approx(0.5)
    assert answer["shared_gpu_hours"] == pytest.approx(2)
    groups = {group["name"]: group for group in answer["groups"]}
    assert set(groups) == set(history.BY_OWNER)
    for name, expected in history.BY_OWNER.items():
        assert {key: groups[name][key] for key in expected} == pytest.approx(expected), name
    assert {"gap", "counter_reset", "shared_gpu"} <= {note["code"] for note in answer["notes"]}

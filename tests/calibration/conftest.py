import pytest

from tests.recorder.conftest import machine  # noqa: F401


@pytest.fixture(scope="session")
def saved_run(cli, tmp_path_factory):
    """One whole run of the command on the simulated GPU: its JSON, profile and measurements."""
    folder = tmp_path_factory.mktemp("calibration")
    report = cli.json("calibrate", "--simulate", "windowed", "-o", folder / "card.json")
    return report, folder / "card.json", folder / "card.measurements.jsonl"

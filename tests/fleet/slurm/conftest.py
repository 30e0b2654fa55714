import time

import pytest

from tests.fleet.slurm.site import TWO_DAYS


@pytest.fixture(autouse=True)
def zone(monkeypatch):
    """UTC, until the test calls it with another."""

    def use(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    use("UTC0")
    yield use
    monkeypatch.undo()
    time.tzset()


@pytest.fixture(scope="session")
def two_days(tmp_path_factory):
    return TWO_DAYS.write(tmp_path_factory.mktemp("two-days"))

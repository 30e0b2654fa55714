import pytest

from tests.analysis.logs import diagnoser


@pytest.fixture
def diagnose(tmp_path):
    return diagnoser(tmp_path)

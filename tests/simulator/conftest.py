import shutil
from pathlib import Path

import pytest

import gpuwhy


@pytest.fixture
def package_copy(tmp_path):
    """A gpuwhy whose source a test may change. A Python that is started in its parent folder imports it."""
    source = Path(gpuwhy.__file__).parent
    return shutil.copytree(source, tmp_path / "gpuwhy", ignore=shutil.ignore_patterns("__pycache__"))

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


class Cli:
    """Runs the real command in a process of its own."""

    def __call__(self, *arguments, env=None, timeout=300, **options):
        command = [sys.executable, "-m", "gpuwhy", *map(str, arguments)]
        environment = {**os.environ, "GPUWHY_DEBUG": "1", **(env or {})}
        return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=timeout, **options)

    def json(self, *arguments, **options):
        done = self(*arguments, "--json", **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def refusal(self, *arguments, **options):
        """The message of a command that must exit 2."""
        done = self(*arguments, **options)
        assert done.returncode == 2, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return " ".join(done.stderr.split())


@pytest.fixture(scope="session")
def cli():
    return Cli()


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the public measurements in ../shared/data, which are not part of the project")
    return SHARED_DATA


@pytest.fixture(scope="session", autouse=True)
def _no_slurm_controller(tmp_path_factory):
    """Without a configuration, a Slurm command would look for a controller in DNS. With this one it asks nobody."""
    path = tmp_path_factory.mktemp("slurm") / "slurm.conf"
    path.write_text("ClusterName=none\nSlurmctldHost=localhost(127.0.0.1)\n")
    os.environ["SLURM_CONF"] = str(path)

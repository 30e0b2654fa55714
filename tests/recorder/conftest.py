import itertools
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.recorder import standin

PATIENCE_S = 60  # only ever reached by a failing test


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    """Gives the environment of a machine with scripted GPUs."""
    if not standin.COMPILER:
        pytest.skip("needs Linux and a C compiler for the NVML stand-in")
    folder, numbers = tmp_path_factory.mktemp("standin"), itertools.count()
    libraries = {old: standin.build_library(folder / f"old-{old}", old_driver=old) for old in (False, True)}
    hidden = ("CUDA_", "SLURM_", "RANK", "GPUWHY_MARKS", "GPUWHY_PROBE")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}

    def environment(*gpus, old_driver=False, **more):
        own = folder / str(next(numbers))
        scripted = standin.machine(own, libraries[old_driver], gpus, **more)
        return inherited | scripted | {"TMPDIR": str(own), "GPUWHY_DEBUG": "1"}

    return environment


@pytest.fixture
def start():
    """Starts gpuwhy without waiting for it, and sees that it does not outlive the test."""
    processes = []

    def launch(*arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        processes.append(subprocess.Popen([sys.executable, "-m", "gpuwhy", *map(str, arguments)], **options))
        return processes[-1]

    yield launch
    for process in processes:
        process.kill()
        process.wait()


def wait_until(condition):
    give_up_s = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < give_up_s, "it never happened"
        time.sleep(0.02)


def heeding():
    """For `preexec_fn`, since a CI runner may have these ignored."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def rows_in(path, table):
    return path.read_text().count(f"\n{table}\t") if path.exists() else 0

"""Under pipx and uv, gpuwhy's environment is not the user's. The folders here are laid out as theirs are."""

import os
import subprocess
import sys

import pytest

from gpuwhy.model.errors import GpuwhyError, import_extra

LAYOUTS = {
    "pip": ".venv/pyvenv.cfg",
    "pipx": "venvs/gpuwhy/pipx_metadata.json",
    "uv tool": "tools/gpuwhy/uv-receipt.toml",
    "uvx": "archive-v0/Eg_W6WsH/pyvenv.cfg",
}


def prefix_of(installer, folder):
    (mark := folder / LAYOUTS[installer]).parent.mkdir(parents=True)
    mark.touch()
    return mark.parent


@pytest.mark.parametrize("installer", LAYOUTS)
def test_a_missing_extra_is_added_with_the_same_installer(installer, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(prefix_of(installer, tmp_path)))
    with pytest.raises(GpuwhyError, match=rf": {installer} .*\[hub\]"):
        import_extra("no_such_module", extra="hub", needed_for="This")


@pytest.mark.parametrize(("installer", "found"), [("uvx", "user's"), ("uv tool", "user's"), ("pip", "own")])
def test_run_starts_the_python_that_the_shell_would(installer, found, tmp_path):
    prefix = prefix_of(installer, tmp_path)
    folders = {"own": prefix / "bin", "user's": tmp_path / "bin"}
    for whose, folder in folders.items():
        folder.mkdir()
        (folder / "python").write_text(f'#!/bin/sh\necho "{whose}"\n')
        (folder / "python").chmod(0o755)
    code = f"import sys; from gpuwhy.cli.main import main; sys.prefix = {str(prefix)!r}; main()"
    env = os.environ | {"PATH": os.pathsep.join(map(str, folders.values()))}
    done = subprocess.run([sys.executable, "-c", code, "run", "--", "python"], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"{found}\n"), done.stderr

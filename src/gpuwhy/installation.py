"""pipx and uv keep a tool in an environment of its own, which is not the user's."""

import os
import sys
from pathlib import Path


def how_to_add(extra: str) -> str:
    prefix = Path(sys.prefix)
    if _is_in_uvs_cache(prefix):
        return f'Give uvx the extra: uvx --from "gpuwhy[{extra}] @ WHEEL_OR_GIT_URL" gpuwhy'
    install = "pip install"
    if (prefix / "pipx_metadata.json").exists():
        install = "pipx install --force"
    elif _is_uvs_tool(prefix):
        install = "uv tool install"
    return f'In a clone of gpuwhy, run: {install} ".[{extra}]"'


def prefer_users_programs() -> None:
    """uvx puts the tool's programs first on the PATH, so a job's `python` would be one without the job's packages."""
    prefix, (first, *others) = Path(sys.prefix), os.get_exec_path()
    if (_is_in_uvs_cache(prefix) or _is_uvs_tool(prefix)) and Path(first).resolve() == (prefix / "bin").resolve():
        os.environ["PATH"] = os.pathsep.join([*others, first])


def _is_in_uvs_cache(prefix: Path) -> bool:
    return prefix.resolve().parent.name.startswith("archive-v")


def _is_uvs_tool(prefix: Path) -> bool:
    return (prefix / "uv-receipt.toml").exists()

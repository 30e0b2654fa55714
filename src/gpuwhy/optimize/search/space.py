"""A user's search space: a Python file with `build` and `quality`."""

from contextlib import AbstractContextManager
from pathlib import Path
from types import ModuleType
from typing import Any

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.readers.kernels.user_file import imported


def loaded_space(path: Path) -> AbstractContextManager[ModuleType]:
    if not path.is_file():
        raise GpuwhyError(
            f"{path}: no such file. Give a Python file with build(trial) and quality(module), or `example`."
        )
    return imported(path, "_gpuwhy_space")


def check_space(space: Any, name: str) -> None:
    for function, job in (
        ("build", "(trial) returns a module and its example inputs"),
        ("quality", "(module) returns a number"),
    ):
        if not callable(getattr(space, function, None)):
            raise GpuwhyError(f"{name} has no function `{function}`. Add one: {function}{job}.")

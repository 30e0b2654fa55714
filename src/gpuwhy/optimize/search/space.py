"""A user's search space: a Python file with `build` and `quality`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any

from gpuwhy.model.errors import GpuwhyError

_MODULE_NAME = "_gpuwhy_space"


@contextmanager
def loaded_space(path: Path) -> Iterator[ModuleType]:
    """Within the block the file's neighbours can be imported, as in a script."""
    if not path.is_file():
        raise GpuwhyError(
            f"{path}: no such file. Give a Python file with build(trial) and quality(module), or `example`."
        )
    space = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    space.__file__, folder = str(path), str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        try:
            exec(SourceFileLoader(_MODULE_NAME, str(path)).source_to_code(path.read_bytes(), str(path)), vars(space))
        except (Exception, SystemExit) as error:
            raise GpuwhyError(f"{path}: {failure_in(error, str(path))}. Fix it so that it can be imported.") from error
        yield space
    finally:
        sys.path.remove(folder)
        sys.modules.pop(_MODULE_NAME, None)


def check_space(space: Any, name: str) -> None:
    for function, job in (
        ("build", "(trial) returns a module and its example inputs"),
        ("quality", "(module) returns a number"),
    ):
        if not callable(getattr(space, function, None)):
            raise GpuwhyError(f"{name} has no function `{function}`. Add one: {function}{job}.")


def failure_in(error: BaseException, filename: str | None) -> str:
    """One line, with the last place in the user's file that the error passed."""
    lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == filename]
    cause = str(error) if isinstance(error, GpuwhyError) else f"{type(error).__name__}: {error}"
    return (f"line {lines[-1]}: " if lines else "") + cause.strip().splitlines()[0].rstrip(".: ")

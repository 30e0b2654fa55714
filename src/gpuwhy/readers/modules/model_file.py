"""Calls the function that `model.py:build` names."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.machinery import SourceFileLoader
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any

from gpuwhy.model.errors import GpuwhyError

_MODULE_NAME = "_gpuwhy_model"


@contextmanager
def built(path: Path, function: str) -> Iterator[Any]:
    """What the function returns. Within the block the file's neighbours can be imported, as in a script."""
    if not path.is_file():
        raise GpuwhyError(f"{path}: no such file.")
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):  # the model's prints would spoil --json
            yield _call(path, function)
    finally:
        sys.path.remove(folder)
        sys.modules.pop(_MODULE_NAME, None)


def _call(path: Path, function: str) -> Any:
    module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    try:
        loader = SourceFileLoader(_MODULE_NAME, str(path))
        exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
        if not callable(build := getattr(module, function, None)):
            raise GpuwhyError(f"{path} has no function {function!r}. Name the one that builds the model: FILE.py:NAME")
        return _without_weights(build)
    except GpuwhyError:
        raise
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else str(path)
        raise GpuwhyError(f"{place}: {type(error).__name__}: {error}. Fix it so that {function}() runs.") from error


def _without_weights(build: Any) -> Any:
    """Build on the meta device, where a model of any size takes no memory; normally if it needs real values."""
    import torch

    try:
        with torch.device("meta"):
            return build()
    except (RuntimeError, TypeError):
        return build()

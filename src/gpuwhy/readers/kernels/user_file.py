"""A user's Python file that builds a model: running it, and making sense of what it returns or raises."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any

from gpuwhy.model.errors import GpuwhyError


@contextmanager
def imported(path: Path, name: str) -> Iterator[ModuleType]:
    """Within the block the file's neighbours can be imported, as in a script."""
    if not path.is_file():
        raise GpuwhyError(f"{path}: no such file. Check the path.")
    module = sys.modules[name] = ModuleType(name)
    module.__file__, folder = str(path), str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        try:
            exec(SourceFileLoader(name, str(path)).source_to_code(path.read_bytes(), str(path)), vars(module))
        except (Exception, SystemExit) as error:
            raise GpuwhyError(f"{path}, {failure_in(error, str(path))}. Fix it so that it can be imported.") from error
        yield module
    finally:
        sys.path.remove(folder)
        sys.modules.pop(name, None)


def failure_in(error: BaseException, filename: str | None) -> str:
    """One line, with the last place in the user's file that the error passed."""
    lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == filename]
    cause = str(error) if isinstance(error, GpuwhyError) else f"{type(error).__name__}: {error}"
    return (f"line {lines[-1]}: " if lines else "") + cause.strip().partition("\n")[0].rstrip(".: ")


def as_arguments(inputs: Sequence[Any]) -> tuple[Sequence[Any], Mapping[str, Any] | None]:
    """Example inputs as positional and keyword arguments. They may come in one tuple, and may end with a dict."""
    if len(inputs) == 1 and isinstance(inputs[0], tuple | list):
        inputs = inputs[0]
    return (inputs[:-1], inputs[-1]) if inputs and isinstance(inputs[-1], Mapping) else (inputs, None)

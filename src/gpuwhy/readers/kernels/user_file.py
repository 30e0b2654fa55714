"""A user's Python file that builds a model: running it, and making sense of what it returns or raises."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any

from gpuwhy.model.errors import GpuwhyError, import_extra
from gpuwhy.model.kernels import Kernels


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


def kernels_of_file(path: Path, function: str | None) -> Kernels:
    """The kernels of the model that a function in a Python file builds."""
    if function is None:  # code runs only when it is asked for by name
        raise GpuwhyError(f"{path}: name the function that builds the model, as in {path}:build")
    torch = import_extra("torch", extra="torch", needed_for=f"Reading the model in {path}")
    from gpuwhy.readers.kernels.pytorch.from_module import kernels_of_module

    source = f"{path}:{function}"
    with redirect_stdout(sys.stderr), imported(path, "_gpuwhy_model") as user_module:  # prints would spoil --json
        result = _built(path, user_module, function)
        if isinstance(result, Kernels):
            return replace(result, source=source)
        if not (isinstance(result, tuple | list) and len(result) > 1 and isinstance(result[0], torch.nn.Module)):
            raise GpuwhyError(
                f"{source} returned a {type(result).__name__}. It must return the module and its example inputs, "
                "as in `return model, torch.randn(8, 3, 224, 224)`, or the result of gpuwhy.kernels_of."
            )
        module, *inputs = result
        try:
            return replace(kernels_of_module(module, *as_arguments(inputs)), source=source)
        except GpuwhyError as error:
            raise GpuwhyError(f"{source}: {error}") from error


def _built(path: Path, module: ModuleType, function: str) -> Any:
    if not callable(build := getattr(module, function, None)):
        raise GpuwhyError(f"{path} has no function {function!r}. Name the one that builds the model: FILE.py:NAME")
    try:
        return _without_weights(build)
    except GpuwhyError:
        raise
    except (Exception, SystemExit) as error:
        raise GpuwhyError(f"{path}, {failure_in(error, str(path))}. Fix it so that {function}() runs.") from error


def _without_weights(build: Any) -> Any:
    """Build on the meta device, where a model of any size takes no memory; normally if it needs real values."""
    import torch

    try:
        with torch.device("meta"):
            return build()
    except (RuntimeError, TypeError):
        return build()

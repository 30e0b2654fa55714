"""Kernels from the function that `model.py:build` names."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from gpuwhy.model.errors import GpuwhyError, import_extra
from gpuwhy.model.kernels import Kernels
from gpuwhy.readers.kernels.user_file import as_arguments, failure_in, imported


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

"""Calls the function that `model.py:build` names."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.readers.kernels.user_file import failure_in, imported


@contextmanager
def built(path: Path, function: str) -> Iterator[Any]:
    """What the function returns. Within the block the file's neighbours can be imported, as in a script."""
    if not path.is_file():
        raise GpuwhyError(f"{path}: no such file.")
    # The model's prints would spoil --json.
    with redirect_stdout(sys.stderr), imported(path, "_gpuwhy_model") as module:
        if not callable(build := getattr(module, function, None)):
            raise GpuwhyError(f"{path} has no function {function!r}. Name the one that builds the model: FILE.py:NAME")
        try:
            result = _without_weights(build)
        except GpuwhyError:
            raise
        except (Exception, SystemExit) as error:
            raise GpuwhyError(f"{path}, {failure_in(error, str(path))}. Fix it so that {function}() runs.") from error
        yield result


def _without_weights(build: Any) -> Any:
    """Build on the meta device, where a model of any size takes no memory; normally if it needs real values."""
    import torch

    try:
        with torch.device("meta"):
            return build()
    except (RuntimeError, TypeError):
        return build()

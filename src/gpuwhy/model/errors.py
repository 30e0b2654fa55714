"""The one error that users meet."""

from importlib import import_module
from types import ModuleType

from gpuwhy.installation import how_to_add


class GpuwhyError(Exception):
    """Bad input or usage. The message names the file, the cause and the way forward."""


def import_extra(module: str, *, extra: str, needed_for: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise GpuwhyError(
            f"{needed_for} needs {module}, which could not be imported ({error}). {how_to_add(extra)}"
        ) from error

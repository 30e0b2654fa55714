"""gpuwhy tells you why your GPU is slow and what would change it.

The names in __init__.pyi are the public API. They load on first use, so `import gpuwhy` costs a running job nothing.
"""

from importlib import import_module

import lazy_loader

__version__ = "0.1.0"

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    value = _load(name)
    import_module("gpuwhy.api")  # it teaches results to print themselves
    return value

"""Compiles the planner's loops, with a cache that cannot outlive the code in it."""

import zlib
from pathlib import Path
from typing import Any

from gpuwhy.simulator import loop

_SOURCES = (Path(loop.__file__), *sorted(Path(__file__).parent.rglob("*.py")))
_FINGERPRINT = zlib.crc32(b"".join(source.read_bytes() for source in _SOURCES))


def compiled(function: Any) -> Any:
    """Numba copies in the functions and constants of other files, but checks only the function's own for changes.

    It files its cache under the function's name, so that name gets a fingerprint of them all.
    """
    function.__qualname__ += f"_{_FINGERPRINT:08x}"
    return loop.compiled(function)

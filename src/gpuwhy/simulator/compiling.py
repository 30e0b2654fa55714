"""Compiles loops with Numba, with a cache that cannot outlive the code in it."""

import zlib
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit

_SIMULATOR = Path(__file__).parent


def compiled(function: Any) -> Any:
    """Numba copies in the functions and constants of other files, but checks only the function's own for changes.

    It files its cache under the function's name, so that name gets a fingerprint of all the files that it may use.
    """
    function.__qualname__ += f"_{_fingerprint(Path(function.__code__.co_filename).parent):08x}"
    options: dict[str, Any] = {"error_model": "numpy", "nogil": True}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # nowhere to keep the cache, as in a read-only container
        return njit(**options)(function)


@cache
def _fingerprint(folder: Path) -> int:
    """Of the loop, the governors, and the function's own folder."""
    sources = (_SIMULATOR / "loop.py", *sorted(_SIMULATOR.glob("governors/*.py")), *sorted(folder.glob("*.py")))
    return zlib.crc32(b"".join(source.read_bytes() for source in sources))

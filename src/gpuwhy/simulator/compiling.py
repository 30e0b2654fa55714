"""Compiles loops with Numba, with a cache that cannot outlive the code in it."""

import zlib
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils, event
from numba.extending import intrinsic, overload

from gpuwhy.model.progress import last_progress, report_progress

_SIMULATOR = Path(__file__).parent
_STAGES: dict[Any, str] = {}  # what to show while each function compiles


def compiled(function: Any) -> Any:
    """Numba copies in the functions and constants of other files, but checks only the function's own for changes.

    It files its cache under the function's name, so that name gets a fingerprint of all the files that it may use.
    """
    function.__qualname__ += f"_{_fingerprint(Path(function.__code__.co_filename).parent):08x}"
    options: dict[str, Any] = {"error_model": "numpy", "nogil": True}
    try:
        dispatcher, stage = njit(cache=True, **options)(function), "Compiling, once after installing"
    except RuntimeError:  # nowhere to keep the cache, as in a read-only container
        dispatcher, stage = njit(**options)(function), "Compiling; set NUMBA_CACHE_DIR to keep the result"
    _STAGES[dispatcher] = stage
    return dispatcher


@cache
def _fingerprint(folder: Path) -> int:
    """Of the loop, the governors, and the function's own folder."""
    sources = (_SIMULATOR / "loop.py", *sorted(_SIMULATOR.glob("governors/*.py")), *sorted(folder.glob("*.py")))
    return zlib.crc32(b"".join(source.read_bytes() for source in sources))


def allow_interrupt() -> None:
    """Compiled code sees Ctrl-C only where it calls this, which takes the GIL. Plain Python needs no help."""


@overload(allow_interrupt)
def _allow_interrupt() -> Any:
    return lambda: _run_signal_handlers()  # type: ignore[call-arg]  # Numba gives the first argument


@intrinsic
def _run_signal_handlers(_: Any) -> Any:
    def generate(context: Any, builder: Any, *_: Any) -> Any:
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        returning_int = ir.FunctionType(ir.IntType(32), ())
        status = builder.call(cgutils.get_or_insert_function(builder.module, returning_int, "PyErr_CheckSignals"), ())
        python.gil_release(gil)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, status)):
            context.call_conv.return_exc(builder)  # with the exception that the handler raised
        return context.get_dummy_value()

    return types.none(), generate


class _CompilingProgress(event.Listener):
    """Says why a first run is slow. Numba sends no event where its cache has the function."""

    def __init__(self) -> None:
        self._before: list[Any] = []

    def on_start(self, started: Any) -> None:
        if stage := _STAGES.get(started.data["dispatcher"]):
            self._before.append(last_progress())
            report_progress(stage)

    def on_end(self, ended: Any) -> None:
        if ended.data["dispatcher"] in _STAGES:
            report_progress(*self._before.pop())


event.register("numba:compile", _CompilingProgress())

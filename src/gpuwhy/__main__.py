"""The `gpuwhy` program: settings for a process that does nothing else, and then the command."""

import atexit
import gc
import os
import sys
from contextlib import suppress

_OBJECTS_BETWEEN_SWEEPS = 200_000
_ONLY_READING = ("diagnose", "compare", "convert", "demo")  # they run no job or module of the user's


def start() -> None:
    # Most objects here are modules that live to the end. Sweeping them, on the way and at exit, takes a fifth of a
    # small diagnosis.
    gc.set_threshold(_OBJECTS_BETWEEN_SWEEPS)
    statuses: list[int] = []
    if sys.argv[1:] and sys.argv[1] in _ONLY_READING:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a spinning thread for each core
        atexit.register(_leave_modules_standing, statuses)  # registered first, so run last
    atexit.register(gc.freeze)
    from gpuwhy.cli.main import main

    try:
        main()
    except SystemExit as end:
        statuses += [end.code] if isinstance(end.code, int) else []
        raise


def _leave_modules_standing(statuses: list[int]) -> None:
    """Taking them apart costs a twentieth of a small diagnosis. Output that cannot be written ends the usual way."""
    with suppress(OSError, AttributeError, IndexError):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(statuses[0])


if __name__ == "__main__":
    start()

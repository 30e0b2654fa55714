"""Gets the probe into a job's Python processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuwhy.recorder.probe.gpuwhy_probe import FOLDERS_VARIABLE, TRACE_WANTED

PROBE_PATH = str(Path(__file__).with_name("probe"))
_SILENT = "6"


@contextmanager
def probing(folder: str | None, *, this_process: bool) -> Iterator[None]:
    """Each Python that is started within the block sends its samples to the folder."""
    if folder is None:
        yield
        return
    with _listed_first("PYTHONPATH", PROBE_PATH), _listed_first(FOLDERS_VARIABLE, folder):
        probe = None
        if this_process:
            from gpuwhy.recorder.probe.gpuwhy_probe import lifetime  # which hooks into fork and exit

            probe = lifetime.start([folder])
        try:
            yield
        finally:
            if probe:
                probe.close()


def ask_for_trace(folder: str, path: str) -> None:
    os.environ.setdefault("KINETO_LOG_LEVEL", _SILENT)  # or the profiler prints into the job's output
    with suppress(OSError):
        Path(folder, TRACE_WANTED).write_bytes(os.fsencode(path))


@contextmanager
def _listed_first(variable: str, entry: str) -> Iterator[None]:
    """What the block itself does to the variable stays."""
    before = os.environ.get(variable)
    os.environ[variable] = f"{entry}{os.pathsep}{before}" if before else entry  # an empty entry would mean "."
    try:
        yield
    finally:
        entries = os.environ.get(variable, "").split(os.pathsep)
        if entry in entries:
            entries.remove(entry)
            if entries or before is not None:
                os.environ[variable] = os.pathsep.join(entries)
            else:
                del os.environ[variable]

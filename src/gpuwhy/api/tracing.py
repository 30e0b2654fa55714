"""Diagnose kernel traces. `is_trace` runs before every diagnosis, so the rest is imported when it is needed."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwhy.readers.sniff import trace_files

if TYPE_CHECKING:
    from gpuwhy.analysis.traces.alignment import Alignment
    from gpuwhy.model.telemetry import Telemetry

File = str | PathLike[str]


def is_trace(path: File) -> bool:
    """Whether this is a kernel trace, or a folder with some. A pipe is not, and is left unread."""
    return bool(trace_files(Path(path)))


def align_traces(trace_paths: Iterable[File], telemetry: "Telemetry") -> "Alignment":
    """Each traced GPU with its samples. Its `events()` are the kernels with the clock and power that they ran under."""
    from gpuwhy.analysis.traces.alignment import align
    from gpuwhy.readers.traces.read import read_traces

    return align(read_traces(map(Path, trace_paths)), telemetry)

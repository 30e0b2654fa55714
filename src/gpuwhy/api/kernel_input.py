"""Whatever a user names as kernels, as Kernels."""

import re
from os import PathLike, fspath
from pathlib import Path

from gpuwhy.model.kernels import Kernels
from gpuwhy.readers.traces.detection import trace_files

KernelSource = Kernels | str | PathLike[str]

_MODEL_FILE = re.compile(r"(?P<path>.+\.py)(:(?P<function>\w+))?")


def as_kernels(source: KernelSource) -> Kernels:
    """The kernels of a kernel table, a trace, a folder of traces, or the model that `model.py:build` returns."""
    if isinstance(source, Kernels):
        return source
    if model := _MODEL_FILE.fullmatch(fspath(source)):
        from gpuwhy.api.modules import kernels_of_file

        return kernels_of_file(Path(model["path"]), model["function"])
    if trace_files(Path(source)):
        from gpuwhy.readers.traces.reading import read_traces
        from gpuwhy.readers.traces.sequence import kernels_of_trace

        return kernels_of_trace(read_traces([Path(source)]))
    from gpuwhy.readers.kernel_table import read_kernel_table

    return read_kernel_table(Path(source))


def is_kernel_source(path: str | PathLike[str]) -> bool:
    """Whether `path` holds kernels rather than a log."""
    if _MODEL_FILE.fullmatch(fspath(path)) or trace_files(Path(path)):
        return True
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        header = file.readline(4096).decode("utf-8-sig", errors="replace")
    return bool({"op", "latency_ms", "flops"} & {cell.strip(' "\r\n').lower() for cell in header.split(",")})

"""Whatever a user names as kernels, as Kernels."""

import re
from os import PathLike, fspath
from pathlib import Path

from gpuwhy.model.kernels import KERNEL_COLUMNS, Kernels
from gpuwhy.readers.limits import MOST_TITLE_LINES
from gpuwhy.readers.sniff import as_text, head_of, trace_files

KernelSource = Kernels | str | PathLike[str]

_TELLING_COLUMNS = {"op", "latency_ms", "flops", "bytes", "k"}
_MODEL_FILE = re.compile(r"(?P<path>.+\.py)(:(?P<function>\w+))?")


def as_kernels(source: KernelSource) -> Kernels:
    """The kernels of a kernel table, a trace, a folder of traces, or the model that `model.py:build` returns."""
    if isinstance(source, Kernels):
        return source
    if model := _MODEL_FILE.fullmatch(fspath(source)):
        from gpuwhy.readers.kernels.model_file import kernels_of_file

        return kernels_of_file(Path(model["path"]), model["function"])
    if trace_files(Path(source)):
        from gpuwhy.readers.kernels.from_trace import kernels_of_trace
        from gpuwhy.readers.traces.read import read_traces

        return kernels_of_trace(read_traces([Path(source)]))
    from gpuwhy.readers.kernels.from_csv import read_kernel_table

    return read_kernel_table(Path(source))


def is_kernel_source(path: str | PathLike[str]) -> bool:
    """Whether `path` holds kernels rather than a log."""
    if _MODEL_FILE.fullmatch(fspath(path)) or trace_files(Path(path)):
        return True
    lines = as_text(head_of(Path(path))).lower().splitlines()[:MOST_TITLE_LINES]
    return any(map(_is_table_header, lines))


def _is_table_header(line: str) -> bool:
    """A log may have a `name`, a `power_w` and even a `latency_ms`, but not among mostly kernel columns."""
    names = {"_".join(re.findall(r"[a-z0-9]+", cell)) for cell in re.split(r"[,;\t|]", line)} - {""}
    return bool(names & _TELLING_COLUMNS) and 2 * len(names & KERNEL_COLUMNS.keys()) > len(names)

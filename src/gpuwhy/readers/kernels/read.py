"""Whatever a user names as kernels, as Kernels."""

from os import PathLike, fspath
from pathlib import Path

from gpuwhy.model.kernels import Kernels
from gpuwhy.readers.sniff import MODEL_FILE, trace_files

KernelSource = Kernels | str | PathLike[str]


def as_kernels(source: KernelSource) -> Kernels:
    """The kernels of a kernel table, a trace, a folder of traces, or the model that `model.py:build` returns."""
    if isinstance(source, Kernels):
        return source
    if model := MODEL_FILE.fullmatch(fspath(source)):
        from gpuwhy.readers.kernels.user_file import kernels_of_file

        return kernels_of_file(Path(model["path"]), model["function"])
    if trace_files(Path(source)):
        from gpuwhy.readers.kernels.from_trace import kernels_of_trace
        from gpuwhy.readers.traces.read import read_traces

        return kernels_of_trace(read_traces([Path(source)]))
    from gpuwhy.readers.kernels.from_csv import read_kernel_table

    return read_kernel_table(Path(source))

"""Reads traces of any format, one file or one for each rank."""

from collections.abc import Iterable
from pathlib import Path

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note
from gpuwhy.model.trace import Trace, TracedGpu
from gpuwhy.model.words import listed
from gpuwhy.readers.sniff import TWO_RUNS, trace_files, trace_format
from gpuwhy.readers.source import Source


def read_traces(paths: Iterable[Path]) -> Trace:
    paths = list(paths)
    files = {file.resolve(): file for path in paths for file in _files_in(path)}
    traces = [_read(file) for file in files.values()]
    places = [[(gpu.host, gpu.rank, gpu.id, gpu.uuid, gpu.name) for gpu in trace.gpus] for trace in traces]
    two_runs = [TWO_RUNS] if len(paths) == len(traces) == 2 and places[0] == places[1] else []
    return Trace(
        gpus=tuple(sorted((gpu for trace in traces for gpu in trace.gpus), key=_place)),
        source=listed([str(path) for path in paths]),
        format=", ".join(dict.fromkeys(trace.format for trace in traces)),
        notes=(*(note for trace in traces for note in trace.notes), *_left_out(paths, files.values()), *two_runs),
    )


def _files_in(path: Path) -> list[Path]:
    if files := trace_files(path):
        return files
    if not path.exists():
        raise GpuwhyError(f"{path}: no such file.")
    raise GpuwhyError(
        f"{path}: no trace here. Pass a PyTorch or JAX profiler trace (JSON, compressed or not), a folder of them, "
        "or an Nsight Systems export (SQLite, or the cuda_gpu_trace report as CSV)."
    )


def _left_out(paths: list[Path], read: Iterable[Path]) -> list[Note]:
    entries = {entry for path in paths if path.is_dir() for entry in path.iterdir() if not entry.name.startswith(".")}
    read = {part for file in read for part in (file, *file.parents)}
    if not (names := sorted(entry.name for entry in entries.difference(read))):
        return []
    return [Note("skipped_files", f"Not read as traces: {listed(names)}. A recording is used only if it is named too.")]


def _read(path: Path) -> Trace:
    found = trace_format(source := Source.open(path))
    if found == "kineto":
        from gpuwhy.readers.traces.kineto import read_kineto

        return read_kineto(source)
    if found == "xla":
        from gpuwhy.readers.traces.xla import read_xla

        return read_xla(source)
    if found == "nsys-sqlite":
        from gpuwhy.readers.traces.nsys_sqlite import read_nsys_sqlite

        return read_nsys_sqlite(source)
    if found == "nsys-csv":
        from gpuwhy.readers.traces.nsys_csv import read_nsys_csv

        return read_nsys_csv(source)
    raise GpuwhyError(
        f"{path}: only Nsight Systems can open its own reports. "
        f"Run `nsys export --type sqlite {path}` and pass the .sqlite file."
    )


def _place(gpu: TracedGpu) -> tuple[int, str, int]:
    return gpu.rank or 0, gpu.host or "", int(gpu.id)

"""Writing any input as a plain table."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuwhy.api.kernel_input import as_kernels, is_kernel_source
from gpuwhy.api.read import PathLike, read
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.model.words import counted
from gpuwhy.readers.logs.flat_table import tidy_table, without_formulas
from gpuwhy.readers.logs.read import STANDARD_INPUT

_PRINTED_ROWS = 100_000
_CSV, _PARQUET = (".csv", ".csv.gz"), (".parquet", ".pq")


def convert(source: Telemetry | PathLike | Sequence[PathLike], output: PathLike, **reading: Any) -> str:
    """Write logs as one tidy table, or a trace or `model.py:build` as a kernel table. Returns what was written.

    Args:
        source: Telemetry, or what `read` takes.
        output: A path that ends in .csv, .csv.gz or .parquet, or "-" for CSV on standard output.
        reading: The keywords of `read`.
    """
    target = os.fspath(output)
    if target != STANDARD_INPUT and not target.lower().endswith((*_CSV, *_PARQUET)):
        raise GpuwhyError(f"{target}: the output's name must end in .csv, .csv.gz or .parquet.")
    if not Path(target).parent.is_dir():
        raise GpuwhyError(f"{target}: its folder does not exist. Make it first.")
    if isinstance(source, Telemetry):
        return _write_telemetry(source, target)
    paths = [source] if isinstance(source, str | os.PathLike) else list(source)
    if Path(target).exists() and any(Path(path).exists() and Path(path).samefile(target) for path in paths):
        raise GpuwhyError(f"{target}: it is also an input. Give the output another name.")
    if not any(os.fspath(path) != STANDARD_INPUT and is_kernel_source(path) for path in paths):
        return _write_telemetry(read(paths, **reading), target)
    if len(paths) > 1 or not target.lower().endswith(".csv"):
        raise GpuwhyError("A trace or a model is converted on its own, to a kernel table: give one, and -o FILE.csv.")
    from gpuwhy.readers.kernels.from_csv import write_kernel_table

    kernels = as_kernels(paths[0])
    _replace(Path(target), lambda path: write_kernel_table(kernels, path))
    return f"a kernel table of {counted(kernels.table.height, 'row')}"


def _write_telemetry(telemetry: Telemetry, target: str) -> str:
    report_progress(f"Writing {target}")
    table = tidy_table(telemetry)
    if target == STANDARD_INPUT:
        with suppress(BrokenPipeError):  # as when piped to `head`
            for start in range(0, table.height, _PRINTED_ROWS):
                text = without_formulas(table.slice(start, _PRINTED_ROWS)).write_csv(include_header=start == 0)
                sys.stdout.buffer.write(text.encode())
    elif target.lower().endswith(_PARQUET):
        _replace(Path(target), table.write_parquet)
    else:
        compression: Any = "gzip" if target.lower().endswith(".gz") else "uncompressed"
        _replace(Path(target), lambda path: without_formulas(table).write_csv(path, compression=compression))
    return f"{counted(telemetry.samples.height, 'sample')} of {counted(len(telemetry.gpus), 'GPU')}"


def _replace(target: Path, write: Callable[[Path], object]) -> None:
    """A write that fails leaves any earlier file as it was."""
    draft = target.with_name(f".{os.getpid()}.{target.name}")
    try:
        draft.touch()
        write(draft)
        draft.replace(target)
    except OSError as error:
        raise GpuwhyError(f"{target}: it cannot be written ({error.strerror or error}).") from error
    finally:
        draft.unlink(missing_ok=True)

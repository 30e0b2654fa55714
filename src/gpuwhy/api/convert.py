"""Writing any input as a plain table."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuwhy.api.read import read_options
from gpuwhy.argument_types import checks_types
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.model.words import counted
from gpuwhy.output_file import File, Kind, check_output, write_output
from gpuwhy.readers.kernels.from_csv import is_written_table, write_kernel_table
from gpuwhy.readers.kernels.read import as_kernels
from gpuwhy.readers.logs.flat_file import SUFFIXES, encoded, is_flat_table, read_around
from gpuwhy.readers.sniff import kind_of
from gpuwhy.readers.source import STANDARD_INPUT

_TABLE = Kind("a table", lambda path: is_flat_table(path) or is_written_table(path))


@checks_types
def convert(source: Telemetry | File | Sequence[File], output: File, *, overwrite: bool = False, **reading: Any) -> str:
    """Write logs as one flat table, or a trace or `model.py:build` as a kernel table. Returns what was written.

    Args:
        source: Telemetry, or what `read` takes.
        output: A path that ends in .csv, .csv.gz or .parquet, or "-" for CSV on standard output.
        overwrite: Replace a file that is no earlier table, unless it is an input.
        reading: The keywords of `read`.
    """
    target = os.fspath(output)
    if target != STANDARD_INPUT and not target.lower().endswith(SUFFIXES):
        raise GpuwhyError(f"{target}: the output's name must end in .csv, .csv.gz or .parquet.")
    paths = [] if isinstance(source, Telemetry) else [source] if isinstance(source, str | os.PathLike) else list(source)
    if not (paths or isinstance(source, Telemetry)):
        raise GpuwhyError("No log was given. Name a file or a folder.")
    if target != STANDARD_INPUT:
        check_output(target, _TABLE, [source.source] if isinstance(source, Telemetry) else paths, force=overwrite)
    if any(kind_of(path) in ("model", "trace", "kernel table") for path in paths):
        return _convert_kernels(paths, target, overwrite)
    telemetry = source if isinstance(source, Telemetry) else read_around(Path(target), paths, read_options(**reading))
    report_progress(f"Writing {target}")
    if target == STANDARD_INPUT:
        with suppress(BrokenPipeError):  # as when piped to `head`
            sys.stdout.buffer.writelines(encoded(telemetry, target))
    else:
        write_output(target, _TABLE, encoded(telemetry, target), force=overwrite)
    return f"{counted(telemetry.samples.height, 'sample')} of {counted(len(telemetry.gpus), 'GPU')}"


def _convert_kernels(paths: Sequence[File], target: str, overwrite: bool) -> str:
    if len(paths) > 1 or not target.lower().endswith(".csv"):
        raise GpuwhyError("A trace or a model is converted on its own, to a kernel table: give one, and -o FILE.csv.")
    kernels = as_kernels(paths[0])
    table = kernels.table.with_columns(kernels.table["repeat"].fill_null(1))  # which marks it as written here
    write_kernel_table(replace(kernels, table=table), target, _TABLE, force=overwrite)
    return f"a kernel table of {counted(table.height, 'row')}"

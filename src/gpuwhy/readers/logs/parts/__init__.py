"""Reads long logs a stretch of time after another, so that memory does not depend on their length."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.readers.logs.read import files_in
from gpuwhy.readers.source import Source

LONG_BYTES = 48 << 20  # somewhat over an hour of 8 GPUs at 10 Hz
LEAST_FILE_BYTES = 1 << 18  # on average: starting each file costs about as much as reading this


class NeedsWhole(Exception):  # noqa: N818
    """The parts cannot be trusted to read as the whole would, as where time goes back or the columns change."""


def files_if_long(paths: Sequence[str | os.PathLike[str]]) -> list[Source]:
    """None for logs that are short, or that can be read only once."""
    with suppress(GpuwhyError, OSError):  # reading them whole will say what is wrong
        given = dict.fromkeys(map(Path, paths))
        files = [file for path in given for file in (files_in(path) if path.is_dir() else [path])]
        if files and "-" not in paths and all(file.is_file() for file in files):
            sizes = [file.stat().st_size for file in files]
            if sum(sizes) >= LEAST_FILE_BYTES * len(files):
                logs = [Source.open(file) for file in files]
                largest = logs[sizes.index(max(sizes))]
                return logs if largest.is_longer_than(LONG_BYTES * max(sizes) // sum(sizes)) else []
    return []

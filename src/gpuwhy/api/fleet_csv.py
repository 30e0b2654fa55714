"""Saves a fleet's groups as CSV."""

import os
import sys
from pathlib import Path

from gpuwhy.api.report import save
from gpuwhy.fleet.result import FleetDiagnosis
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.render.fleet_csv import FIRST_COLUMNS, as_csv


def check_csv_path(path: Path) -> None:
    """Refuse, before any work, a path that cannot be written or that holds something else, such as a log."""
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise GpuwhyError(f"{path} cannot be written. Give a file's name in a folder that you can write to.")
    if path.is_file():
        with path.open("rb") as existing:
            start = existing.read(len(FIRST_COLUMNS))
        if start and start != FIRST_COLUMNS.encode():
            raise GpuwhyError(
                f"{path} exists and is not a table from `gpuwhy fleet`, so it is left alone. Give another name."
            )


def write_csv(fleet: FleetDiagnosis, path: Path | None) -> None:
    """To standard output without a path."""
    if path:
        save(as_csv(fleet), path)
    else:
        sys.stdout.buffer.write(as_csv(fleet).encode())
        sys.stdout.flush()

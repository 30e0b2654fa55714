"""Reading logs."""

import os
from collections.abc import Iterable, Mapping, Sequence

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.read import read_paths
from gpuwhy.readers.logs.values.column_names import map_target

PathLike = str | os.PathLike[str]


def read(
    *paths: PathLike | Iterable[PathLike],
    columns: str | Sequence[str] | None = None,
    interval_s: float | None = None,
    column_map: Mapping[str, str] | None = None,
    date_order: str | None = None,
    gpu_count: int | None = None,
) -> Telemetry:
    """Read GPU logs of any known format into one clean Telemetry.

    Args:
        paths: Files, folders, or "-" for standard input. Several are joined by UUID, else by host and index.
        columns: The columns of a CSV without a header, as given to `nvidia-smi --query-gpu`.
        interval_s: The time between polls, for a log without timestamps.
        column_map: Fields for columns that no alias knows, as in `{"load": "gpu_util_pct", "p": "power_w[mW]"}`.
        date_order: "day-first" or "month-first", for dates that could be either.
        gpu_count: How many GPUs take turns in a log without an index column.
    """
    given = [one for path in paths for one in ([path] if isinstance(path, str | os.PathLike) else _listed(path))]
    if not given:
        raise GpuwhyError("No log was given. Name a file or a folder.")
    options = read_options(
        columns=columns, interval_s=interval_s, column_map=column_map, date_order=date_order, gpu_count=gpu_count
    )
    return read_paths(given, options)


def read_options(
    *,
    columns: str | Sequence[str] | None = None,
    interval_s: float | None = None,
    column_map: Mapping[str, str] | None = None,
    date_order: str | None = None,
    gpu_count: int | None = None,
) -> ReadOptions:
    """The keywords of `read`, checked."""
    names = columns.removeprefix("--query-gpu=").split(",") if isinstance(columns, str) else columns or ()
    for source, target in (column_map or {}).items():
        map_target(target, source)
    names = tuple(name.strip() for name in names) if any(names) else ()
    return ReadOptions(names, interval_s, dict(column_map or {}), date_order, gpu_count)


def _listed(paths: Iterable[PathLike]) -> list[PathLike]:
    if not isinstance(paths, list | tuple | set) and not hasattr(paths, "__next__"):
        raise GpuwhyError(f"A log is given by its path, not as a {type(paths).__name__}. Save it as CSV or Parquet.")
    return list(paths)

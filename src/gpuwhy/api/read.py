"""Reading logs, from files or from a server."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from gpuwhy.argument_types import checked_type, checks_types
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.output_file import File
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.read import read_paths
from gpuwhy.readers.logs.values.column_names import map_target

if TYPE_CHECKING:
    from gpuwhy.readers.prometheus.matchers import Labels
    from gpuwhy.readers.prometheus.window import Moment


@checks_types
def read(
    *paths: File | Iterable[File],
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
    given = [one for path in paths for one in ([path] if isinstance(path, str | os.PathLike) else path)]
    if not given:
        raise GpuwhyError("No log was given. Name a file or a folder.")
    options = read_options(
        columns=columns, interval_s=interval_s, column_map=column_map, date_order=date_order, gpu_count=gpu_count
    )
    return read_paths(given, options)


@checks_types
def read_prometheus(
    url: str, *, since: "Moment | None" = None, until: "Moment | None" = None, labels: "Labels | None" = None
) -> Telemetry:
    """Fetch the raw GPU samples of a job or a few hosts, for `diagnose`. The answer is whole, or there is an error.

    Credentials come from GPUWHY_PROMETHEUS_TOKEN, or from GPUWHY_PROMETHEUS_USER and GPUWHY_PROMETHEUS_PASSWORD.

    Args:
        url: The address under which /api/v1/query is served.
        since: A length before `until` ("7d", a timedelta), a date or Unix seconds. One day by default.
        until: The same, counted from now, which is the default.
        labels: Exact values, as in `{"pod": "train-0"}`, or filters, as in `["pod=~train-.*", "namespace!=dev"]`.
    """
    from gpuwhy.readers.prometheus.history import DEFAULT_WINDOW_S
    from gpuwhy.readers.prometheus.matchers import Labels, matchers_of
    from gpuwhy.readers.prometheus.read import read_server
    from gpuwhy.readers.prometheus.window import Moment, window_of

    since, until = checked_type("since", since, Moment | None), checked_type("until", until, Moment | None)
    labels = checked_type("labels", labels, Labels | None)
    return read_server(url, window_of(since, until, default_s=DEFAULT_WINDOW_S), matchers_of(labels))


@checks_types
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

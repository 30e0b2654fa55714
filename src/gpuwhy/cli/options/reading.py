"""The options that settle how a log is read, for every command that reads one."""

from typing import Annotated, Any

import typer

from gpuwhy.model.errors import GpuwhyError

_PANEL = "Reading the log"

Columns = Annotated[
    str | None,
    typer.Option(
        "--columns",
        metavar="A,B,C",
        help="The columns of a CSV with no header, as given to `nvidia-smi --query-gpu`.",
        rich_help_panel=_PANEL,
    ),
]
Interval = Annotated[
    float | None,
    typer.Option(
        "--interval",
        metavar="SECONDS",
        help="The time between polls, for a log with no timestamps. Otherwise 1 s is assumed.",
        rich_help_panel=_PANEL,
    ),
]
Map = Annotated[
    list[str] | None,
    typer.Option(
        "--map",
        metavar="COLUMN=FIELD",
        help="Read a column as this field, as in `load=gpu_util_pct` or `p=power_w[mW]`. May be repeated.",
        rich_help_panel=_PANEL,
    ),
]
DateOrder = Annotated[
    str | None,
    typer.Option(
        "--date-order",
        metavar="ORDER",
        help="`day-first` or `month-first`, for dates that could be either.",
        rich_help_panel=_PANEL,
    ),
]
GpuCount = Annotated[
    int | None,
    typer.Option(
        "--gpu-count",
        metavar="N",
        help="How many GPUs take turns in a log with no index column.",
        rich_help_panel=_PANEL,
    ),
]


def reading_keywords(
    columns: str | None = None,
    interval: float | None = None,
    column_map: list[str] | None = None,
    date_order: str | None = None,
    gpu_count: int | None = None,
) -> dict[str, Any]:
    """The options that were given, as keywords of `read`."""
    pairs = [item.rpartition("=") for item in column_map or []]
    if wrong := next(("".join(pair) for pair in pairs if not all(pair)), None):
        raise GpuwhyError(f"--map takes COLUMN=FIELD, as in --map load=gpu_util_pct, not {wrong!r}.")
    keywords = {
        "columns": columns,
        "interval_s": interval,
        "column_map": {column: field for column, _, field in pairs} or None,
        "date_order": date_order,
        "gpu_count": gpu_count,
    }
    return {name: value for name, value in keywords.items() if value is not None}

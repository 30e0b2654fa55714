from typing import Annotated

import typer

from gpuwhy.cli import options
from gpuwhy.cli.output import terminal_progress
from gpuwhy.model.words import printable


def command(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Logs, folders or `-`; or one kernel trace or `model.py:build`."),
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Ends in .csv, .csv.gz or .parquet. Without it, CSV is printed."
        ),
    ] = None,
    force: options.Force = False,
    columns: options.Columns = None,
    interval: options.Interval = None,
    column_map: options.Map = None,
    date_order: options.DateOrder = None,
    gpu_count: options.GpuCount = None,
) -> None:
    """Write any log as one flat CSV or Parquet table, cleaned and in fixed units.

    The table reads back to the same diagnosis. A kernel trace or a PyTorch model becomes a kernel table.

    Example: `gpuwhy convert dmon.txt -o gpu.parquet`
    """
    from gpuwhy.api.convert import convert

    reading = options.reading_keywords(columns, interval, column_map, date_order, gpu_count)
    with terminal_progress():
        written = convert(inputs, output or "-", overwrite=force, **reading)
    if output not in (None, "-"):
        typer.echo(printable(f"Wrote {written} to {output}."), err=True)

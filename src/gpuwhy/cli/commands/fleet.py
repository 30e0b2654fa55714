from pathlib import Path
from typing import Annotated

import typer

from gpuwhy.cli import options
from gpuwhy.cli.output import tell, terminal_progress
from gpuwhy.cli.report import Report
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.words import counted
from gpuwhy.output_file import FLEET_TABLE, check_output, write_output

_SCALE = "Running it"
_STANDARD_OUTPUT = Path("-")


def command(
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="INPUT", help="Folders and files of logs or Parquet.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABEL",
            help="Group by `namespace`, `pod`, `job`, `host`, `model`, `gpu` or any label. May be repeated. "
            "By default the owner, else the host.",
        ),
    ] = None,
    top: Annotated[int, typer.Option(metavar="N", help="How many jobs and GPUs to list.")] = 10,
    job_label: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The label that names a job, if not `pod` or `hpc_job`.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="A model from `gpuwhy devices`, for GPUs that name none.")
    ] = None,
    as_json: options.Json = False,
    fail_if_incomplete: Annotated[
        bool, typer.Option("--fail-if-incomplete", help="Exit 1 if a file or host could not be read.")
    ] = False,
    prometheus: options.Prometheus = None,
    since: options.Since = None,
    until: options.Until = None,
    labels: options.Label = None,
    html: options.Html = None,
    force: options.Force = False,
    csv: Annotated[
        Path | None, options.option("--csv", "FILE", "Also write a row for each group; `-` prints it.", options.REPORTS)
    ] = None,
    price_per_gpu_hour: options.PricePerGpuHour = None,
    price_per_kwh: options.PricePerKwh = None,
    workers: Annotated[
        int | None, options.option("--workers", "N", "Local processes; by default, one a core.", _SCALE)
    ] = None,
    scheduler: Annotated[
        str | None, options.option("--scheduler", "ADDRESS", "Run on this Dask cluster instead.", _SCALE)
    ] = None,
    scratch: Annotated[
        Path | None,
        options.option("--scratch", "FOLDER", "For temporary files. On Dask, one that all workers see.", _SCALE),
    ] = None,
    columns: options.Columns = None,
    interval: options.Interval = None,
    column_map: options.Map = None,
    date_order: options.DateOrder = None,
    gpu_count: options.GpuCount = None,
) -> None:
    """Say who wastes a cluster's GPU-hours, and why.

    Example: `gpuwhy fleet --prometheus https://prometheus.example --since 7d --by namespace`, or `gpuwhy fleet logs/`
    """
    from gpuwhy.api.fleet import diagnose_fleet
    from gpuwhy.render.fleet_csv import as_csv

    report = Report(inputs=inputs or (), as_json=as_json, html=html, force=force)
    if csv == _STANDARD_OUTPUT and (as_json or html):
        raise GpuwhyError("`--csv -` is for a pipe, and goes with neither --json nor --html. Give --csv a file's name.")
    if csv and csv != _STANDARD_OUTPUT:
        check_output(csv, FLEET_TABLE, (*(inputs or ()), html), force=force)
    with terminal_progress():
        fleet = diagnose_fleet(
            *inputs or (),
            prometheus=prometheus,
            since=since,
            until=until,
            labels=labels,
            by=by,
            job_label=job_label,
            top=top,
            price_per_gpu_hour=price_per_gpu_hour,
            price_per_kwh=price_per_kwh,
            device=device,
            workers=workers,
            scheduler=scheduler,
            scratch=scratch,
            **options.reading_keywords(columns, interval, column_map, date_order, gpu_count),
        )
    if csv == _STANDARD_OUTPUT:
        typer.echo(as_csv(fleet).encode(), nl=False)
    else:
        if csv:
            write_output(csv, FLEET_TABLE, [as_csv(fleet).encode()], force=force)
        report.deliver(fleet)
    if not fleet.complete and (as_json or csv == _STANDARD_OUTPUT or fail_if_incomplete):
        first, missing = fleet.failures[0], counted(len(fleet.failures), "input")
        tell(f"The answer is incomplete: {missing} could not be read. {first.source}: {first.message}")
    raise typer.Exit(int(fail_if_incomplete and not fleet.complete))

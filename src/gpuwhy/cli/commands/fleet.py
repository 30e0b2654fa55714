from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuwhy.cli import options
from gpuwhy.cli.output import tell, terminal_progress
from gpuwhy.cli.report import Report
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.words import counted, listed
from gpuwhy.output_file import FLEET_TABLE, METRICS, File, check_output, write_output

if TYPE_CHECKING:
    from gpuwhy.render.fleet.notes import NoteWriter

_SCALE = "Running it"
_STANDARD_OUTPUT = Path("-")


def command(
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT", help="Folders and files of logs or Parquet, and sacct's output."),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABEL",
            help="Group by `user`, `account`, `partition`, `namespace`, `job`, `host`, `model` or any label. "
            "May be repeated. By default the owner, else the host.",
        ),
    ] = None,
    top: Annotated[int, typer.Option(metavar="N", help="How many jobs and GPUs to list.")] = 10,
    job_label: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The label that names a job, if not `pod` or `hpc_job`.")
    ] = None,
    serving: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A partition or namespace that serves requests, so that its GPUs may wait."),
    ] = None,
    trend: Annotated[bool, typer.Option("--trend", help="Compare with an equal time before --since.")] = False,
    stalled_for: Annotated[
        str | None,
        typer.Option(metavar="LENGTH", help="List the jobs that are idle or hung now, as for `1h`. Exit 1 if any is."),
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="A model from `gpuwhy devices`, for GPUs that name none.")
    ] = None,
    as_json: options.Json = False,
    fail_if_incomplete: Annotated[
        bool, typer.Option("--fail-if-incomplete", help="Exit 1 if a file or host could not be read.")
    ] = False,
    sacct: options.Sacct = False,
    prometheus: options.Prometheus = None,
    since: options.Since = None,
    until: options.Until = None,
    labels: options.Label = None,
    html: options.Html = None,
    force: options.Force = False,
    csv: Annotated[
        Path | None, options.option("--csv", "FILE", "Also write a row for each group; `-` prints it.", options.REPORTS)
    ] = None,
    textfile: Annotated[
        Path | None, options.option("--textfile", "FILE", "Also write metrics for node_exporter.", options.REPORTS)
    ] = None,
    notes: Annotated[
        Path | None,
        options.option("--notes", "FOLDER", "Also write a note for each owner who wastes much.", options.REPORTS),
    ] = None,
    notes_config: Annotated[
        Path | None,
        options.option(
            "--notes-config",
            "FILE",
            "The notes' thresholds, exclusions, template and sender, in TOML.",
            options.REPORTS,
        ),
    ] = None,
    price_per_gpu_hour: options.PricePerGpuHour = None,
    price_per_kwh: options.PricePerKwh = None,
    currency: Annotated[
        str | None, options.option("--currency", "NAME", "What the prices are in, such as EUR or $.", options.REPORTS)
    ] = None,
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

    Example: `gpuwhy fleet --prometheus https://prometheus.example --since 7d`, or `gpuwhy fleet logs/ --sacct`
    """
    from gpuwhy.api.fleet import diagnose_fleet
    from gpuwhy.render.fleet.metrics import as_metrics
    from gpuwhy.render.fleet.table import as_csv

    report = Report(inputs=inputs or (), as_json=as_json, html=html, force=force)
    if csv == _STANDARD_OUTPUT and (as_json or html):
        raise GpuwhyError("`--csv -` is for a pipe, and goes with neither --json nor --html. Give --csv a file's name.")
    if csv and csv != _STANDARD_OUTPUT:
        check_output(csv, FLEET_TABLE, (*(inputs or ()), html), force=force)
    if textfile:
        check_output(textfile, METRICS, (*(inputs or ()), html, csv, notes_config), force=force)
    writer = _note_writer(notes, notes_config, (*(inputs or ()), html, csv, textfile))
    with terminal_progress():
        fleet = diagnose_fleet(
            *inputs or (),
            prometheus=prometheus,
            since=since,
            until=until,
            labels=labels,
            by=by,
            job_label=job_label,
            sacct=sacct,
            serving=serving,
            trend=trend,
            stalled_for=stalled_for,
            currency=currency,
            top=top,
            price_per_gpu_hour=price_per_gpu_hour,
            price_per_kwh=price_per_kwh,
            device=device,
            workers=workers,
            scheduler=scheduler,
            scratch=scratch,
            **options.reading_keywords(columns, interval, column_map, date_order, gpu_count),
        )
    if textfile:
        write_output(textfile, METRICS, [as_metrics(fleet).encode(errors="replace")], force=force)
    if writer:
        count, unreachable = writer.write(fleet)
        missing = f" No address is known for {listed(unreachable)}: add it to [addresses]." if unreachable else ""
        tell(f"Wrote {counted(count, 'note')} in {notes}.{missing}")
    if csv == _STANDARD_OUTPUT:
        typer.echo(as_csv(fleet).encode(), nl=False)
    else:
        if csv:
            write_output(csv, FLEET_TABLE, [as_csv(fleet).encode()], force=force)
        report.deliver(fleet)
    if not fleet.complete and (as_json or csv == _STANDARD_OUTPUT or fail_if_incomplete):
        first, missing = fleet.failures[0], counted(len(fleet.failures), "input")
        tell(f"The answer is incomplete: {missing} could not be read. {first.source}: {first.message}")
    if fleet.stalled_jobs or (fail_if_incomplete and not fleet.complete):
        raise typer.Exit(1)
    if stalled_for and not fleet.complete:
        raise GpuwhyError("Whether any job is stalled cannot be told, since some inputs could not be read.")


def _note_writer(folder: Path | None, config: Path | None, inputs: Sequence[File | None]) -> "NoteWriter | None":
    if folder is None:
        if config:
            raise GpuwhyError("--notes-config goes with --notes FOLDER.")
        return None
    from gpuwhy.render.fleet.notes import NoteWriter

    return NoteWriter(folder, config, inputs)

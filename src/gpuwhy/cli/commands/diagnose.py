from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer

from gpuwhy.cli import options
from gpuwhy.cli.output import terminal_progress
from gpuwhy.cli.report import Report
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Result

_SCORES = "Scores"


def command(
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[INPUT]...", help="Logs, recordings, traces or folders; `-` is standard input."),
    ] = None,
    device: options.Device = None,
    power_limit: options.PowerLimit = None,
    tflops: Annotated[
        float | None, typer.Option(metavar="X", help="The rate that you measured on one GPU, to set against its peak.")
    ] = None,
    precision: Annotated[str, typer.Option(metavar="TYPE", help="Of --tflops: fp32, tf32, fp16 or bf16.")] = "fp32",
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="TIME", help="Leave out what comes before: 90s, 5m, 1:30, or a date and time."),
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="Leave out what comes after. -30s counts from the end.")
    ] = None,
    phase: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only the time under this mark, or this range of a trace.")
    ] = None,
    as_json: options.Json = False,
    html: options.Html = None,
    force: options.Force = False,
    markdown: options.Markdown = False,
    price_per_gpu_hour: options.PricePerGpuHour = None,
    price_per_kwh: options.PricePerKwh = None,
    fail_under: options.FailUnder = None,
    fail_on: options.FailOn = None,
    lambda_: Annotated[
        float,
        typer.Option(
            "--lambda",
            help="Effective utilization is the mean less this many standard deviations.",
            rich_help_panel=_SCORES,
        ),
    ] = 1.0,
    alpha: Annotated[
        float, typer.Option(help="The weight of the mean in the score, from 0 to 1.", rich_help_panel=_SCORES)
    ] = 0.5,
    theta: Annotated[
        float, typer.Option(help="Utilization above this percentage counts as high.", rich_help_panel=_SCORES)
    ] = 80.0,
    columns: options.Columns = None,
    interval: options.Interval = None,
    column_map: options.Map = None,
    date_order: options.DateOrder = None,
    gpu_count: options.GpuCount = None,
    job: options.Job = None,
    sacct: options.Sacct = False,
    prometheus: options.Prometheus = None,
    since: options.Since = None,
    until: options.Until = None,
    labels: options.Label = None,
) -> None:
    """Say how well each GPU was used, what held it back, what that cost and what to try.

    The format is found from the content.

    Example: `gpuwhy diagnose gpu.csv --device T4`
    """
    if not inputs and not prometheus:
        taken = f" {html} was taken as the name of the report." if html else ""
        raise GpuwhyError(f"Give a log, a recording, a trace or a folder, or a server with --prometheus URL.{taken}")
    report = Report(
        inputs=(*(inputs or ()), device),
        as_json=as_json,
        html=html,
        force=force,
        markdown=markdown,
        fail_under=fail_under,
        fail_on=fail_on,
    )
    reading = options.reading_keywords(columns, interval, column_map, date_order, gpu_count)
    with terminal_progress():
        diagnose = _diagnosing(inputs or [], job, prometheus, sacct, since=since, until=until, labels=labels)
        diagnosis = diagnose(
            device=device,
            power_limit_w=power_limit,
            tflops=tflops,
            precision=precision,
            lambda_=lambda_,
            alpha=alpha,
            theta=theta,
            price_per_gpu_hour=price_per_gpu_hour,
            price_per_kwh=price_per_kwh,
            start=start,
            end=end,
            phase=phase,
            **reading,
        )
    report.deliver(diagnosis)


def _diagnosing(
    inputs: list[str], job: str | None, url: str | None, sacct: bool, **picking: Any
) -> Callable[..., Result]:
    """The function to call, with its inputs."""
    if job is not None or (picking["labels"] and (inputs or sacct)):
        from gpuwhy.api.fleet import diagnose_job

        return partial(diagnose_job, *inputs, job=job, prometheus=url, sacct=sacct, **picking)
    if sacct or (inputs and url):
        raise GpuwhyError("Give files or --prometheus URL, but not both. Slurm's records go with --job ID.")
    if inputs and any(picking.values()):
        raise GpuwhyError("For files, --since and --until go with --job or --label. Use --from and --to.")
    from gpuwhy.api.diagnose import diagnose
    from gpuwhy.api.read import read_prometheus

    return partial(diagnose, read_prometheus(url, **picking) if url else inputs)

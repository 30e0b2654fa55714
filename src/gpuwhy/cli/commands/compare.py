from typing import Annotated

import typer

from gpuwhy.cli import options
from gpuwhy.cli.output import terminal_progress
from gpuwhy.cli.report import Report
from gpuwhy.model.errors import GpuwhyError


def command(
    before: Annotated[
        str, typer.Argument(metavar="BEFORE", help="The earlier run: a log, recording, trace or folder.")
    ],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The later run, in any format.")],
    throughput: Annotated[
        str | None,
        typer.Option(metavar="BEFORE,AFTER", help="Each run's measured speed, such as samples or tokens a second."),
    ] = None,
    device: options.Device = None,
    as_json: options.Json = False,
    html: options.Html = None,
    force: options.Force = False,
    markdown: options.Markdown = False,
    price_per_gpu_hour: options.PricePerGpuHour = None,
    price_per_kwh: options.PricePerKwh = None,
    fail_if_slower: options.FailIfSlower = None,
    fail_under: options.FailUnder = None,
    fail_on: options.FailOn = None,
    columns: options.Columns = None,
    interval: options.Interval = None,
    column_map: options.Map = None,
    date_order: options.DateOrder = None,
    gpu_count: options.GpuCount = None,
) -> None:
    """Say how much faster or slower a run became, and whether it was the code, the clock or idle time.

    Give two traces, two recordings with a mark in each step, or two whole runs of one job. --fail-under and --fail-on
    judge AFTER.

    Example: `gpuwhy compare main.gpuwhy branch.gpuwhy --fail-if-slower 5 --markdown`
    """
    from gpuwhy.api.compare import THROUGHPUT_TAKES, compare

    report = Report(
        inputs=(before, after, device),
        as_json=as_json,
        html=html,
        force=force,
        markdown=markdown,
        fail_under=fail_under,
        fail_on=fail_on,
        fail_if_slower=fail_if_slower,
    )
    reading = options.reading_keywords(columns, interval, column_map, date_order, gpu_count)
    try:
        old, new = map(float, throughput.split(",")) if throughput is not None else (0.0, 0.0)
    except ValueError:
        raise GpuwhyError(THROUGHPUT_TAKES) from None
    with terminal_progress():
        comparison = compare(
            before,
            after,
            throughput=None if throughput is None else (old, new),
            device=device,
            price_per_gpu_hour=price_per_gpu_hour,
            price_per_kwh=price_per_kwh,
            **reading,
        )
    report.deliver(comparison)

"""The options that pick samples from a Prometheus server, for every command that reads one."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuwhy.model.errors import GpuwhyError

if TYPE_CHECKING:
    from gpuwhy.model.telemetry import Telemetry


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Prometheus")


Prometheus = Annotated[
    str | None,
    _option(
        "--prometheus",
        "URL",
        "Read this server instead of files. Credentials come from `GPUWHY_PROMETHEUS_TOKEN`, or "
        "`GPUWHY_PROMETHEUS_USER` and `GPUWHY_PROMETHEUS_PASSWORD`.",
    ),
]
Since = Annotated[
    str | None,
    _option("--since", "WHEN", "A length before --until (`7d`, `90m`) or a date, in UTC. For a server, 1d by default."),
]
Until = Annotated[str | None, _option("--until", "WHEN", "A date, or a length before now. Now by default.")]
Label = Annotated[
    list[str] | None,
    _option("--label", "NAME=VALUE", "Only samples with this label; also `!=`, `=~` and `!~`. May be repeated."),
]


def files_or_server(
    inputs: list[str] | None, url: str | None, since: str | None, until: str | None, labels: list[str] | None
) -> "list[str] | list[Telemetry]":
    """What `diagnose` is to work on."""
    if bool(inputs) == bool(url):
        raise GpuwhyError(
            "Give a log, a recording, a trace or a folder, or a server with --prometheus URL, but not both."
        )
    if url:
        from gpuwhy.api.prometheus import read_prometheus

        return [read_prometheus(url, since=since, until=until, labels=labels)]
    if since or until or labels:
        raise GpuwhyError(
            "--since, --until and --label go with --prometheus here. `gpuwhy fleet` applies them to files."
        )
    return inputs or []

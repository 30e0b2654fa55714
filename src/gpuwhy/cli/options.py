"""Options that several commands take, so that they read the same in each."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gpuwhy.model.errors import GpuwhyError

REPORTS = "Reports"
_GATES = "Gates: exit 1 on failure, or 2 if the data cannot tell"
_READING = "Reading the log"
_SERVER = "Clusters"


def option(name: str, metavar: str | None, text: str, panel: str | None = None) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel)


Json = Annotated[bool, option("--json", None, "Print one JSON object instead of text.")]
Device = Annotated[str | None, option("--device", "NAME", "The GPU: a name from `gpuwhy devices`, or a profile file.")]
PowerLimit = Annotated[float | None, option("--power-limit", "W", "The power limit, in watts.")]

# Of the simulator
Timed = Annotated[
    str | None,
    option(
        "--timed",
        "HOW",
        "How `latency_ms` was taken: `loop` (the default), `burst`, or `sequence` (the default for a trace).",
    ),
]
MeasuredOn = Annotated[
    str | None, option("--measured-on", "NAME", "The GPU that the timings are from, if the input names none.")
]
LaunchUs = Annotated[float | None, option("--launch-us", "US", "The host's time for each launch; 0 for CUDA graphs.")]

# Of the recorder
PollInterval = Annotated[float, option("--interval", "SECONDS", "Time between polls, down to 0.01.")]
Duration = Annotated[float | None, option("--duration", "SECONDS", "Stop after this long, not only at Ctrl-C.")]
Force = Annotated[
    bool, typer.Option("--force", "-f", help="Replace an output file that exists, unless it is an input.")
]
NoProfiling = Annotated[
    bool, option("--no-profiling", None, "Leave the GPU's performance counters to a profiler such as Nsight.")
]

Html = Annotated[Path | None, option("--html", "FILE", "Also write a report, as one offline page.", REPORTS)]
Markdown = Annotated[bool, option("--markdown", None, "Print a summary for a pull request instead of text.", REPORTS)]
PricePerGpuHour = Annotated[
    float | None, option("--price-per-gpu-hour", "PRICE", "Put GPU time in money, in any currency.", REPORTS)
]
PricePerKwh = Annotated[float | None, option("--price-per-kwh", "PRICE", "Put energy in money.", REPORTS)]
FailUnder = Annotated[float | None, option("--fail-under", "SCORE", "Fail if any GPU scores less (0 to 1).", _GATES)]
FailOn = Annotated[
    list[str] | None,
    option("--fail-on", "CODE", "Fail on this bottleneck, limiter or finding, as in `starved,thermal`.", _GATES),
]
FailIfSlower = Annotated[
    str | None, option("--fail-if-slower", "PERCENT", "Fail if a step, or the job, takes this much longer.", _GATES)
]

Columns = Annotated[
    str | None,
    option(
        "--columns", "A,B,C", "The columns of a CSV with no header, as given to `nvidia-smi --query-gpu`.", _READING
    ),
]
Interval = Annotated[
    float | None,
    option("--interval", "SECONDS", "The time between polls, for a log with no timestamps; else 1 s.", _READING),
]
Map = Annotated[
    list[str] | None,
    option(
        "--map",
        "COLUMN=FIELD",
        "Read a column as this field, as in `load=gpu_util_pct` or `p=power_w[mW]`. May be repeated.",
        _READING,
    ),
]
DateOrder = Annotated[
    str | None,
    option("--date-order", "ORDER", "`day-first` or `month-first`, for dates that could be either.", _READING),
]
GpuCount = Annotated[
    int | None, option("--gpu-count", "N", "How many GPUs take turns in a log with no index column.", _READING)
]

Prometheus = Annotated[
    str | None,
    option(
        "--prometheus",
        "URL",
        "Read this server instead of files. Credentials come from `GPUWHY_PROMETHEUS_TOKEN`, or "
        "`GPUWHY_PROMETHEUS_USER` and `GPUWHY_PROMETHEUS_PASSWORD`.",
        _SERVER,
    ),
]
Job = Annotated[str | None, option("--job", "ID", "Only this Slurm job or pod, from a cluster's samples.", _SERVER)]
Sacct = Annotated[bool, option("--sacct", None, "Ask Slurm for its jobs. Its saved output is an INPUT.", _SERVER)]
Since = Annotated[
    str | None,
    option(
        "--since", "WHEN", "A length before --until (`7d`, `90m`) or a UTC date. For a server, 1d by default.", _SERVER
    ),
]
Until = Annotated[str | None, option("--until", "WHEN", "A date, or a length before now. Now by default.", _SERVER)]
Label = Annotated[
    list[str] | None,
    option(
        "--label", "NAME=VALUE", "Only samples with this label; also `!=`, `=~` and `!~`. May be repeated.", _SERVER
    ),
]


def reading_keywords(
    columns: str | None,
    interval: float | None,
    column_map: list[str] | None,
    date_order: str | None,
    gpu_count: int | None,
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


def named_numbers(flag: str, values: list[str] | None, example: str) -> dict[str, float]:
    """The values of an option of the form NAME=NUMBER, which may be given several times."""
    numbers: dict[str, float] = {}
    for value in values or ():
        name, _, number = value.rpartition("=")
        if name in numbers:
            raise GpuwhyError(f"{flag} names {name} twice. Give it once.")
        try:
            numbers[name] = float(number if name else "")
        except ValueError:
            raise GpuwhyError(f"{flag} {value}: give a name and a plain number, as in {flag} {example}") from None
    return numbers

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from gpuwhy.cli import options
from gpuwhy.cli.output import tell
from gpuwhy.cli.report import Report
from gpuwhy.cli.run_supervisor import supervise
from gpuwhy.installation import prefer_users_programs
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.recorder.recording_file import filled_in, trace_beside
from gpuwhy.recorder.run_command import files_named
from gpuwhy.recorder.settings import DEFAULT_INTERVAL_S, Settings

# Everything from the command's name on is the command's, with or without "--".
CONTEXT_SETTINGS = {"allow_interspersed_args": False}
_OWN_OPTIONS = ("--fail-under", "--fail-on", "--html", "--markdown", "--trace", "--no-probe", "--price-per-gpu-hour")


def command(
    words: Annotated[list[str], typer.Argument(metavar="COMMAND", help="The command and its arguments.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Keep the recording. Takes {host}, {job} and {rank}."),
    ] = None,
    interval_s: options.PollInterval = DEFAULT_INTERVAL_S,
    force: options.Force = False,
    no_profiling: options.NoProfiling = False,
    no_probe: Annotated[
        bool, typer.Option("--no-probe", help="Sample no Python stacks, and so name no source lines.")
    ] = False,
    trace: Annotated[
        bool, typer.Option("--trace", help="Also take a PyTorch trace of a few steps, which slows the job.")
    ] = False,
    as_json: options.Json = False,
    html: options.Html = None,
    markdown: options.Markdown = False,
    price_per_gpu_hour: options.PricePerGpuHour = None,
    price_per_kwh: options.PricePerKwh = None,
    fail_under: options.FailUnder = None,
    fail_on: options.FailOn = None,
) -> None:
    """Run a command, and say how it used the GPU when it ends.

    The command keeps its input, output, signals and exit status. The report goes to standard error,
    also as JSON or Markdown; for a file of those, keep the recording with -o and `gpuwhy diagnose` it.
    A gate decides the status only when the command succeeds.

    Example: `gpuwhy run -o train.gpuwhy -- python train.py`
    """
    if str(output) == "-":
        raise GpuwhyError("Standard output is the command's. Give -o the name of a file.")
    misplaced = next((word for word in words if word.partition("=")[0] in _OWN_OPTIONS), None)
    if misplaced and "--" not in sys.argv[: -len(words)]:
        tell(f"{misplaced} goes to {words[0]}, not to gpuwhy. Put gpuwhy's options first, then `--`, then the command.")
    prefer_users_programs()
    output, html = output and filled_in(output), html and filled_in(html)
    make_report = partial(
        Report,
        inputs=(output, trace_beside(output) if trace and output else None, *files_named(words)),
        as_json=as_json,
        html=html,
        force=force,
        markdown=markdown,
        price_per_gpu_hour=price_per_gpu_hour,
        price_per_kwh=price_per_kwh,
        fail_under=fail_under,
        fail_on=fail_on,
    )
    settings = Settings(interval_s, profiling=not no_profiling, probe=not no_probe, trace=trace, overwrite=force)
    supervise(words, output, settings, make_report)

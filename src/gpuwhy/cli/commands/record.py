import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpuwhy.cli import options
from gpuwhy.model.words import printable
from gpuwhy.recorder.settings import DEFAULT_INTERVAL_S, Settings


def command(
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Where to record; - is standard output. Takes {host}, {job} and {rank}.",
        ),
    ],
    interval_s: options.PollInterval = DEFAULT_INTERVAL_S,
    duration_s: options.Duration = None,
    pid: Annotated[
        int | None, typer.Option("--pid", metavar="PID", help="A running job: record its CPU too, and stop with it.")
    ] = None,
    force: options.Force = False,
    no_profiling: options.NoProfiling = False,
) -> None:
    """Record this machine's GPUs to a file, for `diagnose` or `watch`.

    Example: `gpuwhy record -o node.gpuwhy --duration 60`
    """
    from gpuwhy.recorder.recording_file import filled_in
    from gpuwhy.recorder.session import record_machine

    path = None if str(output) == "-" else filled_in(output)
    overwrite = force and path is not None
    settings = Settings(interval_s, duration_s, profiling=not no_profiling, job_pid=pid, overwrite=overwrite)
    name = printable(shlex.quote(str(path)))

    def announce() -> None:
        if path and sys.stderr.isatty():
            print(f"Recording to {name}. Ctrl-C stops it.", file=sys.stderr)

    record_machine(path, settings, announce)
    if path:
        print(f"Recorded. Next: gpuwhy diagnose {name}", file=sys.stderr)

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuwhy.cli.options import Json
from gpuwhy.cli.recording_options import Force, NoProfiling, PollInterval
from gpuwhy.model.words import printable
from gpuwhy.recorder.settings import DEFAULT_INTERVAL_S, Settings

if TYPE_CHECKING:
    from gpuwhy.api.recording import Run

# Everything from the command's name on is the command's, with or without "--".
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def command(
    words: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The command and its arguments.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Keep the recording in this file.")
    ] = None,
    interval_s: PollInterval = DEFAULT_INTERVAL_S,
    force: Force = False,
    no_profiling: NoProfiling = False,
    as_json: Json = False,
) -> None:
    """Run a command, and say how it used the GPU when it ends.

    The command keeps its input, output, signals and exit status. The report goes to standard error.

    Example: `gpuwhy run -o train.gpuwhy -- python train.py`
    """
    from gpuwhy.api.recording import record_command
    from gpuwhy.recorder.command import CommandError, exit_like

    settings = Settings(interval_s, profiling=not no_profiling, replace=force)
    try:
        status, run = record_command(words, output, settings, _tell)
    except CommandError as error:
        _tell(str(error))
        exit_like(error.status)
    # Nothing that goes wrong from here on may change the command's status.
    try:
        if run.recorded:
            _report(run, as_json=as_json)
    except (KeyboardInterrupt, SystemExit):  # Rich exits on a closed pipe
        pass
    except Exception as error:
        _tell(f"No report could be made: {error}")
    run.close()
    exit_like(status)


def _report(run: "Run", *, as_json: bool) -> None:
    from gpuwhy.cli.output import show, terminal_progress

    with terminal_progress():
        diagnosis = run.diagnosis
    if not as_json:
        print(file=sys.stderr)
    show(diagnosis, as_json=as_json, to_stderr=True)


def _tell(message: str) -> None:
    if sys.stderr:  # with it closed, print would write to the command's standard output
        with suppress(OSError):
            print(f"gpuwhy: {printable(message)}", file=sys.stderr, flush=True)

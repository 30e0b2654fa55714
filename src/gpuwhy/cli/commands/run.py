from pathlib import Path
from typing import Annotated

import typer

from gpuwhy.cli.options import Json
from gpuwhy.cli.recording_options import Force, NoProfiling, PollInterval
from gpuwhy.cli.supervising import RunOptions, supervise_in_fresh_interpreter
from gpuwhy.recorder.settings import DEFAULT_INTERVAL_S

# Everything from the command's name on is the command's, with or without "--".
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def command(
    words: Annotated[list[str], typer.Argument(metavar="COMMAND", help="The command and its arguments.")],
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
    options = RunOptions(str(output) if output else None, interval_s, force, not no_profiling, as_json)
    supervise_in_fresh_interpreter(words, options)

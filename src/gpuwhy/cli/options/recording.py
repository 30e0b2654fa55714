"""Options that `run` and `record` share."""

from typing import Annotated

import typer

PollInterval = Annotated[float, typer.Option("--interval", metavar="SECONDS", help="Time between polls, down to 0.01.")]
Force = Annotated[bool, typer.Option("--force", "-f", help="Replace the output file if it exists.")]
NoProfiling = Annotated[
    bool, typer.Option("--no-profiling", help="Leave the GPU's performance counters to a profiler such as Nsight.")
]

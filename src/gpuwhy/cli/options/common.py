"""Options that several commands take, so that they read the same in each."""

from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
Device = Annotated[
    str | None,
    typer.Option("--device", metavar="NAME", help="The GPU: a name from `gpuwhy devices`, or a profile file."),
]
PowerLimit = Annotated[float | None, typer.Option("--power-limit", metavar="W", help="The power limit, in watts.")]

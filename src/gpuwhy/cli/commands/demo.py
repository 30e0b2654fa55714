import shlex
from typing import Annotated

import typer

from gpuwhy.cli.main import build_app


def command(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[EXAMPLE]", help="Only this: t4-matmul, starved-training, hot-straggler, llm-serving or cluster."
        ),
    ] = None,
) -> None:
    """Show a diagnosis and a prediction of bundled examples. Needs no GPU.

    Example: `gpuwhy demo hot-straggler`
    """
    from gpuwhy.api.bundled import example

    log = str(example(name or "t4-matmul"))
    if name == "cluster":
        _run("fleet", log, "--price-per-gpu-hour", "2", "--top", "3")
    else:
        _run("diagnose", log, *(("--device", "T4", "--tflops", "2.95") if name in (None, "t4-matmul") else ()))
    if name is None:
        typer.echo()
        _run("predict", str(example("transformer-layer")), "--device", "T4", "--loops", "24")
        typer.echo("\nNow your own job: gpuwhy run -- python train.py")


def _run(*arguments: str) -> None:
    typer.secho(f"$ gpuwhy {shlex.join(arguments)}\n", fg="cyan")
    build_app(list(arguments))(arguments, standalone_mode=False)

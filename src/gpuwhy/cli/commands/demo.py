import shlex
from typing import Annotated

import typer

from gpuwhy.cli.output import show, terminal_progress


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
    import gpuwhy

    log = gpuwhy.example(name or "t4-matmul")
    if log == gpuwhy.example("t4-matmul"):
        _announce("diagnose", str(log), "--device", "T4", "--tflops", "2.95")
        show(gpuwhy.diagnose(log, device="T4", tflops=2.95))
    elif name == "cluster":
        _announce("fleet", str(log), "--price-per-gpu-hour", "2", "--top", "3")
        with terminal_progress():
            fleet = gpuwhy.diagnose_fleet(log, price_per_gpu_hour=2, top=3)
        show(fleet)
    else:
        _announce("diagnose", str(log))
        show(gpuwhy.diagnose(log))
    if name is None:
        table = gpuwhy.example("transformer-layer")
        typer.echo()
        _announce("predict", str(table), "--device", "T4", "--loops", "24")
        with terminal_progress():
            prediction = gpuwhy.predict(table, device="T4", loops=24)
        show(prediction)
        typer.echo("\nNow your own job: gpuwhy run -- python train.py")


def _announce(*arguments: str) -> None:
    typer.secho(f"$ gpuwhy {shlex.join(arguments)}\n", fg="cyan")

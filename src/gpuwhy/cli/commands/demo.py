import shlex
from typing import Annotated

import typer

from gpuwhy.cli.main import build_app

_GPT2_STEPS_PER_S = (1000 / 83.677, 1000 / 68.112)  # before and after, as timed on the H100 with no profiler
_COMMANDS = {  # any other example is diagnosed
    "t4-matmul": ("diagnose", "--device", "T4", "--tflops", "2.95"),
    "cluster": ("fleet", "--price-per-gpu-hour", "2", "--top", "3"),
    "transformer-layer": ("predict", "--device", "T4", "--loops", "24"),
    "llama-8b": ("predict", "--prompt", "1024", "--generate", "256", "--device", "L4,A100,H100"),
    "matmuls-and-relus": ("reorder", "--device", "H100"),
    "search-space": ("search", "--device", "T4"),
}


def command(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[EXAMPLE]",
            help="The whole report on one example, such as gpt2, hot-straggler, cluster, llama-8b or t4-matmul.",
        ),
    ] = None,
) -> None:
    """Show the slow line of a real job, the predicted gain of a fix, and the measured one. Needs no GPU.

    Example: `gpuwhy demo hot-straggler`
    """
    from gpuwhy.api.bundled import example

    if name is None:
        _show_real_job()
        return
    action, *options = _COMMANDS.get(name, ("diagnose",))
    files = [example(name), *([example("gpt2-trace")] if name == "gpt2" else [])]
    arguments = [action, *map(str, files), *options]
    typer.secho(f"$ gpuwhy {shlex.join(arguments)}\n", fg="cyan")
    build_app(arguments)(arguments, standalone_mode=False)


def _show_real_job() -> None:
    from gpuwhy import compare, diagnose, example
    from gpuwhy.cli.output import show_page, terminal_progress
    from gpuwhy.render.text.demo import render

    with terminal_progress():
        diagnosis = diagnose([example("gpt2"), example("gpt2-trace")])
        comparison = compare(example("gpt2-trace"), example("gpt2-fixed-trace"), throughput=_GPT2_STEPS_PER_S)
    show_page(lambda width: render(diagnosis, comparison, width))

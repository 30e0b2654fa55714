import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from gpuwhy.cli import options
from gpuwhy.cli.output import EXIT_INTERRUPTED, terminal_progress
from gpuwhy.cli.report import Report
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import progress_to


def command(
    space: Annotated[
        str, typer.Argument(metavar="SPACE.py", help="A file with `build(trial)` and `quality(module)`, or `example`.")
    ],
    device: options.Device = None,
    trials: Annotated[int, typer.Option(metavar="N", help="Trials in all, with those already stored.")] = 30,
    minimize: Annotated[
        str,
        typer.Option(
            metavar="A,B", help="From `latency_ms`, `energy_j`, `peak_memory_mib` and `clock_variation`; or `none`."
        ),
    ] = "latency_ms",
    budget: Annotated[
        list[str] | None, typer.Option(metavar="FIGURE=MOST", help="Skip the quality of candidates over this.")
    ] = None,
    lower_is_better: Annotated[bool, typer.Option("--lower-is-better", help="The quality is a loss.")] = False,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the sampler, PyTorch, NumPy and `random`.")] = 0,
    storage: Annotated[
        str | None, typer.Option(metavar="FILE", help="A SQLite file or Optuna URL to keep the study in and resume.")
    ] = None,
    study: Annotated[str | None, typer.Option(metavar="NAME", help="The study's name in the storage.")] = None,
    from_rest: Annotated[
        bool, typer.Option("--from-rest", help="Predict a single pass on an idle GPU, not one of many in a row.")
    ] = False,
    power_limit: options.PowerLimit = None,
    launch_us: options.LaunchUs = None,
    as_json: options.Json = False,
    html: options.Html = None,
    force: options.Force = False,
) -> None:
    """Search for architectures that trade quality against predicted latency, energy, memory and clock stability.

    Example: `gpuwhy search space.py --device T4 --budget peak_memory_mib=8000 --storage study.db`
    """
    from gpuwhy.api.search import search

    if device is None:
        raise GpuwhyError("Say which GPU to search for, as in `--device T4`; `gpuwhy devices` lists them.")
    report = Report(inputs=[space, storage, device], as_json=as_json, html=html, force=force)
    progress = terminal_progress() if sys.stderr.isatty() else progress_to(_log_line)
    with progress, redirect_stdout(sys.stderr):  # what the space prints would spoil --json
        result = search(
            space,
            device=device,
            trials=trials,
            minimize=[] if minimize == "none" else [name.strip() for name in minimize.split(",")],
            budgets=options.named_numbers("--budget", budget, "latency_ms=20"),
            lower_is_better=lower_is_better,
            seed=seed,
            storage=storage,
            study=study,
            sustained=not from_rest,
            power_limit_w=power_limit,
            launch_us=launch_us,
        )
    report.deliver(result)
    if result.interrupted:
        raise typer.Exit(EXIT_INTERRUPTED)
    if result.counts["over_budget"] and not result.front:
        raise typer.Exit(1)


def _log_line(stage: str, done: float | None, total: float | None) -> None:
    """A search often runs for hours in a batch job, whose log should show how far it is."""
    print(stage, file=sys.stderr, flush=True)

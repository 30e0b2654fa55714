import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuwhy.cli import options
from gpuwhy.cli.output import show, terminal_progress
from gpuwhy.model.words import printable
from gpuwhy.output_file import check_output


def command(
    tasks: Annotated[
        list[str], typer.Argument(metavar="TASK...", help="Kernel tables, profiler traces, or `model.py:function`.")
    ],
    device: options.Device = None,
    objective: Annotated[str, typer.Option(metavar="WHAT", help="`latency` or `energy`.")] = "latency",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PLAN.csv", help="Write the plan as a kernel table.")
    ] = None,
    force: options.Force = False,
    switch_cost: Annotated[float, typer.Option(metavar="MS", help="Idle time at each change of task.")] = 0.0,
    min_block: Annotated[float, typer.Option(metavar="MS", help="The least that a task runs at a time.")] = 0.0,
    deadline: Annotated[
        list[str] | None, typer.Option(metavar="TASK=MS", help="When a task must end. Exits with 1 if it cannot.")
    ] = None,
    loops: Annotated[
        list[str] | None,
        typer.Option(metavar="TASK=N", help="Run a task this many times; a plain N is for every task."),
    ] = None,
    keep_order: Annotated[
        bool, typer.Option("--keep-order", help="Do not move a task's independent branches.")
    ] = False,
    timed: options.Timed = None,
    measured_on: options.MeasuredOn = None,
    power_limit: options.PowerLimit = None,
    launch_us: options.LaunchUs = None,
    as_json: options.Json = False,
) -> None:
    """Interleave independent tasks, so that a GPU at its power limit holds a higher clock.

    A task is named after its file. The gain is simulated.

    Example: `gpuwhy reorder prefill.csv decode.csv --device T4 --deadline decode=900 -o plan.csv`
    """
    from gpuwhy.api.reorder import reorder
    from gpuwhy.readers.kernels.from_csv import PLAN

    if output:
        check_output(output, PLAN, (*tasks, device, measured_on), force=force)
    with terminal_progress():
        plan = reorder(
            tasks,
            device=device,
            objective=objective,
            switch_cost_ms=switch_cost,
            min_block_ms=min_block,
            deadlines_ms=options.named_numbers("--deadline", deadline, "decode=900"),
            loops=_loops(loops or []),
            keep_order=keep_order,
            timed=timed,
            measured_on=measured_on,
            power_limit_w=power_limit,
            launch_us=launch_us,
        )
    if output:
        plan.save(output, overwrite=force)
    show(plan, as_json=as_json)
    if output and not as_json:
        given = {"--device": device or plan.device, "--power-limit": power_limit, "--launch-us": launch_us}
        words = [str(word) for option in given.items() if option[1] is not None for word in option]
        print(f"\nTo replay the plan:\n  {printable(shlex.join(['gpuwhy', 'predict', str(output), *words]))}")
    if not plan.deadlines_met:
        raise typer.Exit(1)


def _loops(values: list[str]) -> Any:
    """`reorder` checks that they are whole."""
    is_for_all = len(values) == 1 and values[0].isdecimal()
    return int(values[0]) if is_for_all else options.named_numbers("--loops", values, "decode=32")

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from gpuwhy.cli import options

if TYPE_CHECKING:
    from gpuwhy.api.watch import Frame


def command(
    source: Annotated[
        str | None,
        typer.Argument(metavar="[FILE or -]", help="A growing log, or - for a pipe. Without it, this machine's GPUs."),
    ] = None,
    window_s: Annotated[float, typer.Option("--window", metavar="SECONDS", help="How far back to look.")] = 60,
    interval_s: Annotated[
        float | None,
        typer.Option(
            "--interval", metavar="SECONDS", help="Time between polls: ours, or those of a log with no times."
        ),
    ] = None,
    duration_s: options.Duration = None,
    once: Annotated[bool, typer.Option("--once", help="Print one view and stop.")] = False,
    device: options.Device = None,
    power_limit_w: options.PowerLimit = None,
    columns: options.Columns = None,
    column_map: options.Map = None,
    date_order: options.DateOrder = None,
    gpu_count: options.GpuCount = None,
) -> None:
    """Show each GPU's verdict, scores and sparklines as they change.

    Example: `gpuwhy watch`, `gpuwhy watch gpu.csv`, or `dcgmi dmon -e 203,204,155,100 | gpuwhy watch -`
    """
    from gpuwhy.api.read import read_options
    from gpuwhy.api.watch import Watch, frames

    reading = read_options(**options.reading_keywords(columns, interval_s, column_map, date_order, gpu_count))
    watch = Watch(source, reading, window_s, duration_s, once, device, power_limit_w)
    with suppress(KeyboardInterrupt), closing(frames(watch)) as views:
        _show(views, window_s, in_place=not once)


def _show(views: "Iterator[Frame]", window_s: float, *, in_place: bool) -> None:
    """Redraw in a terminal, where the last view stays when it ends. Elsewhere print each new view below the last."""
    from rich.console import Console
    from rich.live import Live

    from gpuwhy.render.text import PIPED_WIDTH
    from gpuwhy.render.text.live import Screen, render

    console = Console(markup=False, highlight=False, emoji=False)
    if not (in_place and console.is_interactive):
        screen = Screen(console.width if console.is_terminal else PIPED_WIDTH, None, window_s)
        for view in views:
            if view.is_new and view.diagnosis:
                console.print(render(view.diagnosis, view.source, 0, screen), end="\n\n", crop=False)
        return
    last = None
    try:
        with Live(console=console, screen=True, auto_refresh=False) as live:
            for view in views:
                screen = Screen(console.width, console.height - 1, window_s)
                drawn = render(view.diagnosis, view.source, view.silent_s, screen)
                live.update(drawn, refresh=True)
                last = drawn if view.diagnosis else None
    finally:
        if last:
            console.print(last)

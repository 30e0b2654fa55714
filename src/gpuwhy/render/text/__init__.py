"""Terminal output. One module for each kind of result, with a function `render(result, width)`."""

from importlib import import_module
from io import StringIO

from rich.console import Console

from gpuwhy.model.result import Result

PIPED_WIDTH = 80
WIDEST = 110  # longer lines of prose are hard to follow


def width_of(console: Console) -> int:
    return min(console.width, WIDEST) if console.is_terminal else PIPED_WIDTH


def print_result(result: Result, console: Console) -> None:
    width = width_of(console)
    renderable = import_module(f"gpuwhy.render.text.{result.kind}").render(result, width)
    console.print(renderable, width=width, crop=False)


def as_text(result: Result) -> str:
    buffer = StringIO()
    print_result(result, Console(file=buffer, width=PIPED_WIDTH, force_terminal=False, force_jupyter=False))
    return buffer.getvalue()

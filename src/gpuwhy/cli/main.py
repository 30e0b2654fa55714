"""Entry point: picks the command, and turns every error into one message and an exit status."""

import os
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from gpuwhy import __version__
from gpuwhy.cli import commands
from gpuwhy.cli.output import EXIT_BAD_INPUT, forgive_stderr, tell, write_utf8
from gpuwhy.model.errors import GpuwhyError

_LISTED_FIRST = ("diagnose", "run", "record", "watch", "compare", "fleet", "predict", "reorder", "search", "calibrate")


def main() -> None:
    forgive_stderr()
    write_utf8()
    try:
        build_app(sys.argv[1:])(prog_name="gpuwhy")
    except GpuwhyError as error:
        _refuse(str(error))
    except OSError as error:
        _refuse(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError:
        _refuse("Out of memory. Split the input, or give its folder to `gpuwhy fleet`, which works in parts.")
    except Exception as error:
        if os.environ.get("GPUWHY_DEBUG"):
            raise
        _refuse(f"This is a bug in gpuwhy ({type(error).__name__}: {error}). Set GPUWHY_DEBUG=1 for details to report.")


def build_app(arguments: list[str]) -> typer.Typer:
    """The app with only the command that `arguments` call, since each import delays the answer."""
    found = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    names = [name for name in dict.fromkeys((*_LISTED_FIRST, *found)) if name in found]
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")
    app.callback()(_options)
    for name in arguments[:1] if arguments and arguments[0] in names else names:
        module = import_module(f"{commands.__name__}.{name}")
        app.command(name, context_settings=getattr(module, "CONTEXT_SETTINGS", None))(module.command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gpuwhy {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Why your GPU is slow, and what would change it.

    Example: `gpuwhy run -- python train.py`, or `gpuwhy diagnose gpu.csv`. With no GPU at hand: `gpuwhy demo`.
    """


def _refuse(message: str) -> None:
    tell(message, keep_newlines=True)
    sys.exit(EXIT_BAD_INPUT)

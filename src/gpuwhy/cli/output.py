"""Puts results, messages and progress where they belong."""

import json
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedWriter, FileIO, TextIOWrapper
from typing import TYPE_CHECKING, Any

from gpuwhy.model.progress import AT_FIRST, Listener, progress_to
from gpuwhy.model.result import Result
from gpuwhy.model.words import printable

if TYPE_CHECKING:
    from gpuwhy.render.text.layout.page import Page

EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130
PROGRESS_DELAY_S = 0.7  # quicker work should not flicker
PROGRESS_LINE_S = 60.0
_ASKING_FOR_COLOUR = ("FORCE_COLOR", "TTY_COMPATIBLE")
_REDRAW_S = 0.1


def write_utf8() -> None:
    """A pipe's own encoding, as on Windows, may have no sparklines."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")


def forgive_stderr() -> None:
    """Messages that nobody can read must cost neither a file nor the exit status."""
    if sys.stderr is None:  # closed; print would then write to standard output
        sys.stderr = TextIOWrapper(BufferedWriter(FileIO(os.devnull, "w")))
    elif sys.stderr is sys.__stderr__ and os.name == "posix":
        sys.stderr = TextIOWrapper(BufferedWriter(_Forgiving(2, "w", closefd=False)), line_buffering=True)


class _Forgiving(FileIO):
    def write(self, data: Any, /) -> int:
        with suppress(OSError):
            while (written := super().write(data)) is None:  # a job that shares the stream has made it non-blocking
                select.select([], [self], [])
            return written
        return len(data)


def tell(message: str, *, keep_newlines: bool = False) -> None:
    print(f"gpuwhy: {printable(message, keep_newlines=keep_newlines)}", file=sys.stderr, flush=True)


def show(result: Result, *, as_json: bool = False, to_stderr: bool = False) -> None:
    if as_json:
        print(json.dumps(result.to_dict(), indent=2, allow_nan=False), file=sys.stderr if to_stderr else sys.stdout)
        return
    from gpuwhy.render.text import page_of

    show_page(partial(page_of, result), to_stderr=to_stderr)


def show_page(page_at: Callable[[int], "Page"], *, to_stderr: bool = False) -> None:
    """`page_at` lays it out for a width. Rich is loaded only where there may be colours."""
    from gpuwhy.render.text import PIPED_WIDTH, WIDEST

    stream = sys.stderr if to_stderr else sys.stdout
    if not (stream and stream.isatty()) and os.environ.keys().isdisjoint(_ASKING_FOR_COLOUR):
        print(page_at(PIPED_WIDTH).plain(), end="", file=stream, flush=True)
        return
    from rich.console import Console

    console = Console(stderr=to_stderr, markup=False, highlight=False, emoji=False)
    width = min(console.width, WIDEST) if console.is_terminal else PIPED_WIDTH
    console.print(page_at(width).text(), width=width, crop=False)


def _in_lines() -> Listener:
    """For a job's log, where a long silence looks like a hang."""
    due_s = time.monotonic() + PROGRESS_LINE_S

    def update(stage: str, done: float | None, total: float | None) -> None:
        nonlocal due_s
        if done and total and done < total and time.monotonic() >= due_s:
            due_s = time.monotonic() + PROGRESS_LINE_S
            tell(f"{stage}: {done / total:.0%}")

    return update


@contextmanager
def terminal_progress() -> Iterator[None]:
    """Show what the block reports on standard error, if the work takes a while."""
    if not sys.stderr.isatty():
        with progress_to(_in_lines()):
            yield
        return
    bar = _ProgressBar()
    bar.start()
    try:
        with progress_to(bar.update):
            yield
    finally:
        bar.is_over.set()
        bar.join()


class _ProgressBar(threading.Thread):
    """Loads and draws nothing for work that is over quickly."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.is_over = threading.Event()
        self._latest = AT_FIRST

    def update(self, stage: str, done: float | None, total: float | None) -> None:
        self._latest = stage, done, total

    def run(self) -> None:
        if self.is_over.wait(PROGRESS_DELAY_S):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        console = Console(stderr=True)
        with Progress(*columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False) as display:
            task = display.add_task("", total=None)
            while not self.is_over.is_set():
                stage, done, display.tasks[0].total = self._latest  # update() cannot set a total back to unknown
                display.update(task, description=printable(stage), completed=done or 0, refresh=True)
                self.is_over.wait(_REDRAW_S)

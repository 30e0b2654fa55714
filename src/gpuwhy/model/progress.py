"""Lets long work report how far it is without knowing who listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Progress = tuple[str, float | None, float | None]  # the stage, how much is done, and of what total
Listener = Callable[[str, float | None, float | None], None]

AT_FIRST: Progress = ("Working", None, None)
_listener: ContextVar[Listener | None] = ContextVar("gpuwhy_progress", default=None)
_last: ContextVar[Progress] = ContextVar("gpuwhy_last_progress", default=AT_FIRST)


def report_progress(stage: str, done: float | None = None, total: float | None = None) -> None:
    if (listener := _listener.get()) and _last.get() != (stage, done, total):
        _last.set((stage, done, total))
        listener(stage, done, total)


def last_progress() -> Progress:
    """For work that interrupts a stage, to report it again afterwards."""
    return _last.get()


@contextmanager
def progress_to(listener: Listener | None) -> Iterator[None]:
    """Send reports made inside the block to `listener`; None silences them."""
    token, last_token = _listener.set(listener), _last.set(AT_FIRST)
    try:
        yield
    finally:
        _listener.reset(token)
        _last.reset(last_token)

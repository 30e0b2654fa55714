"""Lets long work report how far it is without knowing who listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float | None, float | None], None]

_listener: ContextVar[Listener | None] = ContextVar("gpuwhy_progress", default=None)


def report_progress(stage: str, done: float | None = None, total: float | None = None) -> None:
    if listener := _listener.get():
        listener(stage, done, total)


@contextmanager
def progress_to(listener: Listener | None) -> Iterator[None]:
    """Send reports made inside the block to `listener`; None silences them."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)

"""Notices calls that the driver does not answer. Such a call cannot be interrupted, so its thread is left behind."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from gpuwhy.recorder.writer import Writer

HUNG_S = 3.0  # a healthy driver's slowest calls take tens of milliseconds
LOOK_INTERVAL_S = 0.25


class Watchdog:
    """Any thread may be `calling`. One that never calls the driver must `look`, often."""

    def __init__(self, writer: Writer) -> None:
        self.hung_since_s: float | None = None  # in the recording's time
        self._writer = writer
        self._calls: dict[int, tuple[float, float, int]] = {}  # by thread: `_awake_s` and the time then, and the GPU
        self._hung_gpu = 0
        self._looked_s = time.monotonic()
        self._awake_s = 0.0  # time in which this process was suspended is not the driver's

    @contextmanager
    def calling(self, gpu: int) -> Iterator[None]:
        self._calls[threading.get_ident()] = self._awake_s, self._writer.now_s(), gpu
        try:
            yield
        finally:
            del self._calls[threading.get_ident()]

    def look(self) -> None:
        """Write a row when a hang is found, and another with its length if it ends."""
        before_s, self._looked_s = self._looked_s, time.monotonic()
        self._awake_s += min(self._looked_s - before_s, 2 * LOOK_INTERVAL_S)
        overdue = min((call for call in self._calls.copy().values() if self._awake_s - call[0] >= HUNG_S), default=None)
        if overdue and self.hung_since_s is None:
            _, self.hung_since_s, self._hung_gpu = overdue
            self._writer.add("hang", {"gpu": self._hung_gpu}, self.hung_since_s)
        elif not overdue and self.hung_since_s is not None:
            length_s = self._writer.now_s() - self.hung_since_s
            self._writer.add("hang", {"gpu": self._hung_gpu, "length_s": length_s}, self.hung_since_s)
            self.hung_since_s = None


def in_thread(work: Callable[[], object]) -> Future[object]:
    """Unlike an executor's thread, this one does not hold up the process's exit."""
    future: Future[object] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future

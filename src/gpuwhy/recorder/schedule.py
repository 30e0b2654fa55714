"""Keeping time: absolute deadlines, so that the time a poll takes never adds up to drift, and steps of the clock."""

import math
import threading
import time
from collections.abc import Callable, Iterator

LATE_SHARE = 0.5  # of the interval: from there a poll is nearer to the next deadline than to its own
SMALLEST_STEP_S = 0.1


def deadlines(
    interval_s: float,
    stop: threading.Event,
    duration_s: float | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> Iterator[int]:
    """Yield at each deadline after now the number of deadlines that were missed since the last.

    Those are given up: catching up would take several readings of one moment.
    """
    origin_s, due, end_s = clock(), 1, duration_s or math.inf
    while not stop.wait(max(0.0, origin_s + min(due * interval_s, end_s) - clock())):
        if (elapsed_s := clock() - origin_s) >= end_s:
            return
        nearest = max(due, int(elapsed_s / interval_s + LATE_SHARE))
        yield nearest - due
        due = nearest + 1


def monotonic_s_of(unix_s: float) -> float:
    """Of a recent moment, if the system's clock has not been set since."""
    return time.monotonic() - (time.time() - unix_s)


class ClockSteps:
    """Notices that the system's clock was set, as by NTP or when a virtual machine resumes."""

    def __init__(self) -> None:
        self._offset_s = _clock_offset_s()

    def since_last_s(self) -> float:
        before_s, self._offset_s = self._offset_s, _clock_offset_s()
        return step_s if abs(step_s := self._offset_s - before_s) >= SMALLEST_STEP_S else 0.0


def _clock_offset_s() -> float:
    while True:
        before_s, unix_s, after_s = time.monotonic(), time.time(), time.monotonic()
        if after_s - before_s < SMALLEST_STEP_S / 4:  # or this thread was held up between the readings
            return unix_s - after_s

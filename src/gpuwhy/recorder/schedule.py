"""Absolute deadlines, so that the time a poll takes never adds up to drift."""

import math
import threading
import time
from collections.abc import Callable, Iterator

LATE_SHARE = 0.5  # of the interval: from there a poll is nearer to the next deadline than to its own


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

"""Reads the stack of the thread that gives the GPU its work, which in a server is seldom the main one."""

from __future__ import annotations

import gc
import sys
from itertools import chain
from time import clock_gettime_ns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

DEEPEST = 200
MOST_THREADS = 64
FADING = 0.995  # of a vote, at each later one
CLEAR_LEAD = 5.0
LEAST_VOTES = 1.5
_WAITS = ("/threading.py", "/selectors.py")


class Threads:
    """Whenever the stream goes from empty to busy, each thread that ran meanwhile gets a vote."""

    def __init__(self, home: int) -> None:
        self.followed = self._home = home
        self._votes: dict[int, float] = {}
        self._before: dict[int, tuple[str, int, int]] = {}
        self._now = self._before

    @property
    def is_at_home(self) -> bool:
        return self.followed == self._home

    def stack(self) -> list[str | int]:
        """File, line and function of each frame, from the innermost. It holds no frame, and so no tensor."""
        frames = _current_frames()
        del frames[_own_id()]
        self._before, self._now = self._now, _whereabouts(frames) if 1 < len(frames) <= MOST_THREADS else {}
        frame = frames.get(self.followed) or frames.get(self._home)
        stack: list[str | int] = []
        while frame is not None:
            code = frame.f_code
            stack += code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name
            frame = frame.f_back
        del stack[3 * DEEPEST // 2 : -3 * DEEPEST // 2]
        return stack

    def saw_work_arrive(self) -> None:
        now, before = self._now, self._before
        self._votes = {
            thread: self._votes.get(thread, 0) * FADING + _ran(before.get(thread), at) for thread, at in now.items()
        }
        best = max(self._votes, key=self._votes.__getitem__, default=self._home)
        needed = max(LEAST_VOTES, CLEAR_LEAD * self._votes.get(self._home, 0))
        self.followed = best if self._votes.get(best, 0) > needed else self._home


def _whereabouts(frames: dict[int, FrameType]) -> dict[int, tuple[str, int, int]]:
    """Each thread's file, instruction and CPU time."""
    known = getattr(sys.modules.get("threading"), "_active", {})
    found = {}
    for thread, frame in frames.items():
        try:
            cpu_ns = clock_gettime_ns(~known[thread].native_id << 3 | 6)  # Linux's clock of a thread
        except (KeyError, AttributeError, TypeError, OSError):
            cpu_ns = 0
        found[thread] = frame.f_code.co_filename, frame.f_lasti, cpu_ns
    return found


def _ran(before: tuple[str, int, int] | None, now: tuple[str, int, int]) -> bool:
    is_clock_coarse = now[2] % 1_000_000 == 0
    return now != before or (is_clock_coarse and not now[0].endswith(_WAITS))


def _current_frames() -> dict[int, FrameType]:
    if sys.hexversion >> 16 != 0x030B:
        return sys._current_frames()
    # Python 3.11 can deadlock if it collects garbage inside that call. With no bytecode between these steps, the job
    # never sees the collector switched off.
    steps = chain.from_iterable(map(_STEPS_BY_COLLECTING.__getitem__, map(_call, (gc.isenabled,))))
    return list(map(_call, steps))[1]  # type: ignore[return-value]


_own_id, _call = __import__("_thread").get_ident, getattr(__import__("_operator"), "call", bool)
_STEPS_BY_COLLECTING = (gc.isenabled, sys._current_frames), (gc.disable, sys._current_frames, gc.enable)

"""This machine's time zone, as a table that means the same on a worker in another."""

import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

_FROM_S, _AHEAD_S = 1_262_304_000, 366 * 86_400  # 2010, and a year from now
_WEEK_S, _STEP_S = 7 * 86_400, 900  # offsets last for months, and change on a quarter hour


@dataclass(frozen=True)
class Zone:
    changes_s: tuple[float, ...]  # wall-clock times, counted as if they were UTC
    offsets_s: tuple[int, ...]  # before the first change, and after each

    def offset_s(self, wall_s: ArrayLike) -> NDArray[np.int64]:
        """What to take off a wall-clock time to get Unix time. An hour that comes twice is taken as the first."""
        return np.asarray(np.array(self.offsets_s)[np.searchsorted(self.changes_s, wall_s, side="right")])


def local_zone() -> Zone:
    changes_s, offsets_s = [], [_offset_s(_FROM_S)]
    for week_s in range(_FROM_S, int(time.time()) + _AHEAD_S, _WEEK_S):
        if (offset_s := _offset_s(week_s + _WEEK_S)) != offsets_s[-1]:
            change_s = next(at for at in range(week_s, week_s + _WEEK_S + 1, _STEP_S) if _offset_s(at) == offset_s)
            changes_s.append(change_s + offsets_s[-1])
            offsets_s.append(offset_s)
    return Zone(tuple(changes_s), tuple(offsets_s))


def zone_name() -> str:
    return "/".join(dict.fromkeys(time.tzname))


def _offset_s(unix_s: int) -> int:
    return time.localtime(unix_s).tm_gmtoff

"""The sampling loop."""

from __future__ import annotations

import gc
import os
import sys
from time import monotonic, process_time

from . import BUSY, EMPTY, TRACE_WANTED, UNSURE
from .outbox import Outbox
from .threads import Threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _thread import LockType

    from .driver import Driver
    from .tracing import Tracing

# All three grow with the job's age, since a long run needs no more samples than a short one.
INTERVAL_S, LONGEST_INTERVAL_S, SAMPLES_PER_AGE = 0.01, 0.2, 10_000
SEND_S, LONGEST_SEND_S, SENDS_PER_AGE = 0.2, 1.0, 10
SURVEY_S, LONGEST_SURVEY_S, SURVEYS_PER_AGE = 0.2, 5.0, 5

LATE_S = 0.015  # three of Python's switch intervals: a call held the GIL
# A sample costs the job time only if it has to take the GIL from it. While most do, all three grow too.
CONTENDED_S, CONTENDED_SLOWING, CONTENTION_MEMORY = 0.003, 4.0, 0.95
SUSPENDED_S, SUSPENDED_CPU_SHARE = 2.0, 0.01
RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK", "SLURM_PROCID")


class Sampling:
    def __init__(self, folders: list[str], driver: Driver, thread: int) -> None:
        self._driver, self._threads, self._outbox = driver, Threads(thread), Outbox(folders)
        self._born_s = self._sampled_s = self._sent_s = monotonic()
        self._surveyed_s = float("-inf")
        self._cpu_s, self._collections = process_time(), _full_collections()
        self._state, self._contention, self._cwd = UNSURE, 0.0, _folder()
        self._dice = os.getpid()  # its own, so that the job's random numbers stay as they are
        self._samples: list[tuple[float, float, int, bool, list[str | int]]] = []
        self._tracing = _tracing(folders)

    def run(self, stop: LockType) -> bool:
        """True once `stop` is released, and False if nobody collects the samples any more."""
        self._driver.enter_thread()
        self._survey()
        while self._outbox.is_open or (self._tracing and self._tracing.is_under_way()):
            due_s = self._sampled_s + self._pause_s()
            # Chores let go of the GIL. When a call has just held it, that call's line must be sampled first.
            if monotonic() < due_s + LATE_S or self._is_overdue():
                self._do_a_chore()
            wait_s = due_s - monotonic()
            if stop.acquire(timeout=wait_s) if wait_s > 0 else stop.acquire(False):
                return True
            if self._tracing and self._tracing.is_under_way():  # the queries would show in the trace
                self._sampled_s, self._state = monotonic(), UNSURE
            else:
                self._sample(due_s)
        return False

    def finish(self) -> None:
        if self._tracing:
            self._tracing.finish()
        self._send()

    def _sample(self, due_s: float) -> None:
        now_s, cpu_s, collections = monotonic(), process_time(), _full_collections()
        stack = self._threads.stack()
        if self._tracing and self._tracing.is_under_way():  # the job's thread had a turn, and has started it
            return
        state = self._driver.state()
        weight_s, late_s = now_s - self._sampled_s, now_s - due_s
        self._contention += (1 - CONTENTION_MEMORY) * ((late_s > CONTENDED_S) - self._contention)
        if (self._state, state) == (EMPTY, BUSY):
            self._threads.saw_work_arrive()
        collected = late_s > LATE_S and collections != self._collections
        seen = state_since(self._state, state, late_s, collected=collected)
        if weight_s < SUSPENDED_S or cpu_s - self._cpu_s > SUSPENDED_CPU_SHARE * weight_s:
            self._samples.append((now_s, weight_s, seen, collected, stack if seen != BUSY else []))
        self._sampled_s, self._cpu_s, self._collections, self._state = now_s, cpu_s, collections, state
        if self._tracing:
            self._tracing.consider(now_s, stack, is_busy=state == BUSY, is_main_thread=self._threads.is_at_home)

    def _pause_s(self) -> float:
        """At random, so that the samples do not fall into step with the job."""
        self._dice = (self._dice * 6364136223846793005 + 1442695040888963407) % 2**64
        return (0.25 + 1.5 * self._dice / 2**64) * self._paced(INTERVAL_S, LONGEST_INTERVAL_S, SAMPLES_PER_AGE)

    def _paced(self, shortest_s: float, longest_s: float, per_age: int) -> float:
        shortest_s *= 1 + CONTENDED_SLOWING * self._contention**2
        return min(max(shortest_s, (self._sampled_s - self._born_s) / per_age), longest_s)

    def _is_overdue(self) -> bool:
        return self._sampled_s - self._sent_s > 2 * LONGEST_SEND_S and len(self._samples) > 1

    def _do_a_chore(self) -> None:
        if self._sampled_s - self._sent_s >= self._paced(SEND_S, LONGEST_SEND_S, SENDS_PER_AGE):
            self._send()
        elif self._sampled_s - self._surveyed_s >= self._paced(SURVEY_S, LONGEST_SURVEY_S, SURVEYS_PER_AGE):
            self._survey()

    def _survey(self) -> None:
        self._surveyed_s = self._sampled_s
        self._driver.survey()

    def _send(self) -> None:
        samples, self._samples, self._sent_s = self._samples, [], self._sampled_s
        if (samples or self._tracing) and (context := self._driver.main):
            rank = next((os.environ[name] for name in RANK_VARIABLES if name in os.environ), "")
            self._outbox.send(
                samples=samples,
                texts=_texts_in_memory([stack for *_, stack in samples]),
                rank=int(rank) if rank.isdecimal() else None,
                ordinal=context.ordinal,
                uuid=context.uuid,
                visible=os.environ.get("CUDA_VISIBLE_DEVICES"),
                cwd=self._cwd,
                trace=self._tracing and (self._tracing.why_not, self._tracing.moments_s[:]),
            )


def state_since(before: int, now: int, late_s: float, *, collected: bool) -> int:
    """While a call held the GIL, the queue may have run dry at a moment that nobody saw."""
    return UNSURE if late_s > LATE_S and (now != before or (collected and now == BUSY)) else now


def _tracing(folders: list[str]) -> Tracing | None:
    for folder in folders:
        if os.path.exists(f"{folder}/{TRACE_WANTED}"):
            from .tracing import Tracing

            return Tracing(folder)
    return None


def _full_collections() -> int:
    count: int = gc.get_stats()[-1]["collections"]
    return count


def _texts_in_memory(stacks: list[list[str | int]]) -> dict[str, list[str]]:
    """A notebook's cells are in no file. IPython keeps them in the line cache, with no time of change."""
    if "IPython" not in sys.modules:
        return {}
    cache = getattr(sys.modules.get("linecache"), "cache", {})
    entries = {str(file): cache.get(file, ()) for stack in stacks for file in set(stack[::3])}
    return {file: entry[2] for file, entry in entries.items() if len(entry) > 2 and entry[1] is None}


def _folder() -> str:
    try:
        return os.readlink("/proc/self/cwd")
    except OSError:
        return ""

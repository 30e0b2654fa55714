"""Sees that a job gets each signal once, whether it was sent to gpuwhy, to the process group or to every process.

Many programs take a second signal as an order to quit without saving. A process cannot tell who else got a signal, so
two bystanders say which reached them: one in the job's process group, and one that only a sweep of processes reaches.
"""

import atexit
import math
import os
import select
import signal
import subprocess
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

SWEEP_S = 0.5  # for a scheduler that begins with gpuwhy to get to the bystanders
LATE_COPY_S = 2.0  # for one that ends with gpuwhy, after all of the job's workers
ANSWER_S = 2.0
_JOB_CHECK_S = 1.0  # SIGCHLD may be blocked

_NAMES = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
JOB_SIGNALS: tuple[int, ...] = tuple(getattr(signal, name) for name in _NAMES if hasattr(signal, name))

# Prints each signal's number as a byte, and answers each line with a newline. A signal makes `read` fail.
_BYSTANDER = 'while hit=; read _ && echo || [ "$hit" ]; do :; done'
_FIRST_BYTE = 64  # above the newline, which is SIGUSR1's number


def _outlive_signals() -> None:
    """One that is ignored, as under nohup, stays so. A command that starts later still gets the others' defaults."""
    for number in JOB_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    atexit.register(ignore_signals)


def ignore_signals() -> None:
    """Unlike a handler, this holds while Python exits, and in the programs that it starts."""
    for number in JOB_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


class Relay:
    """Make it before the job starts. From then on none of JOB_SIGNALS ends this process, even after `close`."""

    def __init__(self, command: Sequence[str]) -> None:
        self._in_group, self._apart = _Bystander(command, apart=False), _Bystander(command, apart=True)
        self._bystanders = (self._in_group, self._apart)
        for bystander in self._bystanders:
            bystander.catch_up()
        self._arrivals, self._wakeup = os.pipe()
        for end in (self._arrivals, self._wakeup):
            os.set_blocking(end, False)
        self._earlier_wakeup = signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)  # if it were ignored, the status would be thrown away
        _outlive_signals()

    def wait_for(self, job: subprocess.Popen[bytes]) -> int:
        for number in self._arrived():  # before there was a job to get them
            _send(job, number)
        waiting: deque[tuple[float, int]] = deque()
        while (status := job.poll()) is None:
            timeout_s = max(0, waiting[0][0] + SWEEP_S - time.monotonic()) if waiting else _JOB_CHECK_S
            news = [bystander.news.fileno() for bystander in self._bystanders if bystander.news]
            select.select([self._arrivals, *news], [], [], timeout_s)
            waiting.extend((time.monotonic(), number) for number in self._arrived())
            for bystander in self._bystanders:
                bystander.listen()
            if waiting and time.monotonic() >= waiting[0][0] + SWEEP_S:
                arrived_s, number = waiting.popleft()
                if not self._has_reached(job, number, since_s=arrived_s - LATE_COPY_S):
                    _send(job, number)
        return status

    def close(self) -> None:
        signal.set_wakeup_fd(self._earlier_wakeup)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.close(self._arrivals)
        os.close(self._wakeup)
        for bystander in self._bystanders:
            bystander.close()

    def _arrived(self) -> list[int]:
        with suppress(BlockingIOError):
            return [number for number in os.read(self._arrivals, 4096) if number in JOB_SIGNALS]
        return []

    def _has_reached(self, job: subprocess.Popen[bytes], number: int, since_s: float) -> bool:
        is_in_group = False  # `timeout` and `setsid` leave it
        with suppress(OSError):
            is_in_group = os.getpgid(job.pid) == os.getpgrp()
        return any(one.last_got_s(number) >= since_s for one in (self._bystanders if is_in_group else [self._apart]))


def _send(job: subprocess.Popen[bytes], number: int) -> None:
    with suppress(OSError):  # it runs as another user
        job.send_signal(number)


class _Bystander:
    """A shell that says which signals it gets. Without it, every signal is passed on."""

    def __init__(self, command: Sequence[str], *, apart: bool) -> None:
        self._got_s: dict[int, float] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._unanswered = 0
        traps = "".join(f"trap 'printf \"\\\\{_FIRST_BYTE + n:o}\"; hit=1' {n:d}; " for n in JOB_SIGNALS)
        with suppress(OSError):
            # Its command line is the job's and little else, so that `pkill -f` finds both or neither.
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", 'eval "$_0"', *command],
                bufsize=0,
                env={"_0": traps + _BYSTANDER},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=apart,
            )
        self.news = self._process.stdout if self._process else None

    def last_got_s(self, number: int) -> float:
        self.catch_up()
        return self._got_s.get(number, -math.inf)

    def catch_up(self) -> None:
        """It tells of all that it has got before it answers, however busy the machine is."""
        if self._process and self._process.stdin:
            with suppress(OSError):
                self._unanswered += self._process.stdin.write(b"\n")
        give_up_s = time.monotonic() + ANSWER_S
        while self.news and self._unanswered and (left_s := give_up_s - time.monotonic()) > 0:
            self.listen(left_s)

    def listen(self, timeout_s: float = 0) -> None:
        if self.news and select.select([self.news], [], [], timeout_s)[0]:
            said = self.news.read(4096)
            self._unanswered -= said.count(b"\n")
            self._got_s |= {byte - _FIRST_BYTE: time.monotonic() for byte in said}
            if not said:
                self.close()

    def close(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
        self._process = self.news = None

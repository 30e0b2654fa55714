"""The probe's thread: when it starts and stops, and what becomes of it in a fork."""

from __future__ import annotations

import _thread
import atexit
import os
import sys
from time import monotonic, sleep

from . import FOLDERS_VARIABLE
from .driver import Driver
from .sampling import Sampling

LONGEST_WAIT_S = 0.25  # the job never waits longer for the thread to end
FIRST_LOOK_S, RAREST_LOOK_S = 0.02, 0.5  # between looks for a CUDA context
LOOKS_PER_AGE = 50

# As they are now: gevent replaces them.
_new_lock, _new_thread, _own_id = _thread.allocate_lock, _thread.start_new_thread, _thread.get_ident
_signal = __import__("_signal")
_probes: list[Probe] = []


class Probe:
    """Follows the thread that makes it, once the process has a CUDA context."""

    def __init__(self, folders: list[str]) -> None:
        self.folders, self.driver = folders, Driver()
        self._followed, self._born_s = _own_id(), monotonic()
        self._sampling: Sampling | None = None
        self._stop: _thread.LockType | None = None  # released to end the thread
        self._running = _new_lock()
        self._native_id = 0
        self._is_over = False

    def resume(self) -> None:
        if self._stop or self._is_over:
            return
        self._stop = _new_lock()
        self._stop.acquire()
        # The thread inherits the mask, so that a signal which the job blocks or waits for never lands on it.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        try:
            _new_thread(self._run, (self._stop,))
        except RuntimeError:  # no more threads are allowed
            self._is_over = True
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def pause(self) -> bool:
        """Whether the thread has ended."""
        stop, self._stop = self._stop, None
        if stop is None:
            return not self._running.locked()
        stop.release()
        give_up_s = monotonic() + LONGEST_WAIT_S
        while not (stop.locked() or self._is_over) and monotonic() < give_up_s:
            sleep(1e-4)  # until the thread takes the lock, as its sign that it has heard
        while os.path.exists(f"/proc/self/task/{self._native_id}") and monotonic() < give_up_s:
            sleep(1e-4)
        return not self._running.locked()

    def close(self, *, is_exiting: bool = False) -> None:
        if self not in _probes:  # in a fork
            return
        _probes.remove(self)
        try:
            has_ended = self.pause()
            if self._sampling:
                self._sampling.finish()
                if has_ended and not is_exiting:
                    self.driver.release()
        except Exception:
            pass

    def _run(self, stop: _thread.LockType) -> None:
        with self._running:
            self._native_id = _thread.get_native_id()
            try:
                self._is_over = not self._work(stop)
            except BaseException:
                self._is_over = True

    def _work(self, stop: _thread.LockType) -> bool:
        """True if it was stopped, and False if there is nothing more to do in this process."""
        while self._sampling is None:
            age_s = monotonic() - self._born_s
            if stop.acquire(timeout=min(max(FIRST_LOOK_S, age_s / LOOKS_PER_AGE), RAREST_LOOK_S)):
                return True
            if _is_loader_worker() or not any(map(os.path.isdir, self.folders)):
                return False
            if self.driver.has_context():
                self._sampling = Sampling(self.folders, self.driver, self._followed)
        return self._sampling.run(stop)


def start(folders: list[str]) -> Probe:
    _probes.append(probe := Probe(folders))
    probe.resume()
    return probe


def start_for_job() -> None:
    if folders := list(filter(os.path.isdir, os.environ.get(FOLDERS_VARIABLE, "").split(os.pathsep))):
        start(folders)


def _is_loader_worker() -> bool:
    return getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None) is not None


def _before_fork() -> None:
    """No thread of ours is inside the driver then, and Python has no thread to warn of."""
    for probe in _probes:
        try:
            probe.pause()
            probe.driver.has_context()
        except Exception:
            probe.driver.had_context = True


def _in_parent() -> None:
    for probe in _probes:
        probe.resume()


def _in_child() -> None:
    """CUDA cannot be used in the fork of a process that has used it."""
    inherited, _probes[:] = _probes[:], []
    for probe in inherited:
        if not probe.driver.had_context:
            start(probe.folders)


def _at_exit() -> None:
    """Before the driver is torn down."""
    for probe in _probes[:]:
        probe.close(is_exiting=True)


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
atexit.register(_at_exit)

"""Runs the user's command as if nothing stood between it and the shell."""

import errno
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

from gpuwhy.model.errors import GpuwhyError

EXIT_CANNOT_RUN, EXIT_NOT_FOUND, EXIT_SIGNAL_BASE = 126, 127, 128
SWEEP_S = 0.05  # for a scheduler that signals a job's processes one by one
WITNESS_TIMEOUT_S = 2.0

_FORWARDED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")


class CommandError(GpuwhyError):
    """The command did not start. `status` is what a shell would give."""

    def __init__(self, program: str, code: int) -> None:
        missing = code == errno.ENOENT
        super().__init__(f"{program}: {'command not found' if missing else os.strerror(code)}.")
        self.status = EXIT_NOT_FOUND if missing else EXIT_CANNOT_RUN


def check_runnable(program: str) -> None:
    """Fail on a mistyped command before a file is made or replaced for it."""
    if not shutil.which(program):
        exists = shutil.which(program, os.F_OK) or (os.sep in program and Path(program).exists())
        raise CommandError(program, errno.EACCES if exists else errno.ENOENT)


def files_named(command: Sequence[str]) -> list[str]:
    """What may be the command's own files, also in `--config=a.yaml`, `sh -c "python a.py"` and `python -m a`."""
    pieces = [piece for word in command for piece in re.split(r"""[\s=,:;&|<>()'"]+""", word) if piece]
    modules = [f"{name.replace('.', os.sep)}.py" for flag, name in pairwise(pieces) if flag == "-m"]
    return [*command, *pieces, *modules, shutil.which(command[0]) or command[0]]


def run_command(command: Sequence[str], on_start: Callable[[int], None]) -> int:
    """The command's exit status, or minus the signal that ended it."""
    relay = _Relay()
    # A signal that is ignored here, as under nohup, stays ignored for the command.
    numbers = [n for name in _FORWARDED if signal.getsignal(n := getattr(signal, name)) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, relay.on_signal) for number in numbers}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, the status would be thrown away
    try:
        job = _spawn(command)
        relay.deliver_to(job)
        on_start(job.pid)
        return job.wait()
    finally:
        relay.close()
        for number, handler in handlers.items():
            signal.signal(number, handler)


def exit_like(status: int) -> NoReturn:
    """End as the command did. A shell stops a loop only for a child that Ctrl-C really killed."""
    try:
        sys.stderr.flush()
    except (OSError, AttributeError):
        sys.stderr = None  # or Python would fail to flush it again, and exit with 120
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # keep the command's core file
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(EXIT_SIGNAL_BASE - status if status < 0 else status)


def _spawn(command: Sequence[str]) -> subprocess.Popen[bytes]:
    try:
        try:
            return subprocess.Popen(command, env=os.environ, close_fds=False)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            script = shutil.which(command[0]) or command[0]  # with no #! line, which execvp gives to the shell
            return subprocess.Popen(["/bin/sh", script, *command[1:]], env=os.environ, close_fds=False)
    except OSError as error:
        raise CommandError(command[0], error.errno or errno.EACCES) from error


class _Relay:
    """Passes on the signals that were sent to this process alone.

    Ctrl-C, `kill %1` and schedulers signal the whole process group, the job included, and many programs take a second
    signal as an order to quit without saving. Only a bystander in the group can tell the two cases apart.
    """

    def __init__(self) -> None:
        self._job: subprocess.Popen[bytes] | None = None
        self._witness: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []

    def deliver_to(self, job: subprocess.Popen[bytes]) -> None:
        self._witness = _new_witness()
        self._job = job
        for number in self._early:
            job.send_signal(number)

    def on_signal(self, number: int, _frame: object) -> None:
        if self._job is None:
            self._early.append(number)
            return
        witness, self._witness = self._witness, _new_witness()
        time.sleep(SWEEP_S)
        with suppress(OSError):  # the job has ended, or runs as another user
            if _dismiss(witness) not in (-number, number) or os.getpgid(self._job.pid) != os.getpgrp():
                self._job.send_signal(number)

    def close(self) -> None:
        self._job = None
        _dismiss(self._witness)


def _new_witness() -> subprocess.Popen[bytes] | None:
    """A process that waits for the end of its input, or dies of a signal, without a core file."""
    script = f'trap "exit {signal.SIGQUIT:d}" QUIT; trap "exit {signal.SIGXCPU:d}" XCPU; read _; exit 0'
    try:
        return subprocess.Popen(
            ["/bin/sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    except OSError:
        return None


def _dismiss(witness: subprocess.Popen[bytes] | None) -> int | None:
    if witness is None:
        return None
    try:
        witness.communicate(timeout=WITNESS_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        witness.kill()
    return witness.returncode

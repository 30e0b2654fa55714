"""Runs the user's command as if nothing stood between it and the shell."""

import errno
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.recorder.signals import Relay

EXIT_CANNOT_RUN, EXIT_NOT_FOUND, EXIT_SIGNAL_BASE = 126, 127, 128


class CommandError(GpuwhyError):
    """The command did not start. `status` is what a shell would give."""

    def __init__(self, program: str, code: int) -> None:
        missing = code == errno.ENOENT
        advice = f" For a script, run `python {program}`." * program.endswith(".py")
        super().__init__(f"{program}: {'command not found' if missing else os.strerror(code)}.{advice}")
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
    """The command's exit status, or minus the signal that ended it. Signals that come after its end do nothing."""
    with closing(Relay(command)) as relay:
        job = _spawn(command)
        on_start(job.pid)
        return relay.wait_for(job)


def exit_like(status: int) -> NoReturn:
    """End as the command did. A shell stops a loop only for a child that Ctrl-C really killed."""
    sys.stderr.flush()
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

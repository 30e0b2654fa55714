"""What `gpuwhy run` does once its arguments are parsed: wait for the command, report, and end as it did."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from gpuwhy.api.record import Run
from gpuwhy.cli.output import EXIT_BAD_INPUT, tell, terminal_progress
from gpuwhy.cli.report import Report
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.recorder.run_command import CommandError, exit_like
from gpuwhy.recorder.session import Session
from gpuwhy.recorder.settings import Settings
from gpuwhy.recorder.signals import JOB_SIGNALS

_FAILED = 3  # above every gate's status
_SAME_KEY_PRESS_S = 0.2  # `timeout` sends its signal twice
_SHOW_CURSOR = "\x1b[?25h"


def supervise(words: list[str], output: Path | None, settings: Settings, make_report: Callable[[], Report]) -> NoReturn:
    session = Session(output, tell)
    try:
        # Checking the gates and prices loads Polars, whose 45 MB need not be held for as long as the job runs.
        gate_status = _in_a_fork(lambda: make_report().status_without_result)
        if gate_status is None:
            exit_like(EXIT_BAD_INPUT)
        status = session.record_command(words, settings)
    except GpuwhyError as error:
        tell(str(error))
        exit_like(error.status if isinstance(error, CommandError) else EXIT_BAD_INPUT)
    except KeyboardInterrupt:  # before the command began
        exit_like(-signal.SIGINT)
    if session.file:
        report = partial(_report, Run(session, Path(words[0]).name), make_report)
        if (outcome := _in_a_fork(report, shielded=True)) is None:
            session.keep()
            tell(f"The report was not finished. The recording is kept in {session.file}")
        else:
            gate_status = outcome
    elif gate_status:
        tell("The gates cannot be judged, since nothing was recorded.")
    session.discard()  # to die of the command's signal leaves no time to clean up
    exit_like(status or gate_status)


def _in_a_fork(work: Callable[[], int], *, shielded: bool = False) -> int | None:
    """The work's status, or None if it failed. Not even running out of memory there changes the command's status.

    Only a second Ctrl-C stops work that is `shielded`.
    """
    child = None
    if sys.stdout is sys.__stdout__:  # a program that captures the output would not see a fork's
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, the status would be thrown away
        with suppress(OSError):
            child = os.fork()
    if shielded and child == 0:
        signal.pthread_sigmask(signal.SIG_BLOCK, JOB_SIGNALS)  # Polars would put its own handler on an ignored INT
    if child:
        if shielded and signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            _kill_on_second_interrupt(child)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if shielded:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        if status < 0 and sys.stderr.isatty():
            print(_SHOW_CURSOR, file=sys.stderr)  # which its progress bar may have hidden
        return status if 0 <= status < _FAILED else None
    status = _FAILED
    try:
        status = work()
    except Exception as error:
        tell(str(error))
    finally:
        if child == 0:
            sys.stderr.flush()
            os._exit(status)
    return status if status < _FAILED else None


def _kill_on_second_interrupt(child: int) -> None:
    first_s = None

    def on_interrupt(*_: object) -> None:
        nonlocal first_s
        if first_s is None:
            first_s = time.monotonic()
            tell("The command has ended, and its report is on the way. Ctrl-C again skips it.")
        elif time.monotonic() - first_s > _SAME_KEY_PRESS_S:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)

    signal.signal(signal.SIGINT, on_interrupt)


def _report(run: Run, make_report: Callable[[], Report]) -> int:
    """The gates' status."""
    with terminal_progress():
        diagnosis = run.diagnosis
    report = make_report()
    if not report.as_json:
        print(file=sys.stderr)
    return report.status_after(diagnosis, to_stderr=True)

"""What `gpuwhy run` does once its arguments are parsed: wait for the command, report, and end as it did."""

import os
import signal
import sys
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

_FAILED = 3  # above every gate's status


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
    except KeyboardInterrupt:  # before the command began, or after it ended
        exit_like(-signal.SIGINT)
    if session.file and sys.stderr:
        with suppress(KeyboardInterrupt):
            outcome = _in_a_fork(partial(_report, Run(session, Path(words[0]).name), make_report, gate_status))
            if outcome is None:
                session.keep()
                tell(f"The report failed. The recording is kept in {session.file}")
            else:
                gate_status = outcome
    elif gate_status:
        tell("The gates cannot be judged, since nothing was recorded.")
    session.discard()  # a signal may end this process before it can clean up
    exit_like(status or gate_status)


def _in_a_fork(work: Callable[[], int]) -> int | None:
    """The work's status, or None if it failed. Not even running out of memory there changes the command's status."""
    child = None
    if sys.stdout is sys.__stdout__:  # a program that captures the output would not see a fork's
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, the status would be thrown away
        with suppress(OSError):
            child = os.fork()
    if child:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return status if 0 <= status < _FAILED else None
    status = _FAILED
    try:
        status = work()
    except Exception as error:
        tell(str(error))
    finally:
        if child == 0:
            with suppress(OSError, AttributeError):
                sys.stderr.flush()
            os._exit(status)
    return status if status < _FAILED else None


def _report(run: Run, make_report: Callable[[], Report], status_unread: int) -> int:
    """The gates' status."""
    try:
        with terminal_progress():
            diagnosis = run.diagnosis
        report = make_report()
        if not report.as_json:
            print(file=sys.stderr)
        return report.status_after(diagnosis, to_stderr=True)
    except (BrokenPipeError, SystemExit):  # nobody is reading; Rich exits on that
        return status_unread

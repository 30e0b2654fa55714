"""What `gpuwhy run` does once its arguments are parsed: wait for the command, report, and end as it did."""

import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from gpuwhy.api.record import Run
from gpuwhy.cli.output import EXIT_BAD_INPUT, tell, terminal_progress, write_utf8
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.recorder.process import python_calling
from gpuwhy.recorder.run_command import CommandError, exit_like
from gpuwhy.recorder.session import Session
from gpuwhy.recorder.settings import Settings

_NO_REPORT = 3  # above every gate's status


@dataclass(frozen=True)
class RunOptions:
    """They travel as JSON, in which paths become text."""

    output: Path | str | None
    settings: dict[str, Any]  # the keywords of Settings
    report: dict[str, Any]  # and those of Report
    status_without_report: int


def supervise_in_fresh_interpreter(words: list[str], options: RunOptions) -> NoReturn:
    """Checking the gates and prices loads Polars, whose 45 MB need not be held for as long as the job runs."""
    if _has_own_streams():
        with suppress(OSError):
            os.execv(sys.executable, [*python_calling(__name__), json.dumps(asdict(options), default=str), *words])
    _supervise(words, options)


def main() -> None:
    write_utf8()
    _supervise(sys.argv[2:], RunOptions(**json.loads(sys.argv[1])))


def _supervise(words: list[str], options: RunOptions) -> NoReturn:
    session = Session(Path(options.output) if options.output else None, tell)
    try:
        status = session.record_command(words, Settings(**options.settings))
    except GpuwhyError as error:
        tell(str(error))
        exit_like(error.status if isinstance(error, CommandError) else EXIT_BAD_INPUT)
    except KeyboardInterrupt:  # before the command began, or after it ended
        exit_like(-signal.SIGINT)
    gate_status = options.status_without_report
    if session.file and sys.stderr:
        with suppress(KeyboardInterrupt):
            report = partial(_report, Run(session, Path(words[0]).name), options)
            if 0 <= (outcome := _in_a_fork(report) if _has_own_streams() else report()) < _NO_REPORT:
                gate_status = outcome
            else:
                session.keep()
                tell(f"The report failed. The recording is kept in {session.file}")
    elif gate_status:
        tell("The gates cannot be judged, since nothing was recorded.")
    session.discard()  # a signal may end this process before it can clean up
    exit_like(status or gate_status)


def _has_own_streams() -> bool:
    """False when a program that captures the output has called the command, and must live on to read it."""
    return sys.stdout is sys.__stdout__


def _in_a_fork(work: Callable[[], int]) -> int:
    """So that not even running out of memory on a long recording changes the command's status."""
    try:
        child = os.fork()
    except OSError:
        return work()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    status = _NO_REPORT
    try:
        status = work()
        sys.stderr.flush()
    finally:
        os._exit(status)


def _report(run: Run, options: RunOptions) -> int:
    """The gates' status, or _NO_REPORT."""
    from gpuwhy.cli.report import Report

    try:
        with terminal_progress():
            diagnosis = run.diagnosis
        report = Report(**options.report)
        if not report.as_json:
            print(file=sys.stderr)
        return report.status_after(diagnosis, to_stderr=True)
    except (BrokenPipeError, SystemExit):  # nobody is reading; Rich exits on that
        return options.status_without_report
    except Exception as error:
        tell(str(error))
        return _NO_REPORT

"""Recording: a block of Python, a command, or whatever runs on the machine.

Nothing here loads Polars until a recording is read.
"""

import os
import sys
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.recorder import mailbox as marks
from gpuwhy.recorder.settings import DEFAULT_INTERVAL_S, Destination, Settings

if TYPE_CHECKING:
    from gpuwhy.analysis.diagnosis import Diagnosis
    from gpuwhy.model.telemetry import Telemetry
    from gpuwhy.recorder.process import RecorderProcess

# These need the GPU's performance counters for themselves.
_PROFILERS = ("ncu", "nsys", "nvprof", "nv-nsight-cu-cli")


class Run:
    """A recording. While it is still being made, `telemetry` and `diagnosis` give what there is so far."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.failure: str | None = None  # why the recording is missing or cut short
        self._file: Path | None = None
        self._title = "this run"
        self._finished = False
        self._remove_scratch: weakref.finalize[..., Run] | None = None
        self._telemetry: Telemetry | None = None
        self._diagnosis: Diagnosis | None = None

    @property
    def recorded(self) -> bool:
        return self._file is not None

    @property
    def telemetry(self) -> "Telemetry":
        from gpuwhy.api.read import read

        if self._file is None:
            raise GpuwhyError(f"Nothing was recorded. {self.failure}")
        telemetry = self._telemetry or replace(read(self._file), source=str(self.path or self._title))
        self._telemetry = telemetry if self._finished else None
        return telemetry

    @property
    def diagnosis(self) -> "Diagnosis":
        from gpuwhy.api.diagnose import diagnose

        diagnosis = self._diagnosis or diagnose(self.telemetry)
        self._diagnosis = diagnosis if self._finished else None
        return diagnosis

    def __repr__(self) -> str:
        return str(self.diagnosis) if self.recorded else f"Nothing was recorded. {self.failure}"

    def _repr_html_(self) -> str | None:
        return self.diagnosis._repr_html_() if self.recorded else None


def mark(name: str) -> None:
    """Name the phase that begins now. Outside `record()` and `gpuwhy run` this does nothing."""
    marks.send(str(name))


@contextmanager
def record(
    path: str | os.PathLike[str] | None = None,
    *,
    interval_s: float = DEFAULT_INTERVAL_S,
    overwrite: bool = False,
    profiling: bool = True,
) -> Iterator[Run]:
    """Record the GPUs while the block runs: `with gpuwhy.record() as run: ...`, then `print(run.diagnosis)`.

    With a `path` the recording is kept there. With no driver the block still runs, after a warning.
    `profiling=False` leaves the performance counters to a profiler such as Nsight.
    """
    program = Path(sys.executable).name
    settings = Settings(interval_s, profiling=profiling, program=program, job_pid=os.getpid(), replace=overwrite)
    run = Run(None if path is None else Path(path))
    with _recording(run, settings, sys.argv[:1], lambda message: warnings.warn(message, RuntimeWarning, stacklevel=6)):
        yield run


def record_command(
    command: Sequence[str], path: Path | None, settings: Settings, warn: Callable[[str], None]
) -> tuple[int, Run]:
    """Run a command under the recorder. Its status is negative if a signal ended it."""
    from gpuwhy.recorder.run_command import check_runnable, files_named, run_command

    check_runnable(command[0])
    program = Path(command[0]).name
    settings = replace(settings, program=program, profiling=settings.profiling and program not in _PROFILERS)
    run = Run(path)
    run._title = program
    with _recording(run, settings, [*files_named(command), "-"], warn) as recorder:
        status = run_command(command, os.environ, recorder.follow if recorder else lambda _pid: None)
    return status, run


def discard_scratch(run: Run) -> None:
    """Remove a recording that was given no path, for a process that will not live to do so at exit."""
    if run._remove_scratch:
        run._remove_scratch()


def keep_scratch(run: Run) -> Path | None:
    """Leave the recording on disk even if it was given no path, and say where."""
    if run._remove_scratch:
        run._remove_scratch.detach()
    return run._file


def record_machine(path: Path | None, settings: Settings, on_start: Callable[[], None]) -> None:
    """Record in this process, to standard output if there is no path, until a signal, the duration or the job's end."""
    import signal

    import psutil

    from gpuwhy.recorder.sampler import Sampler

    if settings.job_pid is not None and not (0 < settings.job_pid < 2**31 and psutil.pid_exists(settings.job_pid)):
        raise GpuwhyError(f"No process has the id {settings.job_pid}. Look it up with ps or nvidia-smi.")
    destination = Destination(path, overwrite=settings.replace) if path else None
    try:
        sampler = Sampler(destination.descriptor if destination else sys.stdout.fileno(), settings)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:  # scripts stop it with kill -INT
                signal.signal(number, lambda *_: sampler.stop_soon())
        sampler.run(on_start)
    finally:
        if destination:
            destination.close()


@contextmanager
def _recording(
    run: Run, settings: Settings, inputs: Sequence[str], warn: Callable[[str], None]
) -> Iterator["RecorderProcess | None"]:
    """Only a bad path raises. Whatever else goes wrong is a warning, and the block runs."""
    owner = os.getpid()
    recorder = _start(run, settings, inputs)
    if recorder is None:
        warn(f"Running without a recording. {run.failure}")
        yield None
        return
    _set_mailboxes([*marks.mailboxes(os.environ), recorder.mailbox])
    try:
        yield recorder
    finally:
        if os.getpid() == owner:  # a fork that leaves the block must not end its parent's recording
            _set_mailboxes([path for path in marks.mailboxes(os.environ) if path != recorder.mailbox])
            recorder.stop()
            run.failure, run._finished = recorder.failure, True
            if run.failure:
                warn(run.failure)


def _start(run: Run, settings: Settings, inputs: Sequence[str]) -> "RecorderProcess | None":
    from gpuwhy.recorder.process import RecorderProcess

    try:
        path = run.path or _scratch_file(run)
    except OSError as error:
        run.failure = f"No temporary file could be made ({error}). Set TMPDIR, or give the recording a path."
        return None
    destination = Destination(path, overwrite=settings.replace or run.path is None, inputs=inputs)
    try:
        recorder = RecorderProcess(destination.descriptor, settings)
    finally:
        destination.close()
    run.failure = recorder.failure
    run._file = path.absolute() if recorder.started else None
    return recorder if recorder.started else None


def _scratch_file(run: Run) -> Path:
    """A file that lasts as long as `run` does."""
    descriptor, name = tempfile.mkstemp(prefix="gpuwhy-", suffix=".gpuwhy")
    os.close(descriptor)
    run._remove_scratch = weakref.finalize(run, _remove_own, Path(name), os.getpid())
    return Path(name)


def _remove_own(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            path.unlink()


def _set_mailboxes(paths: Sequence[str | None]) -> None:
    if joined := os.pathsep.join(filter(None, paths)):
        os.environ[marks.VARIABLE] = joined
    else:
        os.environ.pop(marks.VARIABLE, None)

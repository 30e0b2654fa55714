"""One recording from its start to its end: of a block of Python, a command, or whatever runs on the machine."""

import os
import signal
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.output_file import TRACE, check_output
from gpuwhy.recorder.mailbox import announced
from gpuwhy.recorder.probe_start import ask_for_trace, probing
from gpuwhy.recorder.process import RecorderProcess
from gpuwhy.recorder.recording_file import InUseError, claimed, own_name, trace_beside
from gpuwhy.recorder.run_command import check_runnable, files_named, run_command
from gpuwhy.recorder.settings import LONGEST_ENDING_S, Settings
from gpuwhy.recorder.signals import ignore_signals

# These need the GPU's performance counters for themselves.
_PROFILERS = ("ncu", "nsys", "nvprof", "nv-nsight-cu-cli")


class Session:
    """A recording beside a job. Without a `path` it is a temporary file, which lasts as long as this object."""

    def __init__(self, path: Path | None, warn: Callable[[str], None]) -> None:
        self.path, self._warn = path, warn
        self.file: Path | None = None  # once something is recorded
        self.failure: str | None = None  # why the recording is missing or cut short
        self.trace: Path | None = None  # once one is taken
        self.finished = False
        self._remove_scratch: weakref.finalize[..., Session] | None = None
        self._lock = ExitStack()

    def record_command(self, command: Sequence[str], settings: Settings) -> int:
        """The command's status, which is negative if a signal ended it."""
        check_runnable(command[0])
        program = Path(command[0]).name
        settings = replace(settings, program=program, profiling=settings.profiling and program not in _PROFILERS)
        inputs = [*files_named(command), "-"]
        if settings.trace and self.path and os.path.lexists(trace_beside(self.path)):
            check_output(trace_beside(self.path), TRACE, inputs, force=settings.overwrite)
        with self.recording(settings, inputs, stays_locked=True) as recorder:
            path = trace_beside(self.file) if settings.trace and self.file else None
            earlier = path and _identity(path)
            if path and recorder and recorder.probe_folder:
                ask_for_trace(recorder.probe_folder, os.path.realpath(path))
            status = run_command(command, recorder.follow if recorder else lambda _pid: None)
            if recorder:
                recorder.job_exited(status)
            self.trace = path if path and _identity(path) not in (earlier, None) else None
            return status

    @contextmanager
    def recording(
        self, settings: Settings, inputs: Sequence[str], *, stays_locked: bool = False
    ) -> Iterator[RecorderProcess | None]:
        """Only a bad path raises. Whatever else goes wrong is a warning, and the block runs.

        The file is locked while it is written, or with `stays_locked` until `discard`, so that it can be read first.
        """
        owner, asked_for = os.getpid(), self.path
        recorder = self._start(settings, inputs)
        if not (recorder and stays_locked):
            self._lock.close()
        if recorder and asked_for and self.path != asked_for:
            self._warn(f"{InUseError(asked_for)} This one records to {self.path}")
        if recorder is None:
            self._warn(f"Running without a recording. {self.failure}")
            yield None
            return
        try:
            with announced(recorder.mailbox), probing(recorder.probe_folder, this_process=settings.job_pid == owner):
                yield recorder
        finally:
            if os.getpid() == owner:  # a fork that leaves the block must not end its parent's recording
                recorder.stop()
                self.failure, self.finished = recorder.failure, True
                if self.failure:
                    self._warn(self.failure)

    def keep(self) -> None:
        """Leave a temporary recording on disk."""
        if self._remove_scratch:
            self._remove_scratch.detach()

    def discard(self) -> None:
        """Remove a temporary recording now, and let go of any other."""
        self._lock.close()
        if self._remove_scratch:
            self._remove_scratch()

    def _start(self, settings: Settings, inputs: Sequence[str]) -> RecorderProcess | None:
        try:
            path = self.path or self._scratch_file()
        except OSError as error:
            self.failure = f"No temporary file could be made ({error}). Set TMPDIR, or give the recording a path."
            return None
        claim = partial(claimed, inputs=inputs, force=settings.overwrite, is_scratch=self.path is None)
        try:
            descriptor = self._lock.enter_context(claim(path))
        except InUseError:  # by another rank, whose job would wait for this one for ever
            path = self.path = own_name(path)
            descriptor = self._lock.enter_context(claim(path))
        recorder = RecorderProcess(descriptor, settings)
        self.failure, self.file = recorder.failure, path.absolute() if recorder.started else None
        return recorder if recorder.started else None

    def _scratch_file(self) -> Path:
        descriptor, name = tempfile.mkstemp(prefix="gpuwhy-", suffix=".gpuwhy")
        os.close(descriptor)
        self._remove_scratch = weakref.finalize(self, _remove_own, Path(name), os.getpid())
        return Path(name)


def record_machine(path: Path | None, settings: Settings, on_start: Callable[[], None]) -> None:
    """Record in this process, to standard output if there is no path, until a signal, the duration or the job's end."""
    import psutil

    from gpuwhy.recorder.sampler import Sampler

    if settings.job_pid is not None and not (0 < settings.job_pid < 2**31 and psutil.pid_exists(settings.job_pid)):
        raise GpuwhyError(f"No process has the id {settings.job_pid}. Look it up with ps or nvidia-smi.")
    with claimed(path, (), force=settings.overwrite) if path else nullcontext(sys.stdout.fileno()) as descriptor:
        sampler = Sampler(descriptor, settings)
        _stop_on_signals(sampler.stop_soon)
        try:
            sampler.run(on_start)
        finally:
            if sampler.is_stuck:
                _end_by_force_later()


def _stop_on_signals(stop: Callable[[], None]) -> None:
    """The others, such as USR1, are a scheduler's warnings to a job that goes on."""
    endings = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    heeded = [number for number in endings if signal.getsignal(number) != signal.SIG_IGN]
    ignore_signals()

    def on_signal(*_: object) -> None:
        stop()
        _end_by_force_later()

    for number in (*heeded, signal.SIGINT):  # a script's background job starts with INT ignored, yet is stopped by it
        signal.signal(number, on_signal)


def _end_by_force_later() -> None:
    """The kernel's alarm works even if the last write blocks, or the driver's exit handlers do."""
    if signal.signal(signal.SIGALRM, signal.SIG_DFL) != signal.SIG_DFL:
        signal.alarm(LONGEST_ENDING_S)


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return path.stat().st_ino, path.stat().st_mtime_ns
    return None


def _remove_own(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        for file in (path, trace_beside(path)):
            with suppress(OSError):
                file.unlink()

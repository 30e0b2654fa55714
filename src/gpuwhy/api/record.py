"""Recording a block of Python. Nothing here loads Polars until a recording is read."""

import os
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwhy.argument_types import checks_types
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note
from gpuwhy.recorder.mailbox import send_mark
from gpuwhy.recorder.settings import DEFAULT_INTERVAL_S, Settings

if TYPE_CHECKING:
    from gpuwhy.analysis.diagnosis import Diagnosis
    from gpuwhy.model.telemetry import Telemetry
    from gpuwhy.recorder.session import Session


class Run:
    """A recording. While it is still being made, `telemetry` and `diagnosis` give what there is so far."""

    def __init__(self, session: "Session", title: str = "this run") -> None:
        self.path = session.path
        self._session, self._source = session, str(session.path or title)
        self._telemetry: Telemetry | None = None
        self._diagnosis: Diagnosis | None = None

    @property
    def failure(self) -> str | None:
        """Why the recording is missing or cut short."""
        return self._session.failure

    @property
    def recorded(self) -> bool:
        return self._session.file is not None

    @property
    def telemetry(self) -> "Telemetry":
        from gpuwhy.api.read import read

        telemetry = self._telemetry or replace(read(self._file), source=self._source)
        self._telemetry = telemetry if self._session.finished else None
        return telemetry

    @property
    def diagnosis(self) -> "Diagnosis":
        diagnosis = self._diagnosis or self._diagnose()
        self._diagnosis = diagnosis if self._session.finished else None
        return diagnosis

    def _diagnose(self) -> "Diagnosis":
        from gpuwhy.analysis.options import Options
        from gpuwhy.api.diagnose import diagnose_logs
        from gpuwhy.fixes.of_diagnosis import with_fixes
        from gpuwhy.recorder.recording_file import trace_beside

        def diagnose(*traces: Path) -> "Diagnosis":
            return with_fixes(diagnose_logs([self._file], {}, Options(), traces, source=self._source))

        if (trace := self._session.trace) is None:
            return diagnose()
        try:
            diagnosis = diagnose(trace)
        except GpuwhyError as error:
            diagnosis = diagnose()
            why = str(error) if self.path else str(error).replace(str(trace), "It")
            note = Note("trace_unavailable", f"The trace could not be used. {why}")
        else:
            if not self.path:
                return replace(diagnosis, source=f"{self._source}, its trace")
            both = shlex.join([str(self.path), str(trace_beside(self.path))])
            note = Note("trace_kept", f"The trace is kept. `gpuwhy diagnose {both}` gives this report again.")
        return replace(diagnosis, notes=(*diagnosis.notes, note))

    @property
    def _file(self) -> Path:
        if self._session.file is None:
            raise GpuwhyError(f"Nothing was recorded. {self.failure}")
        return self._session.file

    def __repr__(self) -> str:
        return str(self.diagnosis) if self.recorded else f"Nothing was recorded. {self.failure}"

    def _repr_html_(self) -> str | None:
        return self.diagnosis._repr_html_() if self.recorded else None


def mark(name: str) -> None:
    """Name the phase that begins now. Outside `record()` and `gpuwhy run` this does nothing."""
    send_mark(str(name))


@checks_types
@contextmanager
def record(
    path: str | os.PathLike[str] | None = None,
    *,
    interval_s: float = DEFAULT_INTERVAL_S,
    overwrite: bool = False,
    profiling: bool = True,
    probe: bool = True,
) -> Iterator[Run]:
    """Record the GPUs while the block runs: `with gpuwhy.record() as run: ...`, then `print(run.diagnosis)`.

    With a `path` the recording is kept there; it may hold {host}, {job} and {rank}.
    With no driver the block still runs, after a warning.
    `profiling=False` leaves the performance counters to a profiler such as Nsight. `probe=False` samples no Python
    stacks, so the diagnosis names no source lines.
    """
    from gpuwhy.recorder.recording_file import filled_in
    from gpuwhy.recorder.session import Session

    program = Path(sys.executable).name
    settings = Settings(
        interval_s, profiling=profiling, program=program, job_pid=os.getpid(), probe=probe, overwrite=overwrite
    )
    warn = partial(warnings.warn, category=RuntimeWarning, stacklevel=5)  # at the user's `with`
    session = Session(None if path is None else filled_in(Path(path)), warn)
    with session.recording(settings, inputs=sys.argv[:1]):
        yield Run(session)

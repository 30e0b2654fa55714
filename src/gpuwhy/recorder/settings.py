"""What to record, and where to."""

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.output_file import RECORDING, File, cannot_write, check_output

DEFAULT_INTERVAL_S = 0.1
SHORTEST_INTERVAL_S = 0.01
LONGEST_INTERVAL_S = 3600.0


@dataclass(frozen=True)
class Settings:
    interval_s: float = DEFAULT_INTERVAL_S
    duration_s: float | None = None
    profiling: bool = True
    program: str | None = None  # its name alone: arguments may hold secrets
    job_pid: int | None = None
    mailbox: str | None = None  # where marks arrive
    replace: bool = False  # empty the file first, once it is sure that there is something to record

    def __post_init__(self) -> None:
        if not SHORTEST_INTERVAL_S <= self.interval_s <= LONGEST_INTERVAL_S:
            raise GpuwhyError(
                f"The interval must be from {SHORTEST_INTERVAL_S:g} to {LONGEST_INTERVAL_S:g} seconds, "
                f"not {self.interval_s:g}."
            )
        if self.duration_s is not None and not self.duration_s > 0:
            raise GpuwhyError(f"The duration must be more than 0 seconds, not {self.duration_s:g}.")


class Destination:
    """The file of a recording, opened before anything starts so that a bad path costs nothing."""

    def __init__(self, path: Path, *, overwrite: bool, inputs: Iterable[File] = ()) -> None:
        self._is_new = not path.exists()
        # The job may name a recording that is yet to be made, as to copy it.
        check_output(path, RECORDING, () if self._is_new else inputs, force=overwrite)
        self.path = Path(os.path.realpath(path))
        try:
            creating = os.O_CREAT | os.O_EXCL if self._is_new else 0
            self.descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | creating, 0o666)
        except OSError as error:
            raise cannot_write(path, error) from None

    def close(self) -> None:
        """A file made for a recording that never began would only be in the way of the next try."""
        if self._is_new and not os.fstat(self.descriptor).st_size:
            self.path.unlink(missing_ok=True)
        os.close(self.descriptor)


def empty(descriptor: int) -> None:
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.ftruncate(descriptor, 0)

"""Names and opens a recording's file, so that no two recorders write to one."""

import errno
import os
import re
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.output_file import RECORDING, cannot_write, check_output

# The innermost launcher first: torchrun and mpirun run inside a scheduler's task.
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID", "JOB_COMPLETION_INDEX")
_JOBS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")
_PLACEHOLDER = re.compile(r"\{(host|job|rank)\}")
_MAKERS_LEAD_S = 0.2  # between making a file and locking it
_FIRST_FREE_DESCRIPTOR = 3


class InUseError(GpuwhyError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is being written by another recorder. Give each its own name, with {{host}}, {{job}} or {{rank}}."
        )


def filled_in(path: Path) -> Path:
    """With values for {host}, {job} and {rank}. A folder that is named by them is made, since nobody else can."""
    values = {"host": socket.gethostname(), "job": _first_set(_JOBS, os.getpid()), "rank": _first_set(_RANKS, 0)}
    filled = Path(_PLACEHOLDER.sub(lambda match: values[match[1]].replace(os.sep, "_"), str(path)))
    if filled.parent != path.parent:
        try:
            filled.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise cannot_write(filled, error) from None
    return filled


def own_name(path: Path) -> Path:
    """Beside a path that another recorder has taken."""
    return path.with_name(f"{path.stem}.{socket.gethostname()}-{os.getpid()}{path.suffix}")


def trace_beside(recording: Path) -> Path:
    return Path(f"{str(recording).removesuffix('.gpuwhy')}.trace.json")


@contextmanager
def claimed(path: Path, inputs: Sequence[str], *, force: bool, is_scratch: bool = False) -> Iterator[int]:
    """A descriptor, locked for as long as any copy of it is open. The sampler empties the file, once it can record."""
    real = Path(os.path.realpath(path))
    if not (os.path.isfile(path) and os.access(path, os.W_OK)):  # noqa: PTH113 (Path.is_file may raise)
        check_output(path, RECORDING, force=True)
    try:
        descriptor, is_new = _open(real)
    except OSError as error:
        raise cannot_write(path, error) from None
    try:
        if not _lock(descriptor, is_new=is_new or is_scratch):
            raise InUseError(path)
        if not is_new:  # a job may name its recording-to-be
            check_output(path, RECORDING, inputs, force=force or is_scratch)
        try:
            yield descriptor
        finally:
            if is_new and not os.fstat(descriptor).st_size:  # it would only be in the way of the next try
                real.unlink(missing_ok=True)
    finally:
        os.close(descriptor)


def _first_set(variables: Sequence[str], otherwise: int) -> str:
    return next(filter(None, map(os.environ.get, variables)), str(otherwise))


def _open(path: Path) -> tuple[int, bool]:
    """The descriptor, and whether the file is new."""
    import fcntl

    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
    try:
        descriptor, is_new = os.open(path, flags | os.O_EXCL, 0o666), True
    except FileExistsError:
        descriptor, is_new = os.open(path, flags, 0o666), False
    try:  # it must not take the place of a closed standard stream
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE_DESCRIPTOR), is_new
    finally:
        os.close(descriptor)


def _lock(descriptor: int, *, is_new: bool) -> bool:
    """False if another recorder has the file. One that made it comes first. A disk with no locks lets everyone in."""
    import fcntl

    if not (is_new or os.fstat(descriptor).st_size):
        time.sleep(_MAKERS_LEAD_S)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    with suppress(OSError):
        return os.fstat(descriptor).st_nlink > 0  # its maker had nothing to record, and removed it
    return False

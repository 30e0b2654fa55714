"""The one rule for outputs: a file is written whole or not at all, and never over an input or a user's other data."""

import errno
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuwhy.model.errors import GpuwhyError

File = str | os.PathLike[str]

_HEAD_BYTES = 1 << 16


class Kind(NamedTuple):
    """A kind of output, and how to know an earlier one from its content."""

    noun: str
    is_earlier: Callable[[Path], bool]
    is_costly: bool = False  # it takes minutes to make, so it needs a regular file, and replaces none unless forced


def starts_like(pattern: bytes) -> Callable[[Path], bool]:
    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL) is not None

    return matches


HTML = Kind("HTML", starts_like(rb'<!DOCTYPE html>.{,1000}<meta name="generator" content="gpuwhy '))
MARKDOWN = Kind("Markdown", starts_like(rb"### .*\n\| (GPU \| Model \| Bottleneck|Figure \| Before \| After) \|"))
FLEET_TABLE = Kind("a fleet's table", starts_like(rb"name,gpu_count,gpu_hours,"))
METRICS = Kind("metrics", starts_like(rb"# HELP gpuwhy_"))
NOTE = Kind("a note", starts_like(rb"<!-- gpuwhy note -->|X-Generator: gpuwhy note"))
RECORDING = Kind("a recording", starts_like(rb'\{"gpuwhy_recording"'), is_costly=True)
TRACE = Kind("a trace", starts_like(rb'\s*\{\s*"schemaVersion"'), is_costly=True)
PROFILE = Kind("a profile", starts_like(rb'\{\s*"gpuwhy_profile"'), is_costly=True)
MEASUREMENTS = Kind("measurements", starts_like(rb'\{"gpuwhy_measurements"'), is_costly=True)


def is_report(path: Path) -> bool:
    """Whether gpuwhy wrote this as a report. One that lies among logs must not be read as another."""
    with suppress(OSError):
        return any(kind.is_earlier(path) for kind in (FLEET_TABLE, HTML, MARKDOWN, METRICS, NOTE))
    return False


def check_output(path: File, kind: Kind, inputs: Iterable[File | None] = (), *, force: bool = False) -> None:
    """Refuse a path that cannot or may not be written. Call it before the work, so that a bad path costs nothing.

    An empty file or an earlier output of the kind may be replaced, and with `force` anything but an input.
    """
    path = Path(path)
    try:
        cause = _why_not_writable(path, needs_file=kind.is_costly) or _why_kept(path, kind, inputs, force)
    except OSError as error:
        raise cannot_write(path, error) from None
    if cause:
        raise GpuwhyError(f"{path} {cause}")


def write_output(
    path: File, kind: Kind, chunks: Iterable[bytes], inputs: Iterable[File | None] = (), *, force: bool = False
) -> None:
    """Write to a path that `check_output` allows. If that fails, as on a full disk, an earlier file is as it was."""
    path = Path(path)
    check_output(path, kind, inputs, force=force)
    try:
        descriptor = _own_descriptor(path)
        if descriptor is None and (path.is_file() or not path.exists()):
            _replace(Path(os.path.realpath(path)), chunks)  # a link stays a link
        else:
            print(end="", flush=True)  # what was printed before comes first
            with path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as stream:
                stream.writelines(chunks)
    except OSError as error:
        raise cannot_write(path, error) from None


def cannot_write(path: File, error: OSError) -> GpuwhyError:
    return GpuwhyError(f"{path} cannot be written: {error.strerror or error}. Choose another place.")


def _lies_in(path: File, folder: File) -> bool:
    return any(_is_same(parent, Path(folder)) for parent in Path(os.path.realpath(path)).parents)


def _why_not_writable(path: Path, *, needs_file: bool) -> str | None:
    if path.is_dir():
        return "is a folder, not a file. Give a file's name."
    is_stream = path.is_fifo() or path.is_char_device() or _own_descriptor(path) is not None
    if (needs_file and str(path) == "-") or (path.exists() and not path.is_file() and (needs_file or not is_stream)):
        return "is not a file. Give a file's name."
    with suppress(FileNotFoundError):
        path.stat()  # raises for a loop of links, or a file where a folder should be
    folder = Path(os.path.realpath(path)).parent if path.is_symlink() else path.parent
    if not (path.exists() or folder.is_dir()):
        return f"cannot be written: there is no folder {folder}. Make it first."
    if _own_descriptor(path) is None and not os.access(path if path.exists() else folder, os.W_OK):
        return "cannot be written: permission denied. Choose another place."
    return None


def _why_kept(path: Path, kind: Kind, inputs: Iterable[File | None], force: bool) -> str | None:
    if path.exists() and not path.is_file():  # a pipe or a terminal holds nothing to lose
        return None
    given = [Path("/dev/stdin" if name == "-" else name) for one in inputs if one for name in _files_meant(one)]
    if any(_is_same(path, one) for one in given):
        return "is also an input or another output, and would be replaced. Give another name."
    if not path.exists():
        return None
    # A file that the shell opened for us, as with `--html /dev/stdout >> log`, is only added to.
    is_added_to = not kind.is_costly and _own_descriptor(path) is not None
    is_users = not is_added_to and path.stat().st_size > 0 and not kind.is_earlier(path)
    if is_users and (folder := next((one for one in given if _lies_in(path, one)), None)):
        return f"is also an input, since it lies in {folder}, so it is left alone. Give another name."
    if kind.is_costly and not force:
        return "exists. Choose another name, or pass --force (overwrite=True in Python) to replace it."
    if is_users and not force:
        advice = "Give another name, remove it, or give the command --force."
        return f"exists and is not {kind.noun} from gpuwhy, so it is left alone. {advice}"
    return None


def _files_meant(given: File) -> set[str]:
    """An input may name its file as in model.py:build or sqlite:///study.db."""
    name = os.fspath(given)
    return {name, re.sub(r"(?<=\.py):\w+$", "", name), name.removeprefix("sqlite:///")}


def _is_same(one: Path, other: Path) -> bool:
    """By any alias. `other` may be any word of a command line."""
    try:
        return one.samefile(other)
    except FileNotFoundError:
        return os.path.realpath(one) == os.path.realpath(other)
    except (OSError, ValueError):
        return False


def _own_descriptor(path: Path) -> int | None:
    """The open file that /dev/stdout or /dev/fd/3 stands for. Opening it anew would lose its position."""
    numbered: Sequence[int] = [int(path.name)] if path.parent.name == "fd" and path.name.isdecimal() else []
    for descriptor in (*numbered, 1, 2):
        with suppress(OSError, OverflowError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _replace(target: Path, chunks: Iterable[bytes]) -> None:
    if target.exists() and not os.access(target.parent, os.W_OK):
        _overwrite(target, b"".join(chunks))
        return
    draft = target.with_name(f".gpuwhy-{os.urandom(6).hex()}")  # hidden, so no reader of the folder takes it
    try:
        with draft.open("xb") as file:
            if target.exists():
                _copy_access(target, draft)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())  # a network disk may say only now that it is full
        try:
            draft.replace(target)
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.EPERM):  # mounted into a container; another user's in /tmp
                raise
            _overwrite(target, draft.read_bytes())
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(earlier: Path, draft: Path) -> None:
    status = earlier.stat()
    with suppress(OSError):  # some disks keep no modes, and only root can give a file away
        draft.chmod(stat.S_IMODE(status.st_mode))
        if sys.platform != "win32":
            os.chown(draft, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)


def _overwrite(target: Path, content: bytes) -> None:
    """For a file that may be written but not renamed over. It grows first, which is what a full disk stops."""
    size = target.stat().st_size
    try:
        with target.open("ab") as file:
            file.write(content[size:])
    except OSError:
        os.truncate(target, size)
        raise
    with target.open("r+b") as file:
        file.write(content[:size])
        file.truncate(len(content))

"""Tells a trace by its content. Runs before every diagnosis, so it imports nothing heavy."""

import gzip
import re
import zlib
from pathlib import Path
from typing import BinaryIO, Literal, cast

TraceFormat = Literal["kineto", "nsys-sqlite", "nsys-csv", "nsys-report"]

HEAD_BYTES = 1 << 16
PROFILE_AGAIN = (
    "Profile again with torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], "
    "record_shapes=True) around a few steps on the GPU, and let export_chrome_trace finish."
)
NSYS_AGAIN = "Profile again with `nsys profile --trace=cuda,nvtx --export=sqlite COMMAND` and pass the .sqlite file."
NSYS_CSV_HEADER = re.compile(r"^(?=.*\bstart ?\(\w+\))(?=.*\bduration ?\(\w+\)).*\b(strm|grd ?x)\b.*", re.I | re.M)

_TITLE_CHARACTERS = 4096  # nsys prints a few lines of its own before the header
_GZIP, _ZSTANDARD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_KINETO_KEYS = re.compile(r'"(traceEvents|deviceProperties|distributedInfo)"\s*:|"ph"\s*:\s*"\w"')
_KINETO_START = re.compile(r'\{\s*"schemaVersion"\s*:\s*1\s*(,|$)')


def opened(path: Path) -> BinaryIO:
    """The file's content, decompressed."""
    with path.open("rb") as file:
        magic = file.read(4)
    if magic.startswith(_GZIP):
        return cast(BinaryIO, gzip.open(path))
    if magic == _ZSTANDARD:
        import zstandard

        return cast(BinaryIO, zstandard.ZstdDecompressor().stream_reader(path.open("rb"), read_across_frames=True))
    return path.open("rb")


def as_text(content: bytes) -> str:
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return content.decode("utf-16", errors="replace")
    return content.decode("utf-8-sig", errors="replace")


def trace_format(path: Path) -> TraceFormat | None:
    """None for anything else, and for a pipe, which looking at would consume."""
    head = head_of(path)
    if head.startswith(b"SQLite format 3\0"):
        return "nsys-sqlite"
    if head and path.suffix in (".nsys-rep", ".qdrep"):
        return "nsys-report"
    text = as_text(head).lstrip()
    if text.startswith(("{", "[")) and (_KINETO_KEYS.search(text) or _KINETO_START.match(text)):
        return "kineto"
    return "nsys-csv" if NSYS_CSV_HEADER.search(text[:_TITLE_CHARACTERS].replace("\r", "\n")) else None


def trace_files(path: Path) -> list[Path]:
    """The trace itself, or those in a folder."""
    if not path.is_dir():
        return [path] if trace_format(path) else []
    try:
        formats = {file: trace_format(file) for file in sorted(path.iterdir()) if not file.name.startswith(".")}
    except OSError:
        return []
    formats = {
        file: found for file, found in formats.items() if found != "nsys-sqlite" or b"StringIds" in head_of(file)
    }
    exports = [file for file, found in formats.items() if found not in (None, "nsys-report")]
    # `nsys stats` leaves the database beside the CSV that it makes from it.
    databases = tuple(f"{file.stem}_" for file in exports if formats[file] == "nsys-sqlite")
    exports = [file for file in exports if not (formats[file] == "nsys-csv" and file.name.startswith(databases))]
    return exports or [file for file, found in formats.items() if found]


def head_of(path: Path) -> bytes:
    """The start of a regular file, decompressed; empty for anything else."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        if head.startswith(_GZIP):  # unlike gzip.open, this gives what there is of a file that was cut short
            return zlib.decompressobj(wbits=31).decompress(head, HEAD_BYTES)
        if head.startswith(_ZSTANDARD):
            return _zstandard_head(path)
    except (OSError, zlib.error):
        return b""
    return head


def _zstandard_head(path: Path) -> bytes:
    import zstandard

    try:
        with opened(path) as file:
            return file.read(HEAD_BYTES)
    except zstandard.ZstdError:
        return b""

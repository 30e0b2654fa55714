"""A log's bytes, however they were saved: compressed or not, in any common encoding, with any line ending."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, cast

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.readers import limits

HEAD_BYTES = 1 << 17  # what formats are recognised by
BLOCK_BYTES = 8 << 20
_LOOK_AHEAD_BYTES = 1 << 14
PARQUET = b"PAR1"
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_COLOUR_OR_CLEAR = rb"\x1b\[(?:[0-9;]*m|H|[23]?J)"
_TAIL_LINES = 20  # enough to know how wide a line's last value usually is


class Log:
    """One input. Text comes out as UTF-8 with "\\n" line ends and no NUL bytes."""

    def __init__(self, name: str, open_file: Callable[[], IO[bytes]], size_bytes: int) -> None:
        self.name = name
        self.size_bytes = size_bytes
        self.torn_lines = 0  # 1 once `blocks` has left out a last line that was cut short
        self.damage: str | None = None  # why decompression stopped early
        self._open_file = open_file

    @classmethod
    def from_bytes(cls, content: bytes, name: str) -> "Log":
        return cls(name, lambda: io.BytesIO(content), len(content))

    @classmethod
    def from_path(cls, path: Path) -> "Log":
        if not path.is_file():  # a pipe can be read only once
            return cls.from_bytes(path.read_bytes(), str(path))
        return cls(str(path), lambda: path.open("rb"), path.stat().st_size)

    @property
    def is_large(self) -> bool:
        return self.size_bytes > BLOCK_BYTES

    def refusal(self, cause: str) -> GpuwhyError:
        return GpuwhyError(f"{self.name}: {cause}")

    @cached_property
    def first_bytes(self) -> bytes:
        """The start of the decompressed content, not decoded."""
        return next(self._chunks(HEAD_BYTES), b"")

    @cached_property
    def head(self) -> str:
        """The start of the text, to the end of a line where it has one. Parquet has no text."""
        if self.first_bytes.startswith(PARQUET):
            return ""
        text = b""
        for chunk in self._text_chunks(HEAD_BYTES):
            text += chunk
            if len(text) >= HEAD_BYTES // 2 and (text.count(b"\n") > 2 or len(text) > limits.MOST_LINE_BYTES):
                text = text[: text.rfind(b"\n") + 1 or None] if text.count(b"\n") > 2 else text
                break
        return _as_utf8(text).decode()

    @cached_property
    def _lower_head(self) -> str:
        return self.head.lower().replace("\t", " ")

    def find(self, pattern: str, holding: str = "") -> int | None:
        """Where in `head` the first line that matches `pattern` starts, whatever its letter case.

        `holding` is lower-case text that every match has. It spares the search in most other logs.
        """
        if holding not in self._lower_head:
            return None
        found = re.search(pattern, self.head, re.MULTILINE | re.IGNORECASE)
        return self.head.rfind("\n", 0, found.start()) + 1 if found else None

    def binary(self) -> bytes:
        return b"".join(self._chunks(BLOCK_BYTES))

    def text(self) -> bytes:
        """All of the text, for formats that are not read line by line."""
        return _as_utf8(b"".join(self._text_chunks(BLOCK_BYTES)))

    def blocks(self) -> Iterator[bytes]:
        """The text in pieces of whole lines, so that memory does not depend on the file's size."""
        rest = previous = b""
        for chunk in self._text_chunks(BLOCK_BYTES):
            end = chunk.rfind(b"\n") + 1
            block = rest + chunk[:end] if end else b""
            rest = chunk[end:] if end else rest + chunk
            if len(rest) > limits.MOST_LINE_BYTES or _has_long_line(block):
                raise self.refusal(
                    f"a line is longer than the limit of {limits.MOST_LINE_BYTES >> 20} MiB, which no GPU log needs. "
                    "Check that the file kept its line ends."
                )
            if block:
                previous = block[-HEAD_BYTES:]
                yield _as_utf8(block)
        self.torn_lines = int(bool(rest.strip()) and _is_torn(rest, previous))
        if rest.strip() and not self.torn_lines:
            yield _as_utf8(rest) + b"\n"

    def _text_chunks(self, size_bytes: int) -> Iterator[bytes]:
        encoding = _wide_encoding(self.first_bytes)
        decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
        for number, chunk in enumerate(self._chunks(size_bytes)):
            if decoder:
                chunk = decoder.decode(chunk).encode()
            if number == 0:
                chunk = chunk.removeprefix(codecs.BOM_UTF8)
            if b"\0" in chunk:  # padding, or the hole left where a file was truncated under its writer
                chunk = re.sub(b"\0\0+", b"\n", chunk).translate(None, b"\0")
            if b"\r" in chunk:
                chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if b"\x1b" in chunk:
                chunk = re.sub(_COLOUR_OR_CLEAR, b"", chunk)
            yield chunk

    def _chunks(self, size_bytes: int) -> Iterator[bytes]:
        with self._open_file() as file:
            magic = file.read(len(_ZSTD))
            file.seek(0)
            is_compressed = magic.startswith((_GZIP, _ZSTD))
            if is_compressed and size_bytes > HEAD_BYTES and self.size_bytes * limits.MOST_EXPANSION < self._most_bytes:
                # A bomb is small. Measure it before anything is kept.
                for _ in self._decompressed(file, magic, size_bytes):
                    pass
                file.seek(0)
            plain = iter(lambda: _read_to_line_end(file, size_bytes), b"")
            for chunk in self._decompressed(file, magic, size_bytes) if is_compressed else plain:
                if size_bytes > HEAD_BYTES:
                    report_progress(f"Reading {self.name}", file.tell(), self.size_bytes)
                yield chunk

    @property
    def _most_bytes(self) -> int:
        by_ratio = max(limits.FREE_EXPANSION_BYTES, self.size_bytes * limits.MOST_EXPANSION)
        return min(by_ratio, limits.MOST_DECOMPRESSED_BYTES)

    def _decompressed(self, file: IO[bytes], magic: bytes, size_bytes: int) -> Iterator[bytes]:
        stream, errors = _decompressor(file, magic)
        total_bytes = 0
        while True:
            chunk = bytearray()
            try:
                while len(chunk) < size_bytes and (piece := stream.read1(size_bytes - len(chunk))):
                    chunk += piece
            except errors as error:  # a log that was still being written keeps what came before the break
                self.damage = str(error)
                if not total_bytes and not chunk:
                    raise self.refusal(f"it cannot be decompressed ({error}). Copy or compress it again.") from error
                yield bytes(chunk)
                return
            total_bytes += len(chunk)
            if total_bytes > self._most_bytes:
                raise self.refusal(
                    f"it decompresses to more than the limit of {self._most_bytes / 2**30:.3g} GiB for a file of its "
                    "size. If it is a real log, decompress it first."
                )
            if not chunk:
                return
            yield bytes(chunk)


def _read_to_line_end(file: IO[bytes], size_bytes: int) -> bytes:
    """Looks ahead for the line's end, so that the block need not be copied to be cut there."""
    start = file.tell()
    file.seek(start + size_bytes)
    beyond = file.readline(_LOOK_AHEAD_BYTES)
    file.seek(start)
    return file.read(size_bytes + len(beyond))


def _decompressor(file: IO[bytes], magic: bytes) -> tuple[io.BufferedIOBase, tuple[type[Exception], ...]]:
    if magic.startswith(_GZIP):
        import gzip
        import zlib

        return gzip.GzipFile(fileobj=file), (EOFError, gzip.BadGzipFile, zlib.error)
    import zstandard

    reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
    return cast(io.BufferedIOBase, reader), (zstandard.ZstdError,)


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0:64:2], start[1:64:2]
    if len(odd) >= 8 and not any(odd) and all(even):
        return "utf-16-le"
    if len(odd) >= 8 and not any(even) and all(odd):
        return "utf-16-be"
    return None


def _as_utf8(text: bytes) -> bytes:
    if text.isascii():
        return text
    try:
        text.decode()
    except UnicodeDecodeError:
        text = re.sub("[^\x00-\x7f]+", _repaired, text.decode(errors="surrogateescape")).encode()
    return text.replace(codecs.BOM_UTF8, b"").replace("\u00a0".encode(), b" ").replace("\u202f".encode(), b" ")


def _repaired(run: re.Match[str]) -> str:
    """Western text has its high bytes alone or in pairs (°, öß). A longer run is in an encoding that is unknown."""
    if not re.search("[\udc80-\udcff]", run[0]):
        return run[0]
    signs = run[0].encode(errors="surrogateescape")
    return signs.decode("cp1252", errors="replace") if len(signs) <= 2 else "\ufffd"


def _has_long_line(block: bytes) -> bool:
    start = 0
    while len(block) - start > limits.MOST_LINE_BYTES:
        start = block.rfind(b"\n", start, start + limits.MOST_LINE_BYTES + 1) + 1
        if not start:
            return True
    return False


def _is_torn(last_line: bytes, before: bytes) -> bool:
    """Whether a last line without a line end stops inside its last value, as "14" does for "1410 MHz"."""
    separator = next((mark for mark in (b";", b"\t", b",") if mark in last_line and b"}" not in last_line), b" ")

    def last_value(line: bytes) -> bytes:
        return line.strip().rpartition(separator)[2].strip()

    value = last_value(last_line)
    others = [last_value(line) for line in before.rsplit(b"\n", _TAIL_LINES + 1)[1:-1]]
    others = [other for other in others if other[:1].isdigit()]
    if not others or not value[:1].isdigit() or any(len(other) <= len(value) for other in others):
        return False
    lost_unit = value[-1:].isdigit() and not any(other[-1:].isdigit() for other in others)
    is_cut = any(other.startswith(value) for other in others) or min(map(len, others)) >= max(4, len(value) + 2)
    return lost_unit or (len(others) >= 5 and is_cut and value != b"0")

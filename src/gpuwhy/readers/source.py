"""The one place that opens, decompresses and decodes an input, and the limits past which reading it stops."""

import codecs
import io
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path
from typing import BinaryIO

import webencodings

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress

# The limits lie far above any real input.
MOST_LINE_BYTES = 4 << 20  # `nvidia-smi --query-gpu` with every field writes 6 kB; JSON and XML are exempt
MOST_COLUMNS = 20_000  # a Grafana export has one for each series
# Compressed input may always grow to this size, and past it by no more than MOST_EXPANSION times its own.
FREE_EXPANSION_BYTES = 1 << 30
MOST_EXPANSION = 200
MOST_DECOMPRESSED_BYTES = 32 << 30

STANDARD_INPUT = "-"
HEAD_BYTES = 1 << 17  # what an input is recognised by
BLOCK_BYTES = 8 << 20
PARQUET = b"PAR1"
COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"BZh", b"\xfd7zXZ\0")  # gzip, zstd, bzip2 and xz
_USUAL_MOST_EXPANSION = 50
_LOOK_AHEAD_BYTES = 1 << 14
_COLOUR_OR_CLEAR = rb"\x1b(?:\[(?:[0-9;]*m|H|[23]?J|0?K)|\(B)"
_TAIL_LINES = 20  # enough to know how wide a line's last value usually is

# Bytes that are not UTF-8 are Windows' Western letters and signs, such as the ° of GPU-Z and HWiNFO.
_WESTERN = "gpuwhy.western"
codecs.register_error(_WESTERN, lambda bad: (bad.object[bad.start : bad.end].decode("cp1252", "replace"), bad.end))  # type: ignore[union-attr]


class Source:
    """One input. Text comes out as UTF-8 with "\\n" line ends, and without NUL bytes or colour codes."""

    def __init__(self, content: Path | bytes, name: str) -> None:
        self.name = name
        self.size_bytes = len(content) if isinstance(content, bytes) else content.stat().st_size
        self.may_break_off = False  # whether a compressed file that was cut short is read as far as it goes
        self.breaks_off = False
        self.torn_lines = 0  # 1 once `blocks` has left out a last line that was cut short
        self.block_bytes = BLOCK_BYTES
        self.bytes_read = 0  # of `size_bytes`
        self._content = content
        with self._open() as file:
            self.is_compressed = file.read(max(map(len, COMPRESSED))).startswith(COMPRESSED)

    @classmethod
    def open(cls, path: str | os.PathLike[str], name: str | None = None) -> "Source":
        """A file, a pipe or standard input. Messages call it `name`."""
        name = name or name_of(path)
        if path == STANDARD_INPUT:
            if sys.stdin is None or sys.stdin.isatty():
                raise GpuwhyError("Standard input is a terminal. Pipe a log into gpuwhy, or name its file.")
            return cls(sys.stdin.buffer.read(), name)
        try:
            return cls(Path(path) if Path(path).is_file() else Path(path).read_bytes(), name)  # a pipe is read once
        except FileNotFoundError:
            advice = "Save it to a file first." if "://" in name else "Check the path; `gpuwhy demo` needs no file."
            raise GpuwhyError(f"{name}: no such file or folder. {advice}") from None
        except OSError as error:
            raise GpuwhyError(f"{name}: it cannot be read ({error.strerror}). Check its permissions.") from error

    @property
    def is_large(self) -> bool:
        return self.size_bytes > BLOCK_BYTES

    def is_longer_than(self, size_bytes: int) -> bool:
        """Once decompressed."""
        may_expand = self.is_compressed and self.size_bytes * _USUAL_MOST_EXPANSION > size_bytes
        return self.size_bytes > size_bytes or (may_expand and self._expands_past(size_bytes))

    def refusal(self, cause: str) -> GpuwhyError:
        if self.is_compressed:  # damage gives garbage some way before the checksum that shows it
            self._expands_past(8 * BLOCK_BYTES)
        return GpuwhyError(f"{self.name}: {cause}")

    def most_bytes(self, free_bytes: int) -> int:
        """The size to which the content may expand."""
        return min(max(free_bytes, self.size_bytes * MOST_EXPANSION), MOST_DECOMPRESSED_BYTES)

    @cached_property
    def first_bytes(self) -> bytes:
        """The start of the decompressed content, not decoded."""
        return next(self._chunks(HEAD_BYTES), b"")

    @cached_property
    def first_text(self) -> str:
        """The same as text. Parquet has none."""
        return "" if self.first_bytes.startswith(PARQUET) else next(self.text_chunks(HEAD_BYTES), b"").decode()

    @cached_property
    def head(self) -> str:
        """The start of the text, to the end of a line, and with three lines however long they are."""
        text = b""
        for chunk in self.text_chunks(HEAD_BYTES) if self.first_text else ():
            text += chunk
            if len(text) >= HEAD_BYTES // 2 and text.count(b"\n") > 2:
                return text[: text.rfind(b"\n") + 1].decode()
            if len(text) > MOST_LINE_BYTES:
                break
        return text.decode()

    @cached_property
    def _words_of_head(self) -> str:
        return f" {' '.join(self.head.lower().split())} "

    def find(self, pattern: str, holding: str | Sequence[str] = "") -> int | None:
        """Where in `head` the first line that matches `pattern` starts, whatever its letter case.

        Every match has the text `holding`, or one of several, once in lower case and with single spaces. That spares
        compiling the pattern and searching most other logs.
        """
        if not any(text in self._words_of_head for text in ([holding] if isinstance(holding, str) else holding)):
            return None
        found = re.search(pattern, self.head, re.MULTILINE | re.IGNORECASE)
        return self.head.rfind("\n", 0, found.start()) + 1 if found else None

    def binary(self) -> bytes:
        self.may_break_off = False  # half of a binary file is of no use
        return b"".join(self._chunks(BLOCK_BYTES))

    def text(self) -> bytes:
        """All of the text, for formats that are not read line by line."""
        return b"".join(self.text_chunks(BLOCK_BYTES))

    def blocks(self) -> Iterator[bytes]:
        """The text in pieces of whole lines, so that memory does not depend on the file's size."""
        rest = previous = b""
        for chunk in self.text_chunks(self.block_bytes):
            end = chunk.rfind(b"\n") + 1
            block = rest + chunk[:end] if end else b""
            rest = chunk[end:] if end else rest + chunk
            if len(rest) > MOST_LINE_BYTES or _has_long_line(block):
                raise self.refusal(
                    f"a line is longer than the limit of {MOST_LINE_BYTES >> 20} MiB, which no GPU log needs. "
                    "Check that the file kept its line ends."
                )
            if block:
                previous = block[-HEAD_BYTES:]
                yield block
        self.torn_lines = int(bool(rest.strip()) and (self.breaks_off or _is_torn(rest, previous)))
        if rest.strip() and not self.torn_lines:
            yield rest + b"\n"

    def text_chunks(self, size_bytes: int) -> Iterator[bytes]:
        """The text in pieces of about this size, which may end anywhere."""
        for chunk in filter(None, _as_utf8(self._chunks(size_bytes))):
            if b"\0" in chunk:  # padding, the hole where a file was truncated under its writer, or appended UTF-16
                chunk = re.sub(b"\0\0+", b"\n", chunk).translate(None, b"\0")
            if b"\r" in chunk:
                chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            yield re.sub(_COLOUR_OR_CLEAR, b"", chunk) if b"\x1b" in chunk else chunk

    def _open(self) -> BinaryIO:
        if isinstance(self._content, bytes):
            return io.BytesIO(self._content)
        # Opened without its name, which xopen would go by. A browser leaves .gz on a file that it has unpacked.
        return os.fdopen(os.open(self._content, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb")

    def _chunks(self, size_bytes: int) -> Iterator[bytes]:
        is_only_a_look, total_bytes = size_bytes == HEAD_BYTES, 0
        may_break_off = is_only_a_look or self.may_break_off
        # A read that meets the break in a file gives nothing, so reads are short where the start is wanted anyway.
        step_bytes = min(self.size_bytes // 256 + 16, size_bytes) if may_break_off else size_bytes
        usual_bytes = self.most_bytes(0) if self.is_compressed and not is_only_a_look else sys.maxsize
        with self._open() as file:
            plain = iter(lambda: _read_to_line_end(file, size_bytes), b"")
            for chunk in self._decompressed(file, size_bytes, step_bytes) if self.is_compressed else plain:
                if total_bytes <= usual_bytes < (total_bytes := total_bytes + len(chunk)):
                    self._refuse_if_bomb()  # before much of it is kept
                if not is_only_a_look:
                    self.bytes_read = file.tell()
                    report_progress(f"Reading {self.name}", self.bytes_read, self.size_bytes)
                yield chunk
        if self.breaks_off and not (total_bytes and may_break_off):
            raise self._damaged("it ends too early")

    def _decompressed(self, file: BinaryIO, size_bytes: int, step_bytes: int) -> Iterator[bytes]:
        from xopen import xopen

        pieces, held_bytes = [], 0
        try:
            with xopen(file, "rb", threads=0) as stream:
                while piece := stream.read1(step_bytes):  # type: ignore[attr-defined]
                    pieces.append(piece)
                    if (held_bytes := held_bytes + len(piece)) >= size_bytes:
                        yield b"".join(pieces)
                        pieces, held_bytes = [], 0
        except EOFError:
            self.breaks_off = True
        except Exception as error:  # each compression has errors of its own, and any of its data may be wrong
            raise self._damaged(str(error)) from error
        if pieces:
            yield b"".join(pieces)

    def _expands_past(self, size_bytes: int) -> bool:
        """Decompresses that far without keeping anything, and refuses the file if it is damaged on the way."""
        with self._open() as file:
            sizes = map(len, self._decompressed(file, BLOCK_BYTES, BLOCK_BYTES))
            return any(total_bytes > size_bytes for total_bytes in accumulate(sizes))

    def _refuse_if_bomb(self) -> None:
        if self._expands_past(most_bytes := self.most_bytes(FREE_EXPANSION_BYTES)):
            raise self.refusal(
                f"it decompresses to more than the limit of {most_bytes / 2**30:.3g} GiB for a file of its size. "
                "If that is its real size, decompress it first."
            )

    def _damaged(self, cause: str) -> GpuwhyError:
        advice = "Copy it again, or unpack what is left of it."
        return GpuwhyError(f"{self.name}: the compressed file is damaged or cut short ({cause}). {advice}")


def name_of(path: str | os.PathLike[str]) -> str:
    return "standard input" if path == STANDARD_INPUT else os.fspath(path)


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Puts the file's name before a refusal from code that knows only its rows."""
    try:
        yield
    except GpuwhyError as error:
        if str(error).startswith(f"{name}: "):
            raise
        raise GpuwhyError(f"{name}: {error}") from None


def refuse_if_over(count: int, most: int, things: str, advice: str = "Export fewer series.") -> None:
    if count > most:
        raise GpuwhyError(f"it has {count:,} {things}, and the limit is {most:,}. {advice}")


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    # charset-normalizer does not serve: one torn character makes it misread a whole UTF-8 log.
    first = next(chunks, b"")
    unmarked = {"utf-16-le": "utf-16le", "utf-16-be": "utf-16be"}.get(json.detect_encoding(first[:4]), "utf-8")
    decoder = webencodings.IncrementalDecoder(unmarked if first[:4].count(0) == 2 else "utf-8", _WESTERN)
    may_pass = False  # most chunks are ASCII, and are not worth copying twice
    for chunk in chain([first], chunks):
        if may_pass and chunk.isascii():
            yield chunk
        else:
            # Files that were joined hold several byte-order marks, and spreadsheets write no-break spaces.
            yield decoder.decode(chunk).replace("\ufeff", "").replace("\u00a0", " ").replace("\u202f", " ").encode()
            may_pass = decoder.encoding is webencodings.UTF8 and chunk[-1:].isascii()
    yield decoder.decode(b"", final=True).encode()


def _read_to_line_end(file: BinaryIO, size_bytes: int) -> bytes:
    """Looks ahead for the line's end, so that the block need not be copied to be cut there."""
    start = file.tell()
    file.seek(start + size_bytes)
    beyond = file.readline(_LOOK_AHEAD_BYTES)
    file.seek(start)
    return file.read(size_bytes + len(beyond))


def _has_long_line(block: bytes) -> bool:
    start = 0
    while len(block) - start > MOST_LINE_BYTES:
        start = block.rfind(b"\n", start, start + MOST_LINE_BYTES + 1) + 1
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

"""Follows a growing file or a pipe, and reads its last stretch in whatever format it has."""

import os
import re
import select
import stat
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.recording import ROW_END, SEPARATOR, VERSION_KEY
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import TABLES, Telemetry
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.read import read_bytes
from gpuwhy.readers.logs.stages import with_only_gpus

CHUNK_BYTES = 1 << 16
MOST_KEPT_BYTES = 16 << 20  # half an hour of a recording of 8 GPUs
MOST_HEADER_LINES = 40
IDLE_S = 0.1
KEPT_WINDOWS = 1.5  # so that the window stays full when the log's pace changes
PACE_FROM_S = 0.5  # quicker than this, lines are a backlog and say nothing of the interval
GIVE_UP_LINES = 500

_RECORDING_END = re.compile(rf"(?:^|\n)end{SEPARATOR}[\d.]+{SEPARATOR}{ROW_END}\n".encode())
_FRAME_ROW = re.compile(rf"^frame{SEPARATOR}.*\n".encode(), re.MULTILINE)
_LASTING_NOTES = ("gpu_lost", "recorder_fault", "attribution_unavailable", "dcgm_unavailable", "gpu_order")


class Follower:
    """Keeps a log's header and its latest lines. A thread takes them as they come, to know their pace."""

    def __init__(self, descriptor: int, name: str, path: Path | None = None) -> None:
        self.name = name
        self.ended = False  # the pipe closed, or the recording is complete
        self.arrivals = 0
        self.last_arrival_s = time.monotonic()
        self.caught_up = threading.Event()
        self._descriptor, self._path = descriptor, path
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._lasting_notes: dict[Note, None] = {}
        self._start_over()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        os.close(self._descriptor)

    def recent(self, window_s: float, options: ReadOptions, *, is_last_look: bool) -> Telemetry | None:
        """The last `window_s` of the log, or None while it may yet become readable."""
        with self._lock:
            content = self._header + self._lines[: self._lines.rfind(b"\n") + 1]
            lines_per_s = self._lines_per_s()
        if is_last_look and not (self.arrivals or self.ended):
            raise GpuwhyError(f"Nothing was written to {self.name}. Start its logger, or watch for longer.")
        try:
            telemetry = read_bytes(content, name=self.name, options=options)
        except GpuwhyError:
            if is_last_look or content.count(b"\n") > GIVE_UP_LINES or len(self._lines) >= MOST_KEPT_BYTES // 2:
                raise
            return None
        if lines_per_s and any(note.code == "assumed_interval" for note in telemetry.notes):
            polls = telemetry.samples["gpu"].unique_counts().to_numpy().max()
            interval_s = float(f"{content.count(10) / polls / lines_per_s:.2g}")
            telemetry = read_bytes(content, name=self.name, options=replace(options, interval_s=interval_s))
        first_s, last_s = (float(extreme) for extreme in telemetry.samples["time_s"].sort()[[0, -1]])
        if last_s - first_s > (KEPT_WINDOWS + 1) * window_s:
            with self._lock:
                self._keep(int(len(content) * KEPT_WINDOWS * window_s / (last_s - first_s)) + CHUNK_BYTES, options)
        self._lasting_notes.update(dict.fromkeys(note for note in telemetry.notes if note.code in _LASTING_NOTES))
        notes = tuple(dict.fromkeys((*self._lasting_notes, *telemetry.notes)))
        return _since(replace(telemetry, notes=notes), last_s - window_s)

    def _start_over(self) -> None:
        self._header, self._lines, self._is_trimmed = b"", bytearray(), False
        self._pace_from_s: float | None = None
        self._paced_lines = 0

    def _lines_per_s(self) -> float | None:
        span_s = 0 if self._pace_from_s is None else self.last_arrival_s - self._pace_from_s
        return self._paced_lines / span_s if span_s >= PACE_FROM_S else None

    def _follow(self) -> None:
        is_file = stat.S_ISREG(os.fstat(self._descriptor).st_mode)
        with suppress(OSError):
            while not self._closing.is_set():
                is_ready = select.select([self._descriptor], [], [], IDLE_S)[0]
                if is_ready and (chunk := os.read(self._descriptor, CHUNK_BYTES)):
                    self._take(chunk, skip_ahead=is_file)
                    continue
                if (is_ready and not is_file) or self._is_complete_recording():
                    break
                if is_file or self.arrivals:
                    self.caught_up.set()
                if is_file and not self._closing.wait(IDLE_S):
                    self._notice_replacement()
        self.ended = True
        self.caught_up.set()

    def _is_complete_recording(self) -> bool:
        with self._lock:
            is_recording = VERSION_KEY.encode() in (self._header or self._lines)[:64]
            return is_recording and bool(_RECORDING_END.search(self._lines[-CHUNK_BYTES // 64 :]))

    def _take(self, chunk: bytes, *, skip_ahead: bool) -> None:
        with self._lock:
            self._lines += chunk
            self.arrivals, self.last_arrival_s = self.arrivals + 1, time.monotonic()
            if self._pace_from_s is not None:
                self._paced_lines += chunk.count(b"\n")
            elif len(chunk) < CHUNK_BYTES and (self.caught_up.is_set() or not skip_ahead):
                self._pace_from_s = self.last_arrival_s
            if len(self._lines) <= MOST_KEPT_BYTES:
                return
            self._keep(MOST_KEPT_BYTES // 2, ReadOptions())
            if not skip_ahead or _FRAME_ROW.search(self._header):
                return
            if (target := os.fstat(self._descriptor).st_size - MOST_KEPT_BYTES // 2) > self._position():
                os.lseek(self._descriptor, target, os.SEEK_SET)
                self._lines = bytearray(os.read(self._descriptor, CHUNK_BYTES).partition(b"\n")[2])

    def _position(self) -> int:
        return os.lseek(self._descriptor, 0, os.SEEK_CUR)

    def _keep(self, size_bytes: int, options: ReadOptions) -> None:
        if not self._is_trimmed:
            self._header, self._is_trimmed = _header_of(bytes(self._lines[: 4 * CHUNK_BYTES]), options), True
            del self._lines[: len(self._header)]
        if (excess := len(self._lines) - size_bytes) > 0:
            end = self._lines.find(b"\n", excess) + 1 or excess
            if VERSION_KEY.encode() in self._header[:64]:  # a recording names each frame of a stack only once
                self._header += b"".join(_FRAME_ROW.findall(self._lines, 0, end))
            del self._lines[:end]

    def _notice_replacement(self) -> None:
        """A log that was emptied, or rotated away, begins again."""
        with suppress(FileNotFoundError), self._lock:
            opened = os.fstat(self._descriptor)
            if self._path and not os.path.samestat(opened, self._path.stat()):
                with self._path.open("rb") as file:
                    os.dup2(file.fileno(), self._descriptor, inheritable=False)
                self._start_over()
            elif opened.st_size < self._position():
                os.lseek(self._descriptor, 0, os.SEEK_SET)
                self._start_over()


def _header_of(start: bytes, options: ReadOptions) -> bytes:
    """The lines before the first one that gives a sample, whatever the format."""
    lines = start.splitlines(keepends=True)[:MOST_HEADER_LINES]
    for count in range(len(lines)):
        with suppress(GpuwhyError):
            read_bytes(b"".join(lines[: count + 1]), name="", options=options)
            return b"".join(lines[:count])
    return b"".join(lines[:1])


def _since(telemetry: Telemetry, start_s: float) -> Telemetry:
    """The rows after a time, of the GPUs that have any. The mark in force at that time stays."""
    is_recent = pl.col("time_s") > start_s
    present = telemetry.samples.filter(is_recent)["gpu"].unique().sort().to_list()
    tables = {name: getattr(telemetry, name).filter(is_recent) for name in TABLES}
    tables["marks"] = telemetry.marks.filter(is_recent.shift(-1).fill_null(True))
    return replace(telemetry, gpus=tuple(telemetry.gpus[at] for at in present), **with_only_gpus(tables, present))  # type: ignore[arg-type]


def follower_of(source: str) -> Follower:
    """Of a path, or of standard input for "-"."""
    if source == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise GpuwhyError("Nothing is piped in. Try: dcgmi dmon -e 203,204,155,100 | gpuwhy watch -")
        return Follower(os.dup(sys.stdin.fileno()), "standard input")
    path = Path(source)
    if not path.exists() or path.is_dir():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise GpuwhyError(f"{path} {cause}. Name a log that is being written, or none to watch this machine.")
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # or a named pipe would wait here for its writer
    os.set_blocking(descriptor, True)
    return Follower(descriptor, str(path), path)

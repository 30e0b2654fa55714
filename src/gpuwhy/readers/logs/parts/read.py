"""Long logs as Telemetry in parts, with the same GPUs and the same clock in each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import progress_to, report_progress
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import GPU_TABLES, Gpu, Part, Telemetry
from gpuwhy.model.words import counted, duration, listed
from gpuwhy.readers import sniff
from gpuwhy.readers.logs.formats import format_of, recording
from gpuwhy.readers.logs.normalize.match_gpus import Registry, listing_order
from gpuwhy.readers.logs.normalize.to_telemetry import notes_of, to_telemetry
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parts import NeedsWhole
from gpuwhy.readers.logs.parts.recording import recording_parts
from gpuwhy.readers.logs.parts.text import text_parts
from gpuwhy.readers.logs.read import BREAKS_OFF
from gpuwhy.readers.logs.stages import Identity, TimedLog
from gpuwhy.readers.prefetch import prefetched
from gpuwhy.readers.source import Source

BLOCK_BYTES = 4 << 20  # splitting a block into cells takes ten times its size
_PARTS_AHEAD = 2  # the analysis takes its turn after every second part
# Their figures are those of the part in which they are made.
_OF_A_PART = ("dropped_values", "duplicate_rows", "frozen_readings", "contradiction", "counter_reset")


def parts_of(log: Source, options: ReadOptions) -> Iterator[TimedLog]:
    log.may_break_off, log.block_bytes = True, BLOCK_BYTES
    try:
        sniff.refuse_if_no_log(log)
        for part in recording_parts(log, options) if format_of(log) is recording else text_parts(log, options):
            if "samples" not in part.tables:
                raise NeedsWhole
            part.notes += [BREAKS_OFF] * log.breaks_off
            yield part
    except GpuwhyError:  # the whole may be readable, or may fail for a better reason
        raise NeedsWhole from None


@dataclass
class _File:
    log: Source
    gpus: list[Identity]
    start_s: float
    parts: Iterator[tuple[TimedLog, int]] | None  # if they have been begun


class LongLogs:
    """Files that follow one another in time, or that are of different GPUs. Any other raise NeedsWhole."""

    def __init__(self, logs: Sequence[Source], name: str, options: ReadOptions) -> None:
        self._logs, self._name, self._options = logs, name, options

    def parts(self) -> Iterator[Part]:
        """A part's notes, format and flags are those of all parts so far."""
        files, self._files[0].parts = [replace(file) for file in self._files], None
        gpus = _listed_gpus(files)
        total_bytes, done_bytes = sum(file.log.size_bytes for file in files), 0
        so_far, last_s = _SoFar(), dict[int, float]()
        for file in files:
            for log, bytes_read in file.parts or self._parts_of(file.log):
                part = _among(gpus, to_telemetry([log], self._name, [], files[0].start_s))
                _check_order(part, last_s)
                share = (done_bytes + bytes_read) / total_bytes
                report_progress(f"Diagnosing {self._name}", share, 1)
                yield Part(so_far.added_to(part, file.log.name), share)
            done_bytes += file.log.size_bytes

    @cached_property
    def _files(self) -> list[_File]:
        """By the time at which they start."""
        if len(self._logs) == 1:
            parts = self._parts_of(self._logs[0])
            first, bytes_read = next(parts)
            return [_File(self._logs[0], first.gpus, first.span_s()[0], chain([(first, bytes_read)], parts))]
        files = []
        for log in self._logs:
            # A recording's GPUs are those of its job, which its first lines may not tell.
            start = log if format_of(log) is recording else Source(log.head.encode(), log.name)
            first, _ = next(self._parts_of(start))
            if first.clock != "unix":
                raise NeedsWhole
            files.append(_File(log, first.gpus, first.span_s()[0], None))
        return sorted(files, key=lambda file: file.start_s)

    def _parts_of(self, log: Source) -> Iterator[tuple[TimedLog, int]]:
        """Each with the bytes read by then."""
        parts: Iterator[tuple[TimedLog, int]] = ((part, log.bytes_read) for part in parts_of(log, self._options))
        if format_of(log) is not recording:  # whose report may have to fit in its job's memory
            parts = prefetched(parts, "parts", _PARTS_AHEAD)
        while True:
            with progress_to(None):
                part = next(parts, None)
            if part is None:
                return
            yield part


def _listed_gpus(files: Sequence[_File]) -> tuple[Gpu, ...]:
    registry, distinct = Registry(), {gpu for file in files for gpu in file.gpus}
    for file in files:
        registry.positions(file.gpus)
    gpus = tuple(Gpu(gpu.index, gpu.host, gpu.name, gpu.uuid) for gpu in sorted(distinct, key=listing_order))
    if not len(registry.gpus) == len(distinct) == len(set(gpus)):  # the files name one GPU in different ways
        raise NeedsWhole
    return gpus


def _among(gpus: tuple[Gpu, ...], part: Telemetry) -> Telemetry:
    if part.gpus == gpus:
        return part
    if not set(part.gpus) <= set(gpus):
        raise NeedsWhole
    positions = pl.Series("gpu", [gpus.index(gpu) for gpu in part.gpus], pl.UInt32)
    tables = {name: (rows := getattr(part, name)).with_columns(positions.gather(rows["gpu"])) for name in GPU_TABLES}
    return replace(part, gpus=gpus, **tables)


def _check_order(part: Telemetry, last_s: dict[int, float]) -> None:
    for at in range(len(part.gpus)):
        if len(time_s := part.samples_of(at)["time_s"]):
            if time_s[0] <= last_s.get(at, -1e-6):
                raise NeedsWhole
            last_s[at] = time_s[-1]
    # Only the energy counter shows that a part is frozen from its start, with nothing to compare it to.
    if "energy_total_j" not in part.samples.columns and any(note.code == "frozen_readings" for note in part.notes):
        raise NeedsWhole


class _SoFar:
    """Joins what the parts say of the whole log."""

    def __init__(self) -> None:
        self._facts: dict[str, Any] = {"frames": {}, "exit_status": None, "simulated": False, "local_time": False}
        self._formats: dict[str, None] = {}
        self._count = 0
        self._of_files: dict[str, dict[Note, None]] = {}
        self._of_parts: dict[tuple[str, str], list[tuple[Note, float, float]]] = {}  # by code and wording

    def added_to(self, part: Telemetry, file_name: str) -> Telemetry:
        self._count += 1
        self._formats[part.format or ""] = None
        own_notes, time_s = self._of_files.setdefault(file_name, {}), part.samples["time_s"].to_numpy()
        for note in part.notes:
            if note.code in _OF_A_PART:
                wording = re.sub(r"\d[\d,.]*( ?(ms|s|min|h|days|rows?|samples?)\b)?", "", note.message)
                self._of_parts.setdefault((note.code, wording), []).append((note, time_s.min(), time_s.max()))
            else:
                own_notes[note] = None
        facts = self._facts
        facts["frames"].update(part.frames)
        facts["simulated"] |= part.simulated
        facts["local_time"] |= part.local_time
        if not facts["exit_status"] and part.exit_status is not None:
            facts["exit_status"] = part.exit_status
        notes = (*notes_of(list(self._of_files.items())), *map(self._joined, self._of_parts.values()))
        return replace(part, notes=notes, format=listed(list(self._formats)), **facts)

    def _joined(self, found: list[tuple[Note, float, float]]) -> Note:
        (note, first_s, last_s), *others = found
        if note.code == "counter_reset" or (note.code == "contradiction" and len(found) == self._count):
            return note
        later = f" {counted(len(others), 'later part')} of the log had such a note too." * bool(others)
        return Note(note.code, f"From {duration(first_s)} to {duration(last_s)}: {note.message}{later}")

"""Source lines from the probe's samples."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import count
from pathlib import PurePath

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools
from gpuwhy.analysis.diagnosis import GpuDiagnosis, SourceLine
from gpuwhy.analysis.lines.causes import cause_of
from gpuwhy.analysis.lines.charging import Feeder, IdleStack
from gpuwhy.analysis.lines.idle_time import IdleTime, idle_time
from gpuwhy.analysis.lines.process import Process
from gpuwhy.analysis.lines.ranking import rank_lines
from gpuwhy.analysis.samples.series import Series
from gpuwhy.analysis.window import Spans, inside
from gpuwhy.model.result import Note
from gpuwhy.model.stacks import Frame, own_positions
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.model.words import duration

Place = tuple[Frame | None, str]  # the innermost line of the user's, and the cause

_COARSE = (
    "The GPU worked while the job's default stream was empty, as with JAX, vLLM, side streams or another job on it. "
    "So source lines go by the GPU's activity alone, which changes a few times a second: their times are lower "
    "bounds, and short gaps may name no line."
)
_UNCHECKED = "No source lines are given: the job's default stream stayed empty, and the GPU's activity was not logged."


def sampled_lines(
    log: Telemetry, gpus: Mapping[int, GpuDiagnosis], spans_s: Spans
) -> tuple[tuple[SourceLine, ...], list[Note]]:
    """`gpus` are those to judge, by their positions in the whole log."""
    tally = LineTally()
    tally.add(log, {at: gpu.label for at, gpu in gpus.items()}, spans_s)
    return tally.lines(max(gpu.duration_s for gpu in gpus.values()))


class LineTally:
    """Sums idle time by stack, over a run or over its parts in order. A process's start-up lies in its first part."""

    def __init__(self) -> None:
        self._stacks: dict[tuple[int, int, int], IdleStack] = {}  # by GPU, process and stack
        self._feeders: dict[tuple[int, int], Feeder] = {}  # by GPU and process
        self._steady_s: dict[Feeder, float] = {}
        self._unseen_work_s: dict[Feeder, float] = {}
        self._notes: list[tuple[Note, float]] = []  # each with the time that it is about

    def add(self, log: Telemetry, labels: Mapping[int, str], spans_s: Spans) -> None:
        @cache
        def place_of(stack_id: int) -> Place:
            stack = log.frames.get(stack_id, ())
            own = own_positions(stack)
            return (stack[own[-1]], cause_of(stack)[0]) if own else (None, "host_work")

        for feeder, process, is_new in self._processes(log, labels):
            rows = inside(process.end_s - process.span_s / 2, spans_s)
            steady = rows & (np.arange(len(rows)) >= (process.start_up_rows(place_of) if is_new else 0))
            if steady.any():  # or else the user has asked about the start-up itself
                if feeder not in self._steady_s and (note := _start_up(process, rows & ~steady, place_of)):
                    self._notes.append((note, process.span_s[rows & ~steady].sum()))
                rows = steady
            if rows.any():
                causes = [place_of(stack_id)[1] for stack_id in process.ids]
                self._count(log, feeder, process, idle_time(process, rows, causes), process.span_s[rows].sum())

    def lines(self, run_s: float) -> tuple[tuple[SourceLine, ...], list[Note]]:
        notes: dict[str, Note] = {}
        for note, about_s in self._notes:
            if about_s >= th.HEALTHY_IDLE_SHARE * run_s:
                notes.setdefault(note.code, note)
        longest_s, stacks = max(self._steady_s.values(), default=0.0), self._stacks.values()
        lines = rank_lines(stacks, max(run_s, longest_s), steady_s=longest_s, unseen_work_s=self._unseen_work_s)
        return lines if longest_s >= th.LINES_FROM_S else (), list(notes.values())

    def _count(self, log: Telemetry, feeder: Feeder, process: Process, found: IdleTime | None, span_s: float) -> None:
        if found is None:
            self._notes.append((Note("probe_unavailable", _UNCHECKED), np.inf))
            return
        if found.is_coarse:
            self._notes.append((Note("coarse_lines", _COARSE), np.inf))
        self._steady_s[feeder] = self._steady_s.get(feeder, 0.0) + float(span_s)
        unseen_s = min(found.unseen_work_s, found.doubtful_s.sum())
        self._unseen_work_s[feeder] = self._unseen_work_s.get(feeder, 0.0) + unseen_s
        by_stack = zip(process.ids, found.idle_s.tolist(), found.doubtful_s.tolist(), strict=True)
        for stack_id, idle_s, doubtful_s in by_stack:
            if idle_s + doubtful_s > 0 and stack_id in log.frames:
                known = self._stacks.get(key := (process.gpu, process.pid, stack_id), IdleStack((), 0.0))
                idle_s, doubtful_s = known.idle_s + idle_s, known.doubtful_s + doubtful_s
                self._stacks[key] = IdleStack(log.frames[stack_id], idle_s, feeder, doubtful_s)

    def _processes(self, log: Telemetry, labels: Mapping[int, str]) -> Iterator[tuple[Feeder, Process, bool]]:
        """With whether each is seen for the first time."""
        parts = log.stacks.filter(pl.col("gpu").is_in(list(labels))).partition_by("gpu", "pid", maintain_order=True)
        series = {at: Series(log.samples_of(at), log.interval_s) for at in {rows["gpu"][0] for rows in parts}}
        processes = [Process(rows, series[rows["gpu"][0]]) for rows in parts]
        free_from_s: dict[Feeder, float] = {}
        for process in sorted(processes, key=lambda process: process.start_s[0]):
            if not _looks_on(process, processes):
                choices = (Feeder(labels[process.gpu], process.rank, number) for number in count())
                free = next(one for one in choices if free_from_s.get(one, -np.inf) <= process.start_s[0])
                is_new = (process.gpu, process.pid) not in self._feeders
                feeder = self._feeders.setdefault((process.gpu, process.pid), free)
                free_from_s[feeder] = process.end_s[-1]
                yield feeder, process, is_new


def _looks_on(process: Process, processes: Sequence[Process]) -> bool:
    """A launcher may hold a context too, and wait in one line while others use the GPU."""
    if process.uses_default_stream() and not process.stands_still:
        return False
    return any(
        other.uses_default_stream() > process.uses_default_stream() or process.stands_still > other.stands_still
        for other in filter(process.overlaps, processes)
    )


def _start_up(process: Process, rows: Bools, place_of: Callable[[int], Place]) -> Note | None:
    seconds: dict[Frame, float] = defaultdict(float)
    for stack_id, own_s in zip(process.ids, process.by_stack(process.seconds * rows[process.row]), strict=True):
        if frame := place_of(stack_id)[0]:
            seconds[frame] += own_s
    top = max(seconds, key=seconds.__getitem__, default=None)
    if top is None or seconds[top] < th.LINES_FROM_S:
        return None
    return Note(
        "start_up",
        f"The start-up, up to {duration(process.end_s[rows][-1])}, is left out of the source lines. Its longest stall "
        f"was {duration(seconds[top])}, at {PurePath(top.file).name}:{top.line}.",
    )

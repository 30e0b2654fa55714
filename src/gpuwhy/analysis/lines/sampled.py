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
from gpuwhy.analysis.lines.idle_time import idle_time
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

    @cache
    def place_of(stack_id: int) -> Place:
        stack = log.frames.get(stack_id, ())
        own = own_positions(stack)
        return (stack[own[-1]], cause_of(stack)[0]) if own else (None, "host_work")

    stacks: list[IdleStack] = []
    steady_s: dict[Feeder, float] = {}
    unseen_work_s: dict[Feeder, float] = {}
    notes: dict[str, Note] = {}
    run_s = max(gpu.duration_s for gpu in gpus.values())
    for feeder, process in _feeders(log, gpus):
        start_up_rows, rows = process.start_up_rows(place_of), inside(process.end_s - process.span_s / 2, spans_s)
        steady = rows & (np.arange(len(rows)) >= start_up_rows)
        if steady.any():  # or else the user has asked about the start-up itself
            if feeder not in steady_s and (note := _start_up(process, rows & ~steady, place_of, run_s)):
                notes.setdefault(note.code, note)
            rows = steady
        if not rows.any():
            continue
        if (found := idle_time(process, rows, [place_of(stack_id)[1] for stack_id in process.ids])) is None:
            notes["probe_unavailable"] = Note("probe_unavailable", _UNCHECKED)
            continue
        if found.is_coarse:
            notes["coarse_lines"] = Note("coarse_lines", _COARSE)
        steady_s[feeder] = steady_s.get(feeder, 0.0) + float(process.span_s[rows].sum())
        unseen_work_s[feeder] = unseen_work_s.get(feeder, 0.0) + min(found.unseen_work_s, found.doubtful_s.sum())
        by_stack = zip(process.ids, found.idle_s.tolist(), found.doubtful_s.tolist(), strict=True)
        for stack_id, idle_s, doubtful_s in by_stack:
            if idle_s + doubtful_s > 0 and stack_id in log.frames:
                stacks.append(IdleStack(log.frames[stack_id], idle_s, feeder, doubtful_s))
    longest_s = max(steady_s.values(), default=0.0)
    lines = rank_lines(stacks, max(run_s, longest_s), steady_s=longest_s, unseen_work_s=unseen_work_s)
    return lines if longest_s >= th.LINES_FROM_S else (), list(notes.values())


def _feeders(log: Telemetry, gpus: Mapping[int, GpuDiagnosis]) -> Iterator[tuple[Feeder, Process]]:
    parts = log.stacks.filter(pl.col("gpu").is_in(list(gpus))).partition_by("gpu", "pid", maintain_order=True)
    series = {at: Series(log.samples_of(at), log.interval_s) for at in {rows["gpu"][0] for rows in parts}}
    processes = [Process(rows, series[rows["gpu"][0]]) for rows in parts]
    free_from_s: dict[Feeder, float] = {}
    for process in sorted(processes, key=lambda process: process.start_s[0]):
        if not _looks_on(process, processes):
            choices = (Feeder(gpus[process.gpu].label, process.rank, number) for number in count())
            feeder = next(one for one in choices if free_from_s.get(one, -np.inf) <= process.start_s[0])
            free_from_s[feeder] = process.end_s[-1]
            yield feeder, process


def _looks_on(process: Process, processes: Sequence[Process]) -> bool:
    """A launcher may hold a context too, and wait in one line while others use the GPU."""
    if process.uses_default_stream() and not process.stands_still:
        return False
    return any(
        other.uses_default_stream() > process.uses_default_stream() or process.stands_still > other.stands_still
        for other in filter(process.overlaps, processes)
    )


def _start_up(process: Process, rows: Bools, place_of: Callable[[int], Place], run_s: float) -> Note | None:
    seconds: dict[Frame, float] = defaultdict(float)
    for stack_id, own_s in zip(process.ids, process.by_stack(process.seconds * rows[process.row]), strict=True):
        if frame := place_of(stack_id)[0]:
            seconds[frame] += own_s
    top = max(seconds, key=seconds.__getitem__, default=None)
    if top is None or process.span_s[rows].sum() < th.HEALTHY_IDLE_SHARE * run_s or seconds[top] < th.LINES_FROM_S:
        return None
    return Note(
        "start_up",
        f"The start-up, up to {duration(process.end_s[rows][-1])}, is left out of the source lines. Its longest stall "
        f"was {duration(seconds[top])}, at {PurePath(top.file).name}:{top.line}.",
    )

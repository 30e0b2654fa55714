"""What is kept of a long run's other tables, and of its samples around a trace."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import SourceLine
from gpuwhy.analysis.lines.sampled import LineTally
from gpuwhy.analysis.window import Spans
from gpuwhy.model.fields import ACTIVITY_FIELDS
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import SAMPLE_KEYS, TABLES, Telemetry

if TYPE_CHECKING:
    from gpuwhy.model.trace import Trace

MOST_ROWS = 40_000
LINES_BATCH_S = 1800.0  # at least; a start-up is sought in the first
_AROUND_TRACE_SAMPLES = 50
# A row is kept if it is the first with these values, so that nobody who was on a GPU is lost.
_WHO = {"processes": pl.col("gpu", "pid", "in_job"), "owners": pl.exclude("time_s"), "stacks": pl.col("gpu")}


class ThinnedTable:
    """Keeps the rows of a random share of the seconds, and halves that share whenever they are too many."""

    def __init__(self, name: str) -> None:
        self.rows = pl.DataFrame(schema=TABLES[name])
        self._is_first = pl.struct(_WHO[name]).is_first_distinct() if name in _WHO else pl.lit(False)
        self._one_in = 1

    def add(self, rows: pl.DataFrame) -> None:
        if len(rows):
            self.rows = self._kept(pl.concat([self.rows, self._kept(rows)], how="diagonal_relaxed", rechunk=True))
        while len(self.rows.filter(~self._is_first)) > MOST_ROWS:
            self._one_in *= 2
            self.rows = self._kept(self.rows)

    def sorted(self) -> pl.DataFrame:
        return self.rows.sort([key for key in SAMPLE_KEYS if key in self.rows.columns], maintain_order=True)

    def _kept(self, rows: pl.DataFrame) -> pl.DataFrame:
        draw = pl.col("time_s").floor().hash() // (1 << 32)
        return rows.filter(self._is_first | (draw < (1 << 32) // self._one_in))


class BatchedLines:
    """Holds the probe's stacks, and the activity beside them, until they are enough to be judged."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels, self._tally = dict(enumerate(labels)), LineTally()
        self._waiting: list[Telemetry] = []
        self._is_probed = False

    def add(self, part: Telemetry, spans_s: Spans) -> None:
        if part.stacks.is_empty() and not self._waiting:
            return
        self._is_probed = True
        activity = part.samples.select(*SAMPLE_KEYS, *(name for name in ACTIVITY_FIELDS if name in part.samples))
        self._waiting.append(Telemetry(part.gpus, activity, stacks=part.stacks, frames=part.frames))
        if abs(activity["time_s"][-1] - self._waiting[0].samples["time_s"][0]) >= LINES_BATCH_S:
            self._count(spans_s)

    def lines(self, spans_s: Spans, run_s: float) -> tuple[tuple[SourceLine, ...], list[Note]] | None:
        if self._waiting:
            self._count(spans_s)
        return self._tally.lines(run_s) if self._is_probed else None

    def _count(self, spans_s: Spans) -> None:
        samples = pl.concat((part.samples for part in self._waiting), how="diagonal").sort("gpu", maintain_order=True)
        batch = replace(self._waiting[-1], samples=samples, stacks=pl.concat(part.stacks for part in self._waiting))
        self._waiting = []
        self._tally.add(batch, self._labels, spans_s)


def landmarks(part: Telemetry, trace: "Trace | None") -> pl.DataFrame:
    """Each GPU's first and last sample, and all of those in which a trace may lie."""
    gpu, time_s = pl.col("gpu"), pl.col("time_s")
    is_kept = gpu.ne_missing(gpu.shift()) | gpu.ne_missing(gpu.shift(-1))
    spans_s = {
        (round((traced.start_unix_ns + traced.first_ns) / 1e9), round((traced.last_ns - traced.first_ns) / 1e9))
        for traced in (trace.gpus if trace else ())
        if traced.start_unix_ns is not None
    }
    if not spans_s or part.start_unix_s is None:
        return part.samples.filter(is_kept)
    step_s = part.samples.select(time_s.diff().abs().median()).item() or 0
    slack_s = 2 + _AROUND_TRACE_SAMPLES * step_s
    for start_s, length_s in spans_s:
        since_s = time_s + (part.start_unix_s - start_s + slack_s)
        if part.local_time:  # in any zone
            is_near = since_s.is_between(th.ZONE_RANGE_S[0], th.ZONE_RANGE_S[1] + length_s + 2 * slack_s)
            since_s = pl.when(is_near).then(since_s % th.ZONE_STEP_S)
        is_kept |= since_s.is_between(0, length_s + 2 * slack_s)
    return part.samples.filter(is_kept)

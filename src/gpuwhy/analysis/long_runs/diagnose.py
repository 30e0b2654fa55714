"""The diagnosis of a run that comes in parts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from gpuwhy.analysis.diagnose import Sampled, concluded, instance_options, labels_of, with_instances
from gpuwhy.analysis.diagnosis import Diagnosis, GpuDiagnosis
from gpuwhy.analysis.long_runs.marks import PhaseMarks
from gpuwhy.analysis.long_runs.side_tables import BatchedLines, ThinnedTable, landmarks
from gpuwhy.analysis.long_runs.windows import LongGpu, Run
from gpuwhy.analysis.options import Options
from gpuwhy.analysis.samples.gpu import GpuAnalysis
from gpuwhy.analysis.window import Spans, Window, inside, narrowed
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import INSTANCE_KEYS, Gpu, Part, Telemetry

if TYPE_CHECKING:
    from gpuwhy.model.trace import Trace

_SIDE_TABLES = ("processes", "owners", "host", "stacks")


def analyse_parts(
    parts: Callable[[], Iterator[Part]], options: Options, trace: "Trace | None", window: Window
) -> Diagnosis:
    """`parts` is called twice for a window that counts from the end."""
    ends_s = (part.telemetry.samples["time_s"].to_numpy().max() for part in parts())
    length_s, run = float(max(ends_s)) if window.counts_from_end else 0.0, None
    for part in parts():
        run = run or _LongRun(part.telemetry, options, trace, window)
        run.add(part, length_s)
    assert run, "a log has a part"
    return concluded(run.finish(), options, trace, window)


class _LongRun:
    def __init__(self, first: Telemetry, options: Options, trace: "Trace | None", window: Window) -> None:
        self._last, self._trace, self._window = first, trace, window
        self._run = Run(options, first.marks.clear(), len(first.gpus) == 1, first.interval_s)
        self._marks, self._phase_marks = first.marks.clear(), PhaseMarks()
        self._labels = labels_of(first.gpus)
        self._gpus = [LongGpu(gpu, self._run) for gpu in first.gpus]
        self._instances: dict[tuple[int, str], tuple[LongGpu, str | None]] = {}  # with the profile of each
        self._of_instances = Run(instance_options(options), self._run.marks, interval_s=first.interval_s)
        self._tables = {name: ThinnedTable(name) for name in _SIDE_TABLES}
        self._lines = BatchedLines(self._labels)
        self._landmarks, self._count = pl.DataFrame(), 0

    def add(self, part: Part, length_s: float) -> None:
        log, self._last = part.telemetry, part.telemetry
        if len(log.marks):
            self._marks = pl.concat([self._marks, log.marks])
            self._run.marks = pl.concat([self._run.marks, self._phase_marks.among(log.marks)], rechunk=True)
        spans_s = self._window.spans_of(self._marks, length_s, log.start_unix_s)
        for run in (self._run, self._of_instances):
            run.resumes_s = [start_s for start_s, _ in spans_s[1:]]
            run.share_read = 1.0 if self._window else part.share_read  # a window may end anywhere
        self._count += len(log.samples)
        self._landmarks = pl.concat([self._landmarks, landmarks(log, self._trace)], how="diagonal", rechunk=True)
        self._lines.add(log, spans_s)
        for name, table in self._tables.items():
            table.add(self._within(getattr(log, name), spans_s))
        for at, gpu in enumerate(self._gpus):
            gpu.add(self._within(log.samples_of(at), spans_s).drop("gpu"))
        for rows in self._within(log.instances, spans_s).partition_by("gpu", "instance"):
            found = (LongGpu(Gpu(), self._of_instances), rows["profile"][0])
            instance, _ = self._instances.setdefault((rows["gpu"][0], rows["instance"][0]), found)
            instance.add(rows.drop("gpu", "instance", "profile"))

    def finish(self) -> Sampled:
        marks = self._marks.unique(maintain_order=True).sort("time_s", maintain_order=True)
        log = replace(self._last, samples=self._landmarks.sort("gpu", "time_s"), marks=marks)
        counted = [at for at, gpu in enumerate(self._gpus) if gpu.count]
        if not counted:
            self._window.spans_s(log)  # which says why
        spans_s = self._window.spans_of(marks, log.samples["time_s"].to_numpy().max(), log.start_unix_s)
        gpus: dict[int, GpuDiagnosis] = {}
        samples, instances = [], [pl.DataFrame(schema=INSTANCE_KEYS)]
        for at in counted:
            analysis, own = self._gpus[at].finish()
            own_instances = list(self._instances_of(at))
            gpus[at] = with_instances(analysis.result(self._labels[at]), own_instances)
            samples.append(own.select(pl.lit(at, pl.UInt32).alias("gpu"), pl.all()))
            instances += [rows for _, rows in own_instances]
        telemetry = replace(
            log,
            notes=(*log.notes, *self._phase_marks.notes()),
            samples=pl.concat(samples, how="diagonal_relaxed"),
            instances=pl.concat(instances, how="diagonal_relaxed"),
            **{name: table.sorted() for name, table in self._tables.items()},  # type: ignore[arg-type]
        )
        count = sum(gpu.samples for gpu in gpus.values())
        if count > len(telemetry.samples):
            telemetry = replace(telemetry, notes=(*telemetry.notes, _thinned(count / len(telemetry.samples))))
        if self._window:
            telemetry, _ = narrowed(telemetry, self._window, spans_s, (count, self._count))
        lines = self._lines.lines(spans_s, max(gpu.duration_s for gpu in gpus.values()))
        return Sampled(log, telemetry, spans_s, gpus, lines)

    def _within(self, rows: pl.DataFrame, spans_s: Spans) -> pl.DataFrame:
        return rows.filter(inside(rows["time_s"].to_numpy(), spans_s)) if self._window else rows

    def _instances_of(self, gpu: int) -> Iterator[tuple[GpuAnalysis, pl.DataFrame]]:
        for name in sorted((name for at, name in self._instances if at == gpu), key=lambda name: (len(name), name)):
            instance, profile = self._instances[gpu, name]
            analysis, samples = instance.finish()
            keys = {"gpu": pl.lit(gpu, pl.UInt32), "instance": pl.lit(name), "profile": pl.lit(profile, pl.String)}
            yield analysis, samples.with_columns(**keys)


def _thinned(polls_per_row: float) -> Note:
    return Note(
        "thinned",
        f"The run is long, so charts draw about one sample in {max(2, round(polls_per_row)):,}. Scores, energy and "
        "the other figures count them all. For a closer look at a stretch, add --from and --to.",
    )

"""From whatever a user gives as tasks to named Tasks."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path

import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import Kernels
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Note
from gpuwhy.model.words import listed
from gpuwhy.optimize.reordering.tasks import Task, dependencies, order_free
from gpuwhy.optimize.reordering.workload import SWITCH
from gpuwhy.readers.kernels.read import KernelSource, as_kernels
from gpuwhy.simulator.profiles.choice import profiles_for
from gpuwhy.simulator.profiles.profile import Profile

TaskSource = KernelSource | Sequence[KernelSource]
_MOST_ADDED_ROWS = 500_000  # by loops; about 400 MB while planning


@dataclass
class TaskReader:
    """Reads each source once, for one GPU: the one asked for, or else the first that a trace names."""

    profile: Profile | None
    measured_on: Profile | None
    timed: str | None
    keep_order: bool
    notes: dict[Note, None] = field(default_factory=dict)
    _tables: dict[KernelSource, pl.DataFrame] = field(default_factory=dict)

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(Path(source).absolute() for source in self._tables if not isinstance(source, Kernels))

    def read(self, given: Mapping[str, TaskSource] | Sequence[TaskSource] | KernelSource) -> tuple[list[Task], Profile]:
        if isinstance(given, Mapping):
            if not all(isinstance(name, str) and name for name in given):
                raise GpuwhyError("A task's name must be text, as in {'prefill': ..., 'decode': ...}.")
            tasks = [task for name, source in given.items() for task in self._tasks(name, source)]
        else:
            sources = [given] if isinstance(given, Kernels | str | PathLike) else given
            tasks = [task for source in sources for task in self._tasks(None, source)]
        if not tasks or self.profile is None:
            raise GpuwhyError("There are no tasks. Give two or more kernel tables, traces or modules.")
        if len(tasks) == 1 and tasks[0].edges is None:
            raise GpuwhyError(
                f"{tasks[0].name}: one task in a fixed order leaves nothing to reorder. Give a second task, a table "
                "with a `task` column, or one with an `after` column that shows independent branches."
            )
        return _with_unique_names(tasks), self.profile

    def _tasks(self, name: str | None, source: TaskSource) -> Iterator[Task]:
        if isinstance(source, list | tuple) and source:
            yield Task.of_steps(name or _name_of(source[0]), [self._table(step) for step in source])
            return
        table = self._table(source)
        parts = {(name or _name_of(source),): table}
        if name is None and table["task"].null_count() < len(table):
            is_switch = pl.col("task").is_null() & pl.col("name").eq_missing(SWITCH) & pl.col("op").eq_missing("idle")
            labelled = table.filter(~is_switch).with_columns(pl.col("task").forward_fill().fill_null(_name_of(source)))
            parts = labelled.partition_by("task", as_dict=True)
        for (label,), rows in parts.items():
            edges = dependencies(rows, label)
            yield Task(label, rows, edges=None if self.keep_order else edges)

    def _table(self, source: object) -> pl.DataFrame:
        if not isinstance(source, Kernels | str | PathLike):
            raise GpuwhyError(
                f"A task is a file, the result of gpuwhy.kernels_of(module, *inputs), or a list of one or more of "
                f"those; not this {type(source).__name__}."
            )
        if source not in self._tables:
            report_progress("Reading the tasks")
            kernels = as_kernels(source)
            self.profile, measured_on, notes = profiles_for(kernels, self.profile, self.measured_on)
            self.notes |= {Note(n.code, f"{_name_of(source)}: {n.message}"): None for n in (*kernels.notes, *notes)}
            self._tables[source] = order_free(kernels, self.profile, self.timed, measured_on)
        return self._tables[source]


def _name_of(source: object) -> str:
    """`prefill` for prefill.csv, prefill.pt.trace.json.gz and models.py:prefill."""
    text = (source.source or "") if isinstance(source, Kernels) else fspath(source)  # type: ignore[call-overload]
    name = Path(text).name.rpartition(".py:")[2]
    while Path(name).suffix.lower() in (".csv", ".tsv", ".txt", ".json", ".gz", ".zst", ".sqlite", ".trace", ".pt"):
        name = Path(name).stem
    return name or "task"


def _with_unique_names(tasks: list[Task]) -> list[Task]:
    """The second `decode` is `decode-2`."""
    taken, seen, renamed = {task.name for task in tasks}, Counter[str](), []
    for task in tasks:
        seen[task.name] += 1
        name = task.name
        while seen[task.name] > 1 and (name := f"{task.name}-{seen[task.name]}") in taken:
            seen[task.name] += 1
        renamed.append(replace(task, name=name))
    return renamed


def with_options(
    tasks: list[Task], deadlines_ms: Mapping[str, float], loops: Mapping[str, int] | int | None
) -> list[Task]:
    names = [task.name for task in tasks]
    if not isinstance(loops, Mapping):
        loops = {} if loops is None else dict.fromkeys(names, loops)
    if unknown := [name for name in (*deadlines_ms, *loops) if name not in names]:
        raise GpuwhyError(f"There is no task {unknown[0]!r}. The tasks are {listed(names, 20)}.")
    for name, deadline_ms in deadlines_ms.items():
        if not 0 < deadline_ms < math.inf:
            raise GpuwhyError(f"The deadline of {name} is {deadline_ms:g} ms. Give a time after the start.")
    for name, count in loops.items():
        if not (1 <= count < math.inf and count == int(count)):
            raise GpuwhyError(f"The loops of {name} must be a whole number of 1 or more, not {count:g}.")
    if (added := sum((loops.get(task.name, 1) - 1) * len(task.table) for task in tasks)) > _MOST_ADDED_ROWS:
        raise GpuwhyError(
            f"These loops add {added:,.0f} rows to the tasks, and the limit is {_MOST_ADDED_ROWS:,}. Plan a shorter "
            "stretch, of some seconds, and repeat it."
        )
    return [replace(t.looped(int(loops.get(t.name, 1))), deadline_ms=deadlines_ms.get(t.name)) for t in tasks]

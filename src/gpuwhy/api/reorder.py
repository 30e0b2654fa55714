"""Finds the order of independent tasks with the lowest predicted latency or energy."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path

import polars as pl

from gpuwhy.api.predict import check_settings, profiles_for, variant_notes
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import TIMINGS, Kernels
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Note
from gpuwhy.model.words import listed
from gpuwhy.optimize.reordering.plan import Plan
from gpuwhy.optimize.reordering.planner import make_plan
from gpuwhy.optimize.reordering.tasks import Task, dependencies, order_free
from gpuwhy.optimize.reordering.workload import SWITCH, Rules, Workload
from gpuwhy.profile_file import DeviceChoice, profile_for
from gpuwhy.readers.kernels.read import KernelSource, as_kernels
from gpuwhy.simulator.caveats import profile_notes
from gpuwhy.simulator.cost.costs import Settings
from gpuwhy.simulator.profiles.profile import Profile

TaskSource = KernelSource | Sequence[KernelSource]

_OBJECTIVES = ("latency", "energy")
_LONGEST_SWITCH_MS = 60_000.0


def reorder(
    tasks: Mapping[str, TaskSource] | Sequence[TaskSource] | KernelSource,
    *,
    device: DeviceChoice | None = None,
    objective: str = "latency",
    switch_cost_ms: float = 0.0,
    min_block_ms: float = 0.0,
    deadlines_ms: Mapping[str, float] | None = None,
    loops: Mapping[str, int] | int | None = None,
    keep_order: bool = False,
    timed: str | None = None,
    measured_on: DeviceChoice | None = None,
    power_limit_w: float | None = None,
    launch_us: float | None = None,
) -> Plan:
    """Interleave independent `tasks` on `device` for the lowest predicted "latency" or "energy".

    A task is whatever `predict` takes, or a list of those: its steps, which are never split. Give a dict to name the
    tasks; otherwise they take their files' names, or those in a table's `task` column. `deadlines_ms` and `loops`
    go by these names; a plain number of `loops` is for every task. A task's independent branches may move where its
    `after` column shows them, unless `keep_order`.
    """
    rules = _checked_rules(objective, switch_cost_ms, min_block_ms)
    if timed not in (None, *TIMINGS):
        raise GpuwhyError(f"Unknown timing {timed!r}. Use one of: {', '.join(TIMINGS)}.")
    reader = _Reader(None if device is None else profile_for(device), timed, measured_on, keep_order)
    found = _with_unique_names([task for name, source in _named(tasks) for task in reader.tasks(name, source)])
    if not found or reader.profile is None:
        raise GpuwhyError("There are no tasks. Give two or more kernel tables, traces or modules.")
    if len(found) == 1 and found[0].edges is None:
        raise GpuwhyError(
            f"{found[0].name}: one task in a fixed order leaves nothing to reorder. Give a second task, a table with a "
            "`task` column, or one with an `after` column that shows independent branches."
        )
    settings = Settings(power_limit_w=power_limit_w, launch_ms=None if launch_us is None else launch_us / 1e3)
    check_settings(settings, reader.profile)
    if not isinstance(loops, Mapping):
        loops = {} if loops is None else {task.name: loops for task in found}
    workload = Workload.of(_with_options(found, deadlines_ms or {}, loops), reader.profile, settings, rules)
    plan = make_plan(workload, (*profile_notes(reader.profile), *variant_notes(device), *reader.notes))
    return replace(
        plan, inputs=tuple(Path(file).absolute() for file in reader._tables if not isinstance(file, Kernels))
    )


def _checked_rules(objective: str, switch_cost_ms: float, min_block_ms: float) -> Rules:
    if objective not in _OBJECTIVES:
        raise GpuwhyError(f"Unknown objective {objective!r}. Use {' or '.join(_OBJECTIVES)}.")
    if not 0 <= switch_cost_ms <= _LONGEST_SWITCH_MS:
        raise GpuwhyError(f"A switch cannot cost {switch_cost_ms:g} ms. Give 0 to {_LONGEST_SWITCH_MS:,.0f} ms.")
    if not 0 <= min_block_ms < math.inf:
        raise GpuwhyError(f"The smallest block cannot be {min_block_ms:g} ms. Give 0 ms or more.")
    return Rules(objective=objective, switch_cost_ms=float(switch_cost_ms), min_block_ms=float(min_block_ms))


def _named(
    tasks: Mapping[str, TaskSource] | Sequence[TaskSource] | KernelSource,
) -> list[tuple[str | None, TaskSource]]:
    if isinstance(tasks, Mapping):
        if not all(isinstance(name, str) and name for name in tasks):
            raise GpuwhyError("A task's name must be text, as in {'prefill': ..., 'decode': ...}.")
        return list(tasks.items())
    return [(None, task) for task in ([tasks] if isinstance(tasks, Kernels | str | PathLike) else tasks)]


@dataclass
class _Reader:
    """Reads each source once, for one GPU: the one asked for, or else the first that a trace names."""

    profile: Profile | None
    timed: str | None
    measured_on: DeviceChoice | None
    keep_order: bool
    notes: dict[Note, None] = field(default_factory=dict)
    _tables: dict[KernelSource, pl.DataFrame] = field(default_factory=dict)

    def tasks(self, name: str | None, source: TaskSource) -> Iterator[Task]:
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


def _with_options(tasks: list[Task], deadlines_ms: Mapping[str, float], loops: Mapping[str, int]) -> list[Task]:
    names = [task.name for task in tasks]
    if unknown := [name for name in (*deadlines_ms, *loops) if name not in names]:
        raise GpuwhyError(f"There is no task {unknown[0]!r}. The tasks are {listed(names, 20)}.")
    for name, deadline_ms in deadlines_ms.items():
        if not 0 < deadline_ms < math.inf:
            raise GpuwhyError(f"The deadline of {name} is {deadline_ms:g} ms. Give a time after the start.")
    for name, count in loops.items():
        if not (1 <= count < math.inf and count == int(count)):
            raise GpuwhyError(f"The loops of {name} must be a whole number of 1 or more, not {count:g}.")
    return [replace(t.looped(int(loops.get(t.name, 1))), deadline_ms=deadlines_ms.get(t.name)) for t in tasks]

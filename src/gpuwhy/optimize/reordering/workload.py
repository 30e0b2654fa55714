"""All tasks' rows together, costed once, and orders of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import Kernels
from gpuwhy.optimize.reordering.tasks import Indices, Task
from gpuwhy.simulator.cost.costs import Costs, Settings
from gpuwhy.simulator.cost.demand import Flags, Floats
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from gpuwhy.simulator.governors import Governor, governor_of
from gpuwhy.simulator.profiles.profile import Profile

SWITCH = "switch"  # the name of a plan's idle rows between tasks
NO_TASK = -1
_LONGEST_SWITCH_MS = 60_000
_MOST_DAYS, _DAY_MS = 3, 86_400_000  # every tick is simulated, for each order that is tried


@dataclass(frozen=True, kw_only=True)
class Rules:
    objective: str
    switch_cost_ms: float
    min_block_ms: float

    def __post_init__(self) -> None:
        if self.objective not in ("latency", "energy"):
            raise GpuwhyError(f"Unknown objective {self.objective!r}. Use latency or energy.")
        if not 0 <= self.switch_cost_ms <= _LONGEST_SWITCH_MS:
            raise GpuwhyError(f"A switch cannot cost {self.switch_cost_ms:g} ms. Give 0 to {_LONGEST_SWITCH_MS:,} ms.")
        if not 0 <= self.min_block_ms < np.inf:
            raise GpuwhyError(f"The smallest block cannot be {self.min_block_ms:g} ms. Give 0 ms or more.")


@dataclass(frozen=True, eq=False)
class Order:
    """Rows of a workload, each run `counts` times. A row with repeats may appear more than once."""

    rows: Indices
    counts: Floats


@dataclass(frozen=True, eq=False)
class Workload:
    """The tasks' rows one after another, and a last row for a switch."""

    tasks: tuple[Task, ...]
    rules: Rules
    table: pl.DataFrame
    costs: Costs
    task_of_row: Indices

    @classmethod
    def of(cls, tasks: Sequence[Task], profile: Profile, settings: Settings, rules: Rules) -> "Workload":
        tables = [task.table.with_columns(task=pl.lit(task.name)) for task in tasks]
        switch = tables[0].clear(1).with_columns(name=pl.lit(SWITCH), op=pl.lit("idle"))
        table = pl.concat([*tables, switch.with_columns(latency_ms=pl.lit(rules.switch_cost_ms, pl.Float64))])
        table = table.with_columns(after=table["after"].clear(len(table)))
        task_of_row = np.repeat([*range(len(tasks)), NO_TASK], [*map(len, tables), 1])
        workload = cls(tuple(tasks), rules, table, cost_kernels(Kernels(table), profile, settings), task_of_row)
        if not workload.total_ms <= _MOST_DAYS * _DAY_MS:
            raise GpuwhyError(
                f"These tasks take over {_MOST_DAYS} days, which is the limit. Plan a shorter stretch and repeat it, "
                "or check that `latency_ms` is in milliseconds."
            )
        for task, time_ms in zip(tasks, workload.by_task(workload.costs.latency_ms), strict=True):
            if time_ms == 0:
                raise GpuwhyError(f"{task.name}: no row takes any time. Give a `latency_ms` or a shape.")
        return workload

    @property
    def governor(self) -> Governor:
        return governor_of(self.costs.profile)

    @cached_property
    def first_rows(self) -> Indices:
        """Where each task starts, and where the last one ends."""
        return np.cumsum([0, *(len(task.table) for task in self.tasks)])

    @cached_property
    def alone_ms(self) -> Floats:
        """One run of each row when it loops: the measure of blocks and pieces."""
        return np.maximum(self.costs.latency_ms, self.costs.launch_ms)

    @cached_property
    def total_ms(self) -> float:
        return float(self.by_task(self.alone_ms).sum())

    @property
    def steps(self) -> float:
        """Rows and ticks: about what simulating one order takes."""
        return len(self.table) + self.total_ms / self.costs.profile.tick_ms

    @cached_property
    def deadlines_ms(self) -> Floats:
        return np.array([np.inf if task.deadline_ms is None else task.deadline_ms for task in self.tasks], dtype=float)

    @cached_property
    def in_steps(self) -> Flags:
        """For each row but the switch, whether its task came as steps."""
        return np.array([task.step_of_row is not None for task in self.tasks])[self.task_of_row[:-1]]

    @cached_property
    def starts_step(self) -> Flags:
        steps = (np.arange(len(t.table)) if t.step_of_row is None else t.step_of_row for t in self.tasks)
        return np.concatenate([np.diff(step_of_row, prepend=-1) != 0 for step_of_row in steps])

    def by_task(self, per_run: Floats) -> Floats:
        return np.add.reduceat((per_run * self.costs.repeat)[:-1], self.first_rows[:-1])

    def one_after_another(self, task_order: Sequence[int]) -> Order:
        rows = np.concatenate([np.arange(*self.first_rows[task : task + 2]) for task in task_order])
        return self.completed(rows, self.costs.repeat[rows])

    def completed(self, rows: Indices, counts: Floats) -> Order:
        """With a row's neighbouring parts joined, and a switch wherever the task changes, if that costs time."""
        rows, counts = rows[counts > 0], counts[counts > 0]
        firsts = np.flatnonzero(np.diff(rows, prepend=-1))
        rows, counts = rows[firsts], np.add.reduceat(counts, firsts)
        if not self.rules.switch_cost_ms:
            return Order(rows, counts)
        changes = np.flatnonzero(np.diff(self.task_of_row[rows])) + 1
        return Order(np.insert(rows, changes, len(self.table) - 1), np.insert(counts, changes, 1.0))

    def kernels(self, order: Order) -> Kernels:
        return Kernels(self.table[order.rows].with_columns(repeat=pl.Series(order.counts).cast(pl.Int64)), "the plan")

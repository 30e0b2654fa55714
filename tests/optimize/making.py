"""Tasks made from numbers, and checks of a plan that use nothing of the planner."""

from itertools import groupby

import numpy as np
import polars as pl

from gpuwhy.model.kernels import KERNEL_COLUMNS, Kernels
from gpuwhy.profile_file import profile_for
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from gpuwhy.simulator.simulate import simulate

PHASES_MS = np.arange(20) + 0.5


def kernels(*rows):
    return Kernels(pl.DataFrame({name: [row.get(name) for row in rows] for name in KERNEL_COLUMNS}, KERNEL_COLUMNS))


def row(name, latency_ms, clock_mhz, compute_share, **more):
    return {"name": name, "latency_ms": latency_ms, "clock_mhz": clock_mhz, "compute_share": compute_share, **more}


def hot(repeat, latency_ms=1.0):
    return kernels(row("matmul", latency_ms, 800.0, 1.0, repeat=repeat))


def cool(repeat, latency_ms=1.0):
    return kernels(row("stream", latency_ms, 1590.0, 0.0, repeat=repeat))


def runs_of(table, task=None):
    """The names of a task's kernels, one for each run."""
    table = table if task is None else table.filter(pl.col("task") == task)
    return [name for name, repeat in table.select("name", pl.col("repeat").fill_null(1)).rows() for _ in range(repeat)]


def blocks_ms(plan):
    """Each block's task, and its length by the table's own latencies."""
    rows = plan.kernels.table.drop_nulls("task").select("task", pl.col("latency_ms") * pl.col("repeat")).rows()
    return [(task, sum(ms for _, ms in block)) for task, block in groupby(rows, key=lambda row: row[0])]


def costs_on_t4(work):
    return cost_kernels(work, profile_for("T4"))


def phase_mean(costs, figure="latency_ms"):
    return np.mean([getattr(simulate(costs, phase_ms=phase_ms), figure) for phase_ms in PHASES_MS])


def every_order(needs, done=()):
    """All orders of rows in which each comes after the rows that it needs."""
    if len(done) == len(needs):
        yield np.array(done)
    for index, needed in enumerate(needs):
        if index not in done and all(earlier in done for earlier in needed):
            yield from every_order(needs, (*done, index))


def best_phase_mean(tasks, figure="latency_ms"):
    """By brute force over all interleavings of tasks whose rows run once."""
    costs = costs_on_t4(Kernels(pl.concat(task.table for task in tasks)))
    firsts = np.cumsum([0, *(len(task.table) for task in tasks)])
    needs = [() if index in firsts else (index - 1,) for index in range(len(costs))]
    return min(phase_mean(costs.take(order), figure) for order in every_order(needs))

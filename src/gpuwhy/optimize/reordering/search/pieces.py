"""What the search moves: pieces of a few milliseconds, each costed as one kernel.

A governor that is worth planning for averages over ticks, so it cannot tell a piece from the kernels in it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuwhy.optimize.reordering.search.cutting import Cut, cut
from gpuwhy.optimize.reordering.tasks import Indices
from gpuwhy.optimize.reordering.workload import Order, Workload
from gpuwhy.simulator.cost.demand import Flags, Floats
from gpuwhy.simulator.loop import Rows

_PIECES_IN_TICK = 4
_MOST_PIECES = 200_000
_FEW_KERNELS = 40  # each is then a piece
_MOST_OPEN_BRANCHES = 16  # in one task; bounds the choices at each step of a schedule


class Graph(NamedTuple):
    """The pieces' tasks and lengths. Piece p follows `earlier[first_earlier[p] : first_earlier[p + 1]]`."""

    task: Indices
    length_ms: Floats
    first_earlier: Indices
    earlier: Indices
    first_later: Indices
    later: Indices


@dataclass(frozen=True, eq=False)
class Pieces:
    """Numbered in the tasks' own order, which is always a valid one."""

    workload: Workload
    parts: Cut
    graph: Graph
    rows: Rows  # for the simulator: a row a piece, and a last one for a switch

    @classmethod
    def of(cls, workload: Workload) -> "Pieces":
        length_ms = max(workload.costs.profile.tick_ms / _PIECES_IN_TICK, workload.total_ms / _MOST_PIECES)
        if workload.costs.repeat[:-1].sum() <= _FEW_KERNELS:
            length_ms = 0.0
        edges = _row_edges(workload)
        parts = cut(workload, length_ms, _seams(workload, edges, length_ms) | (workload.alone_ms[:-1] >= length_ms))
        return cls(workload, parts, _graph(workload, parts, edges), _as_kernels(workload, parts))

    def __len__(self) -> int:
        return len(self.graph.task)

    @property
    def are_kernels(self) -> bool:
        """Whether simulating the pieces is exact."""
        return len(self.parts.rows) == len(self)

    def unpacked(self, sequence: Indices) -> Order:
        position = np.empty(len(sequence), dtype=np.int64)
        position[sequence] = np.arange(len(sequence))
        parts = np.argsort(position[self.parts.stretch], kind="stable")
        return self.workload.completed(self.parts.rows[parts], self.parts.counts[parts])


def _row_edges(workload: Workload) -> Indices:
    def chain(rows: int) -> Indices:
        return np.column_stack((np.arange(rows - 1), np.arange(1, rows)))

    own = (chain(len(task.table)) if task.edges is None else task.edges for task in workload.tasks)
    return np.concatenate([edges + first for edges, first in zip(own, workload.first_rows, strict=False)])


def _seams(workload: Workload, edges: Indices, length_ms: float) -> Flags:
    """Rows where another branch starts: nothing just before them is needed just after.

    A piece across such a place would tie two branches together.
    """
    starts_ms = np.concatenate(([0.0], np.cumsum(workload.alone_ms * workload.costs.repeat)))
    near = edges[starts_ms[edges[:, 1]] - starts_ms[edges[:, 0] + 1] <= length_ms]
    opened, closed = (np.bincount(rows + 1, minlength=len(starts_ms)) for rows in near.T)
    return np.asarray(np.cumsum(opened - closed)[:-2] == 0)


def _graph(workload: Workload, parts: Cut, row_edges: Indices) -> Graph:
    count = int(parts.stretch[-1]) + 1
    task = np.empty(count, dtype=np.int64)
    task[parts.stretch] = workload.task_of_row[parts.rows]
    firsts = np.searchsorted(parts.rows, np.arange(len(workload.table)))
    repeating = np.flatnonzero(np.diff(parts.rows) == 0)
    earlier = parts.stretch[np.concatenate((firsts[row_edges[:, 0] + 1] - 1, repeating))]
    later = parts.stretch[np.concatenate((firsts[row_edges[:, 1]], repeating + 1))]

    heads = np.setdiff1d(np.arange(count), later[later == earlier + 1])
    tails, waiting = heads[1:] - 1, heads[_MOST_OPEN_BRANCHES:]
    earlier, later = np.concatenate((earlier, tails[: len(waiting)])), np.concatenate((later, waiting))

    real = (earlier != later) & (task[earlier] == task[later])
    later, earlier = np.divmod(np.unique(later[real] * count + earlier[real]), count)
    by_earlier, everyone = np.argsort(earlier, kind="stable"), np.arange(count + 1)
    return Graph(
        task=task,
        length_ms=np.asarray(np.bincount(parts.stretch, workload.alone_ms[parts.rows] * parts.counts), dtype=float),
        first_earlier=np.searchsorted(later, everyone),
        earlier=earlier,
        first_later=np.searchsorted(earlier[by_earlier], everyone),
        later=later[by_earlier],
    )


def _as_kernels(workload: Workload, parts: Cut) -> Rows:
    costs = workload.costs
    rows, counts = np.append(parts.rows, len(costs) - 1), np.append(parts.counts, 1.0)
    piece = np.append(parts.stretch, parts.stretch[-1] + 1)

    def summed(per_run: Floats) -> Floats:
        return np.asarray(np.bincount(piece, per_run[rows] * counts), dtype=float)

    def mean(values: Floats, weights_ms: Floats) -> Floats:
        weights_ms = weights_ms + 1e-30
        return np.asarray(np.bincount(piece, (values * weights_ms)[rows] * (counts + 1e-30))) / np.bincount(
            piece, weights_ms[rows] * (counts + 1e-30)
        )

    fixed_ms, cycles = costs.latency_ms * (1 - costs.compute_share), costs.latency_ms * costs.compute_share
    cycles = cycles * costs.clock_mhz
    usual_mhz = np.average(costs.clock_mhz, weights=costs.latency_ms * costs.repeat)
    running_ms = fixed_ms + cycles / usual_mhz
    clock_mhz = mean(costs.clock_mhz, running_ms)
    scaling_ms = summed(cycles) / clock_mhz
    latency_ms = summed(fixed_ms) + scaling_ms
    return Rows(
        latency_ms=latency_ms,
        clock_mhz=clock_mhz,
        compute_share=scaling_ms / np.maximum(latency_ms, 1e-300),
        repeat=np.ones(len(latency_ms)),
        launch_ms=summed(costs.launch_ms),
        dram_mj=summed(costs.dram_mj),
        core_mj=summed(costs.core_mj),
        resting_scale=mean(costs.resting_scale, running_ms),
        highest_mhz=mean(costs.highest_mhz, running_ms),
        origin=np.minimum.reduceat(costs.origin[rows], np.flatnonzero(np.diff(piece, prepend=-1))),  # idle if all are
        pinned=np.zeros(0, dtype=np.bool_),
    )

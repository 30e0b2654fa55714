"""Cuts tasks into consecutive stretches of about a given length."""

import math
from dataclasses import dataclass

import numpy as np

from gpuwhy.optimize.reordering.tasks import Indices
from gpuwhy.optimize.reordering.workload import Order, Workload
from gpuwhy.simulator.compiling import compiled
from gpuwhy.simulator.cost.demand import Flags, Floats

MOST_TURNS = 1_000_000  # of round robin; beyond this its table would be too long to be of use
SAME_LENGTH = 1 - 1e-9  # rounding must not make a block of exactly the smallest length too short


@dataclass(frozen=True, eq=False)
class Cut:
    """Parts of rows in the workload's own order, and the stretch that each belongs to."""

    rows: Indices
    counts: Floats
    stretch: Indices


def cut(workload: Workload, length_ms: float, forced: Flags | None = None) -> Cut:
    """Stretches that end once they reach `length_ms`, and also before each task and each `forced` row."""
    forced = np.zeros(len(workload.table) - 1, dtype=np.bool_) if forced is None else forced & workload.starts_step
    forced[workload.first_rows[:-1]] = True
    repeat = np.array(workload.costs.repeat[:-1])
    return Cut(*_cut(workload.alone_ms, repeat, workload.starts_step, workload.in_steps, forced, float(length_ms)))


def turn_ms(workload: Workload) -> float:
    """The shortest turn of round robin. Zero is one kernel or step."""
    turns = np.where(workload.in_steps, workload.starts_step, workload.costs.repeat[:-1]).sum()
    coarse_ms = workload.total_ms / MOST_TURNS if turns > MOST_TURNS else 0.0
    return max(workload.rules.min_block_ms, float(coarse_ms))


def round_robin(workload: Workload) -> Order:
    turns = cut(workload, turn_ms(workload))
    first_turns = turns.stretch[np.searchsorted(turns.rows, workload.first_rows[:-1])]
    parts = np.argsort(turns.stretch - first_turns[workload.task_of_row[turns.rows]], kind="stable")
    return workload.completed(turns.rows[parts], turns.counts[parts])


@compiled
def _cut(
    run_ms: Floats, repeat: Floats, may_start: Flags, whole: Flags, forced: Flags, length_ms: float
) -> tuple[Indices, Floats, Indices]:
    rows, counts, stretches = [0][:0], [0.0][:0], [0][:0]  # empty lists of known types
    stretch, so_far_ms, enough_ms = -1, 0.0, length_ms * SAME_LENGTH
    for row in range(len(repeat)):
        if forced[row] or (may_start[row] and so_far_ms > 0 and so_far_ms >= enough_ms):
            stretch, so_far_ms = stretch + 1, 0.0
        left = repeat[row]
        while True:
            count = left
            if not whole[row] and left > 1 and so_far_ms + left * run_ms[row] > enough_ms:
                count = min(left, max(1.0, float(math.ceil((enough_ms - so_far_ms) / max(run_ms[row], 1e-12)))))
            rows.append(row)
            counts.append(count)
            stretches.append(stretch)
            so_far_ms, left = so_far_ms + count * run_ms[row], left - count
            if left == 0:
                break
            stretch, so_far_ms = stretch + 1, 0.0
    return np.array(rows), np.array(counts), np.array(stretches)

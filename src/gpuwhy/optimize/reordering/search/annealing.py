"""Improves a sequence of pieces by simulated annealing, a stretch at a time.

The governor forgets what is older than its settling time, so a change needs only its surroundings simulated.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuwhy.optimize.reordering.search.cutting import SAME_LENGTH
from gpuwhy.optimize.reordering.search.pieces import Graph
from gpuwhy.optimize.reordering.search.score import Stage, rehearse
from gpuwhy.optimize.reordering.tasks import Indices
from gpuwhy.simulator.compiling import compiled
from gpuwhy.simulator.cost.demand import Floats

_LONGEST_MOVE = 48  # pieces on either side
_DRAWS_FOR_A_MOVE = 30  # most places in a sequence allow none
_COOLING = 0.01  # the last temperature over the first
_FAULT_WEIGHT = 5.0  # a share of lateness costs this many shares of the objective


class Stretch(NamedTuple):
    """Positions in a sequence. Pieces move within [low, high), and [start, stop) is simulated."""

    start: int
    low: int
    high: int
    stop: int


class Schedule(NamedTuple):
    moves: int  # for each stretch
    temperature: float  # at first, as a share of the objective
    min_block_ms: float
    most_replayed: float  # what the objective may come to in the replay


@compiled
def anneal(
    stage: Stage, graph: Graph, sequence: Indices, stretches: Indices, schedule: Schedule, slack_ms: Floats
) -> None:
    """Change `sequence` in place. `slack_ms` is how much later each task may end."""
    np.random.seed(len(sequence))  # Numba's own generator, apart from NumPy's
    position, last = np.empty(len(sequence), dtype=np.int64), np.zeros(len(slack_ms), dtype=np.int64)
    for at in range(len(sequence)):
        position[sequence[at]], last[graph.task[sequence[at]]] = at, at
    for number in range(len(stretches)):
        stretch = Stretch(stretches[number, 0], stretches[number, 1], stretches[number, 2], stretches[number, 3])
        _anneal_stretch(stage, graph, (sequence, position, last), stretch, schedule, slack_ms)


@compiled
def _anneal_stretch(
    stage: Stage,
    graph: Graph,
    places: tuple[Indices, Indices, Indices],
    stretch: Stretch,
    schedule: Schedule,
    slack_ms: Floats,
) -> None:
    sequence, position, last = places
    played, best = sequence[stretch.start : stretch.stop], sequence[stretch.low : stretch.high].copy()
    replay = schedule.most_replayed < np.inf or slack_ms.min() < np.inf
    before_ms, ends_ms, best_ends_ms = np.zeros(len(last) + 1), np.zeros(len(last) + 1), np.zeros(len(last) + 1)
    first = second = third = stretch.low
    current = best_fault = best_value = scale = np.inf
    for move in range(schedule.moves + 1):  # the first scores the sequence as it is
        if move:
            first, second, third = _draw_move(graph, sequence, position, stretch)
            if first == second:
                continue
            _exchange(sequence, position, first, second, third)
        if move == 0 or _blocks_are_long(graph, sequence, first, third, schedule.min_block_ms):
            value, replayed = rehearse(stage, played, replay, ends_ms)
            scale = max(value, 1e-30) if move == 0 else scale
            fault = max(replayed - schedule.most_replayed, 0.0) / scale
            for task in range(len(last) if replay else 0):
                ends_ms[task] = ends_ms[-1] if last[task] >= stretch.stop else ends_ms[task]
                before_ms[task] = ends_ms[task] if move == 0 else before_ms[task]
                # Being late is worse than losing to a baseline, which may itself be late.
                fault += 10 * max(ends_ms[task] - before_ms[task] - slack_ms[task], 0.0) / max(ends_ms[-1], 1e-9)
            if fault < best_fault or (fault == best_fault and value < best_value):
                best_fault, best_value, best_ends_ms = fault, value, ends_ms.copy()
                best = sequence[stretch.low : stretch.high].copy()
            temperature = schedule.temperature * _COOLING ** (move / schedule.moves)
            if value / scale + _FAULT_WEIGHT * fault < current - temperature * math.log(1 - np.random.random()):
                current = value / scale + _FAULT_WEIGHT * fault
                continue
        _exchange(sequence, position, first, first + third - second, third)
    for at in range(stretch.low, stretch.high):
        sequence[at] = best[at - stretch.low]
        position[sequence[at]] = at
    for task in range(len(last)):
        slack_ms[task] -= best_ends_ms[task] - before_ms[task]


@compiled
def _draw_move(graph: Graph, sequence: Indices, position: Indices, stretch: Stretch) -> tuple[int, int, int]:
    """Neighbouring ranges [first, second) and [second, third) that may change places; empty if none was found."""
    for _ in range(_DRAWS_FOR_A_MOVE):
        second = stretch.low + 1 + int(np.random.random() * (stretch.high - stretch.low - 1))
        reach = min(_LONGEST_MOVE, stretch.high - stretch.low)
        first = max(stretch.low, second - int(reach ** np.random.random()))
        for edge in range(graph.first_earlier[sequence[second]], graph.first_earlier[sequence[second] + 1]):
            first = max(first, position[graph.earlier[edge]] + 1)
        if first == second:
            continue
        third, limit = second + 1, min(stretch.high, second + int(reach ** np.random.random()))
        while third < limit and not _needs_any(graph, sequence[third], position, first, second):
            third += 1
        return first, second, third
    return stretch.low, stretch.low, stretch.low


@compiled
def _needs_any(graph: Graph, piece: int, position: Indices, start: int, stop: int) -> bool:
    for edge in range(graph.first_earlier[piece], graph.first_earlier[piece + 1]):
        if start <= position[graph.earlier[edge]] < stop:
            return True
    return False


@compiled
def _exchange(sequence: Indices, position: Indices, first: int, second: int, third: int) -> None:
    old = sequence[first:third].copy()
    for offset in range(len(old)):
        piece = old[(offset + second - first) % len(old)]
        sequence[first + offset], position[piece] = piece, first + offset


@compiled
def _blocks_are_long(graph: Graph, sequence: Indices, start: int, stop: int, min_block_ms: float) -> bool:
    """Whether every block that touches [start, stop) is long enough, or is the last of its task."""
    if min_block_ms == 0:
        return True
    enough_ms, at, block_ms = min_block_ms * SAME_LENGTH, max(start - 1, 0), 0.0
    task, earlier = graph.task[sequence[at]], at - 1
    while earlier >= 0 and graph.task[sequence[earlier]] == task and block_ms < enough_ms:
        block_ms, earlier = block_ms + graph.length_ms[sequence[earlier]], earlier - 1
    while at < len(sequence) and (at <= stop or block_ms < enough_ms):
        if graph.task[sequence[at]] != task:
            if block_ms < enough_ms and _runs_again(graph, sequence, task, at):
                return False
            if at > stop:
                break
            task, block_ms = graph.task[sequence[at]], 0.0
        block_ms, at = block_ms + graph.length_ms[sequence[at]], at + 1
    return True


@compiled
def _runs_again(graph: Graph, sequence: Indices, task: int, start: int) -> bool:
    for at in range(start, len(sequence)):  # noqa: SIM110 (Numba cannot compile a generator)
        if graph.task[sequence[at]] == task:
            return True
    return False

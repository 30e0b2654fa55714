"""Looks for good orders: pulses of several periods, the best of them annealed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuwhy.model.progress import report_progress
from gpuwhy.optimize.reordering.search.annealing import Schedule, anneal
from gpuwhy.optimize.reordering.search.first_drafts import pulsed
from gpuwhy.optimize.reordering.search.pieces import Pieces
from gpuwhy.optimize.reordering.search.score import MOST_SCENARIOS, Stage, rehearse, stage_for
from gpuwhy.optimize.reordering.tasks import Indices
from gpuwhy.optimize.reordering.workload import Order, Workload
from gpuwhy.simulator.cost.demand import Floats

_PERIODS_IN_SETTLINGS = (0.1, 0.5, 1.0, 1.25, 1.4, 1.55, 1.7, 1.9, 2.2, 3.0, 5.0, 12.0, 50.0)
_PERIODS_IN_TICKS = (0.5, 1.0, 2.0, 3.0)  # turns within a tick or two are too short for a governor to answer
_DEADLINE_ROUNDS = 4  # of moving a draft's due times by how late it came out
_MOST_RUNNERS_UP = 4
_DEADLINE_MARGIN = 0.003  # for what pieces and stretches leave out
_STEPS = 1.2e7  # of the simulator, for all annealing: a few tenths of a second
_MOVES_PER_SQUARED_PIECE = 30  # more finds nothing new in a short sequence
_FEWEST_MOVES = 20  # for a stretch; fewer find nothing
_SHORT_PIECES, _SHORT_SETTLINGS = 40, 8.0  # a sequence within either is annealed whole
_STRETCH_PIECES, _STRETCH_SETTLINGS, _CONTEXT_SETTLINGS = 8, 5.0, 1.75
_WHOLE_TEMPERATURE, _STRETCH_TEMPERATURE = 0.01, 0.0005
_LONG_PIECES = 5000  # a longer sequence meets every phase of the tick by itself, and needs few scenarios
_VERY_LONG_TICKS = 200_000


@dataclass(frozen=True, eq=False)
class _Draft:
    sequence: Indices
    value: float
    replayed: float
    slack_ms: Floats

    @property
    def rank(self) -> tuple[float, float]:
        return float(np.maximum(-self.slack_ms, 0).sum()), self.value


def promising_orders(workload: Workload, most_replayed: float) -> list[Order]:
    """A few orders for the final judge. In the replay the objective should not exceed `most_replayed`."""
    pieces, settling_ms = Pieces.of(workload), workload.governor.settling_ms
    whole = len(pieces) <= _SHORT_PIECES or pieces.graph.length_ms.sum() <= _SHORT_SETTLINGS * settling_ms
    scenarios = MOST_SCENARIOS if whole else 8 if len(pieces) < _LONG_PIECES else 4
    stage = stage_for(pieces, scenarios if workload.total_ms / workload.costs.profile.tick_ms < _VERY_LONG_TICKS else 1)
    deadlines_ms = workload.deadlines_ms * (1 if whole and pieces.are_kernels else 1 - _DEADLINE_MARGIN)
    drafts = sorted(_drafts(pieces, stage, deadlines_ms), key=lambda draft: draft.rank)
    # Where many are about as good, the best may lose to a baseline in the replay by a hair, and the next not.
    draft, runners_up = drafts[0], [d for d in drafts[1:_MOST_RUNNERS_UP] if d.replayed < drafts[0].replayed]
    orders = [pieces.unpacked(d.sequence) for d in (draft, *runners_up)]
    sequence = draft.sequence.copy()
    stretches = np.array([[0, 0, len(pieces), len(pieces)]]) if whole else _stretches(pieces, sequence)
    times_ms = np.concatenate(([0.0], np.cumsum(pieces.graph.length_ms[sequence])))
    ticks = (times_ms[stretches[:, 3]] - times_ms[stretches[:, 0]]).sum() / workload.costs.profile.tick_ms
    steps = stage.scenarios * ((stretches[:, 3] - stretches[:, 0]).sum() + ticks)
    moves = int(min(_STEPS / steps, _MOVES_PER_SQUARED_PIECE * len(pieces) ** 2))
    if moves < _FEWEST_MOVES or len(pieces) < 2:
        return orders
    report_progress("Refining the best order")
    temperature, most_replayed = (_WHOLE_TEMPERATURE, most_replayed) if whole else (_STRETCH_TEMPERATURE, np.inf)
    schedule = Schedule(moves, temperature, float(workload.rules.min_block_ms), float(most_replayed))
    anneal(stage, pieces.graph, sequence, stretches, schedule, draft.slack_ms.copy())
    return [*orders, pieces.unpacked(sequence)]


def _drafts(pieces: Pieces, stage: Stage, deadlines_ms: Floats) -> Iterator[_Draft]:
    has_deadlines = bool(np.isfinite(deadlines_ms).any())

    def scored(sequence: Indices) -> _Draft:
        finishes_ms = np.zeros(len(deadlines_ms) + 1)
        value, replayed = rehearse(stage, sequence, True, finishes_ms)
        return _Draft(sequence, value, replayed, deadlines_ms - finishes_ms[:-1])

    yield scored(np.argsort(deadlines_ms[pieces.graph.task], kind="stable"))
    settling_ms, tick_ms = pieces.workload.governor.settling_ms, pieces.workload.costs.profile.tick_ms
    periods_ms = {settling_ms * n for n in _PERIODS_IN_SETTLINGS} | {tick_ms * n for n in _PERIODS_IN_TICKS}
    for number, period_ms in enumerate(sorted(periods_ms)):
        report_progress("Trying orders", number, len(periods_ms))
        due_ms = deadlines_ms
        for _ in range(_DEADLINE_ROUNDS if has_deadlines else 1):
            yield (draft := scored(pulsed(pieces, period_ms, due_ms)))
            due_ms = due_ms + draft.slack_ms * np.where(draft.slack_ms < 0, 1.5, 0.8)  # errs towards being early


def _stretches(pieces: Pieces, sequence: Indices) -> Indices:
    """Rows of start, low, high and stop. Each overlaps the next by half, so that pieces can cross their ends."""
    settling_ms, count = pieces.workload.governor.settling_ms, len(sequence)
    times_ms = np.concatenate(([0.0], np.cumsum(pieces.graph.length_ms[sequence])))
    halves = [0]
    while halves[-1] < count:
        by_time = int(np.searchsorted(times_ms, times_ms[halves[-1]] + _STRETCH_SETTLINGS / 2 * settling_ms))
        halves.append(min(max(by_time, halves[-1] + _STRETCH_PIECES // 2), count))
    low, high = np.array(halves[:-2] or [0]), np.array(halves[2:] or [count])
    start = np.searchsorted(times_ms, times_ms[low] - _CONTEXT_SETTLINGS * settling_ms, side="right") - 1
    stop = np.searchsorted(times_ms, times_ms[high] + _CONTEXT_SETTLINGS * settling_ms)
    return np.column_stack((np.maximum(start, 0), low, high, np.minimum(stop, count)))

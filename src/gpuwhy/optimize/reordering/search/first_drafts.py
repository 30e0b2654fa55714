"""First drafts of a plan: the hottest and the coolest ready work in turns, with a fixed period.

A kernel is hot if it pulls the clock down. Each period takes as much heat as the remaining work has on average, so
that cool work lasts to the end. The best period is near the governor's delay there and back: hot work then runs on
the clock that cool work earned, and is over when the governor answers it.
"""

import numpy as np

from gpuwhy.optimize.reordering.search.cutting import SAME_LENGTH
from gpuwhy.optimize.reordering.search.pieces import Graph, Pieces
from gpuwhy.optimize.reordering.tasks import Indices
from gpuwhy.simulator.compiling import compiled
from gpuwhy.simulator.cost.demand import Floats

_ANY_TASK = -1
_SAME_HEAT_MHZ = 1.0


def pulsed(pieces: Pieces, period_ms: float, due_ms: Floats) -> Indices:
    """A valid sequence of pieces. A task runs alone once it would else end after `due_ms`, in the pieces' lengths."""
    graph, rows, workload = pieces.graph, pieces.rows, pieces.workload
    heat = ((workload.costs.profile.top_clock_mhz - rows.clock_mhz) * rows.latency_ms)[:-1]
    times_ms, heats = (np.concatenate(([0.0], np.cumsum(values))) for values in (graph.length_ms, heat))
    task_ends_ms = times_ms[np.searchsorted(graph.task, graph.task, side="right")]
    until_ms = np.minimum(times_ms[:-1] + period_ms, task_ends_ms)
    ahead_mhz = (np.interp(until_ms, times_ms, heats) - heats[:-1]) / np.maximum(until_ms - times_ms[:-1], 1e-9)
    by_urgency = np.argsort(due_ms, kind="stable")[: np.isfinite(due_ms).sum()]
    lengths_ms = float(period_ms), float(workload.rules.min_block_ms)
    return np.asarray(_pulsed(graph, heat, ahead_mhz, lengths_ms, due_ms, by_urgency))


@compiled
def _pulsed(
    graph: Graph, heat: Floats, ahead_mhz: Floats, lengths_ms: tuple[float, float], due_ms: Floats, by_urgency: Indices
) -> Indices:
    period_ms, min_block_ms = lengths_ms
    count, sequence = len(graph.task), np.empty(len(graph.task), dtype=np.int64)
    waits_for = graph.first_earlier[1:] - graph.first_earlier[:-1]
    ready = [piece for piece in range(count) if waits_for[piece] == 0]
    left, left_ms = np.zeros(len(due_ms), dtype=np.int64), np.zeros(len(due_ms))
    for piece in range(count):
        left[graph.task[piece]] += 1
        left_ms[graph.task[piece]] += graph.length_ms[piece]
    heat_left, total_ms = heat.sum(), graph.length_ms.sum()
    owed_ms = np.zeros(2)  # to hot and to cool work
    done, task, now_ms, block_ms, periods = 0, 0, 0.0, np.inf, 1.0
    while done < count:
        duty = _hot_share(ready, ahead_mhz, heat_left / max(total_ms - now_ms, 1e-9))
        duty = _paced(duty, graph, ready, ahead_mhz, left_ms, due_ms - now_ms)
        owed_ms[0] += duty * period_ms * periods
        owed_ms[1] += (1 - duty) * period_ms * periods
        periods *= 2  # while nothing fits
        for side in range(2):
            piece = -1
            while done < count:
                too_short = block_ms < min_block_ms * SAME_LENGTH and left[task] > 0
                piece = _next(graph, ready, ahead_mhz, piece, 1 - 2 * side, task if too_short else _ANY_TASK)
                if not too_short:
                    if owed_ms[side] <= graph.length_ms[piece] / 2:
                        break
                    later_ms = now_ms + max(graph.length_ms[piece], min_block_ms)
                    urgent = _urgent(graph.task[piece], later_ms, due_ms, by_urgency, left, left_ms)
                    if urgent != _ANY_TASK:
                        piece = _next(graph, ready, ahead_mhz, piece, 1 - 2 * side, urgent)
                _take(graph, ready, waits_for, piece)
                length_ms = graph.length_ms[piece]
                block_ms = length_ms + (block_ms if done and graph.task[piece] == task else 0.0)
                sequence[done], done, task, periods = piece, done + 1, graph.task[piece], 1.0
                now_ms, heat_left = now_ms + length_ms, heat_left - heat[piece]
                owed_ms[side] -= length_ms
                left[task] -= 1
                left_ms[task] -= length_ms
    return sequence


@compiled
def _hot_share(ready: list[int], ahead_mhz: Floats, mean_mhz: float) -> float:
    hot, cool = -np.inf, np.inf
    for piece in ready:
        hot, cool = max(hot, ahead_mhz[piece]), min(cool, ahead_mhz[piece])
    return 1.0 if hot - cool < _SAME_HEAT_MHZ else min(max((mean_mhz - cool) / (hot - cool), 0.0), 1.0)


@compiled
def _paced(duty: float, graph: Graph, ready: list[int], ahead_mhz: Floats, left_ms: Floats, due_in_ms: Floats) -> float:
    """The hottest and the coolest task get the share that ends them on time, so that neither runs alone at the end."""
    hot = graph.task[_next(graph, ready, ahead_mhz, -1, 1, _ANY_TASK)]
    cool = graph.task[_next(graph, ready, ahead_mhz, -1, -1, _ANY_TASK)]
    if hot == cool:
        return duty
    least, most = left_ms[hot] / max(due_in_ms[hot], 1e-9), 1 - left_ms[cool] / max(due_in_ms[cool], 1e-9)
    return float(min(max(min(duty, most), least, 0.0), 1.0))


@compiled
def _next(graph: Graph, ready: list[int], ahead_mhz: Floats, previous: int, sign: int, task: int) -> int:
    """The piece after `previous` if it is ready, or else the hottest (sign 1) or coolest (-1) ready one."""
    best = -1
    for piece in ready:
        if task != _ANY_TASK and graph.task[piece] != task:
            continue
        if previous >= 0 and piece == previous + 1 and graph.task[piece] == graph.task[previous]:
            return piece
        lead_mhz = np.inf if best < 0 else sign * (ahead_mhz[piece] - ahead_mhz[best])
        if lead_mhz > _SAME_HEAT_MHZ or (lead_mhz > -_SAME_HEAT_MHZ and piece < best):
            best = piece
    return best


@compiled
def _urgent(wanted: int, then_ms: float, due_ms: Floats, by_urgency: Indices, left: Indices, left_ms: Floats) -> int:
    """The task that must run now, if running `wanted` until `then_ms` would make a more urgent one late."""
    first = _ANY_TASK
    for task in by_urgency:
        if task == wanted:
            break
        if left[task] > 0:
            first = task if first == _ANY_TASK else first
            then_ms += left_ms[task]
            if then_ms > due_ms[task]:
                return first
    return _ANY_TASK


@compiled
def _take(graph: Graph, ready: list[int], waits_for: Indices, piece: int) -> None:
    ready.remove(piece)
    for edge in range(graph.first_later[piece], graph.first_later[piece + 1]):
        waits_for[graph.later[edge]] -= 1
        if waits_for[graph.later[edge]] == 0:
            ready.append(graph.later[edge])

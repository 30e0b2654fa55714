"""Scores a sequence of pieces, or a stretch of it, in compiled code: the search's view of the simulator."""

from typing import Any, NamedTuple

import numpy as np

from gpuwhy.optimize.reordering.scenarios import SWITCH_PRICE_MS, scenarios, shifted_mhz
from gpuwhy.optimize.reordering.search.pieces import Pieces
from gpuwhy.optimize.reordering.tasks import Indices
from gpuwhy.optimize.reordering.workload import NO_TASK
from gpuwhy.simulator import loop
from gpuwhy.simulator.compiling import compiled
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.governors import governor_of
from gpuwhy.simulator.loop import Rows
from gpuwhy.simulator.simulate import board_of

MOST_SCENARIOS = 16
_SEED = 1  # not the final judge's, so that what the search overfits does not count
_ROW_MS, _ROW_COLUMNS = loop.ROW_MS, loop.ROW_COLUMNS


class Stage(NamedTuple):
    """Tables have a row for each scenario, after a first one for the replay."""

    rows: Rows
    task: Indices
    time_factor: Floats  # by task
    clock_mhz: Floats  # by piece
    boards: Any  # a tuple of a fixed length, so that it compiles once
    states: Floats  # the governors' first states, one after another
    state_starts: Indices
    scenarios: int
    switches_cost: bool
    for_energy: bool


def stage_for(pieces: Pieces, count: int) -> Stage:
    workload, rows = pieces.workload, pieces.rows
    cases = scenarios(MOST_SCENARIOS, len(workload.tasks), _SEED)
    governed = [case.with_governor(workload.costs) for case in cases]
    boards = [board_of(c, case.phase_share * c.profile.tick_ms) for case, c in zip(cases, governed, strict=True)]
    states = [governor_of(costs.profile).first_state(costs.settings) for costs in (workload.costs, *governed)]
    task, top_mhz = np.append(pieces.graph.task, NO_TASK), workload.costs.profile.top_clock_mhz
    clocks_mhz = [shifted_mhz(rows.clock_mhz, top_mhz, case.dip_factor[task]) for case in cases[:count]]
    return Stage(
        rows=rows,
        task=task,
        time_factor=np.array([np.ones(len(workload.tasks) + 1), *(case.time_factor for case in cases)]),
        clock_mhz=np.array([rows.clock_mhz, *clocks_mhz]),
        boards=(board_of(workload.costs, 0.0), *boards),
        states=np.concatenate(states),
        state_starts=np.cumsum([0, *map(len, states)]),
        scenarios=count,
        switches_cost=workload.rules.switch_cost_ms > 0,
        for_energy=workload.rules.objective == "energy",
    )


@compiled
def rehearse(stage: Stage, sequence: Indices, replay: bool, finishes_ms: Floats) -> tuple[float, float]:
    """The objective's mean over the scenarios, and with `replay` its value in the replay.

    The replay also fills `finishes_ms` with each task's end, or 0, and last the end of all.
    """
    rows, picks = stage.rows, np.empty(2 * len(sequence), dtype=np.int64)
    count = switches = 0
    for position in range(len(sequence)):
        if position and stage.task[sequence[position]] != stage.task[sequence[position - 1]]:
            switches += 1
            if stage.switches_cost:
                picks[count], count = len(stage.task) - 1, count + 1
        picks[count], count = sequence[position], count + 1
    table, origin = np.empty((9, count)), np.empty(count, dtype=np.int8)
    played = Rows(
        table[0], table[1], table[2], table[3], table[4], table[5], table[6], table[7], table[8], origin, rows.pinned
    )
    for at in range(count):
        piece = picks[at]
        played.compute_share[at], played.launch_ms[at] = rows.compute_share[piece], rows.launch_ms[piece]
        played.repeat[at], played.resting_scale[at], origin[at] = 1.0, rows.resting_scale[piece], rows.origin[piece]
        played.highest_mhz[at] = rows.highest_mhz[piece]
    nothing, states, total, replayed = np.empty((0, 0)), stage.states.copy(), 0.0, 0.0
    for case in range(0 if replay else 1, stage.scenarios + 1):
        for at in range(count):
            piece = picks[at]
            factor = stage.time_factor[case, stage.task[piece]]
            played.latency_ms[at], played.clock_mhz[at] = rows.latency_ms[piece] * factor, stage.clock_mhz[case, piece]
            played.dram_mj[at], played.core_mj[at] = rows.dram_mj[piece] * factor, rows.core_mj[piece] * factor
        by_row = nothing if case else np.zeros((count, _ROW_COLUMNS))
        state = states[stage.state_starts[case] : stage.state_starts[case + 1]]
        totals = loop.step_through(played, np.int64(1), stage.boards[case], state, by_row, nothing, np.int64(1))
        value = totals[1] / 1e3 if stage.for_energy else totals[0]
        if case:
            total += value * (1 + SWITCH_PRICE_MS * switches / max(totals[0], 1e-9))
            continue
        replayed, now_ms = value, 0.0
        finishes_ms.fill(0.0)
        for at in range(count):
            now_ms += by_row[at, _ROW_MS]
            finishes_ms[stage.task[picks[at]]] = now_ms
        finishes_ms[-1] = now_ms
    return total / stage.scenarios, replayed

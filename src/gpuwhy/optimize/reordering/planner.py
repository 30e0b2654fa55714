"""Chooses among the baselines and the search's orders, and sums the choice up as a Plan."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Note
from gpuwhy.model.words import duration, percent
from gpuwhy.optimize.reordering.plan import Expected, Plan, PlannedTask
from gpuwhy.optimize.reordering.run.runner import Block
from gpuwhy.optimize.reordering.scenarios import Judged, judge, scenarios
from gpuwhy.optimize.reordering.search.cutting import round_robin, turn_ms
from gpuwhy.optimize.reordering.search.orders import promising_orders
from gpuwhy.optimize.reordering.workload import NO_TASK, Order, Workload
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.predict import tidy
from gpuwhy.simulator.simulate import simulate_in_detail

_SEED = 0
_SCENARIOS_UNDER_STEPS = {20_000: 32, 1_000_000: 8, np.inf: 2}  # a long run meets every phase by itself
_ROUNDING = 1e-12
_WORTH_A_CHANGE = 1e-3  # a smaller share of the mean is no reason to leave the given order
_MANY_SWITCHES, _A_HAIR = 1000, 0.003
_LAUNCH_PART = 0.25  # of the gain, from which a note says that it is not the clock's


def make_plan(workload: Workload, notes: Sequence[Note]) -> Plan:
    objective, tasks = workload.rules.objective, range(len(workload.tasks))
    count = next(count for steps, count in _SCENARIOS_UNDER_STEPS.items() if workload.steps < steps)
    cases = scenarios(count, len(tasks), _SEED)
    report_progress("Simulating the baselines")
    baselines = [judge(workload, o, cases) for o in (workload.one_after_another(tasks), round_robin(workload))]
    orders = []
    if (by_urgency := np.argsort(workload.deadlines_ms, kind="stable").tolist()) != list(tasks):
        orders.append(workload.one_after_another(by_urgency))
    rivals = [baseline for baseline in baselines if not _lateness_ms(workload, baseline).any()]
    if workload.governor.settling_ms:
        orders += promising_orders(workload, min((rival.replayed(objective) for rival in rivals), default=np.inf))
    chosen = _best(workload, [*baselines, *(judge(workload, order, cases) for order in orders)], rivals)
    return _summed_up(workload, chosen, baselines, (*_notes(workload, chosen, baselines), *notes))


def _lateness_ms(workload: Workload, judged: Judged) -> Floats:
    return np.maximum(judged.finishes_ms - workload.deadlines_ms * (1 + _ROUNDING), 0.0)


def _best(workload: Workload, candidates: list[Judged], rivals: list[Judged]) -> Judged:
    """On time, then no worse than the rivals in the replay, then lowest in the priced mean. The first is given."""
    objective = workload.rules.objective

    def rank(candidate: Judged) -> tuple[float, bool, bool, float]:
        is_given = candidate is candidates[0]
        return (
            round(float(_lateness_ms(workload, candidate).sum()), 6),
            any(_loses_to(workload, candidate, rival) for rival in rivals),
            not is_given and _alike(candidate, candidates[0]),
            tidy(candidate.priced_mean(objective) / (1 + is_given * _WORTH_A_CHANGE)),
        )

    return min(candidates, key=rank)


def _loses_to(workload: Workload, candidate: Judged, rival: Judged) -> bool:
    """In the replay. Where the clock swings with the power, a hair of one replay is not worth so many switches."""
    spares = workload.governor.holds_power_itself and rival.switches - candidate.switches >= _MANY_SWITCHES
    objective = workload.rules.objective
    return candidate.replayed(objective) > rival.replayed(objective) * (1 + (_A_HAIR if spares else _ROUNDING))


def _alike(one: Judged, other: Judged) -> bool:
    """Orders of like kernels replay alike, and differ in the mean only because the assumed errors tell them apart."""
    return np.allclose((one.latency_ms, one.energy_j), (other.latency_ms, other.energy_j), rtol=1e-9, atol=0)


def _summed_up(workload: Workload, chosen: Judged, baselines: list[Judged], notes: tuple[Note, ...]) -> Plan:
    (baseline, in_turns), rules, profile = baselines, workload.rules, workload.costs.profile
    blocks, block_ends_ms = _blocks(workload, chosen.order)
    tasks = tuple(_planned_tasks(workload, chosen, baseline, blocks))
    in_sequence = len(blocks) == len(tasks) and not any(task.branches_moved for task in tasks)
    return Plan(
        device=profile.name,
        governor=profile.governor,
        objective=rules.objective,
        order="sequential" if in_sequence else "round_robin" if chosen is in_turns else "interleaved",
        baseline_ms=tidy(baseline.latency_ms),
        round_robin_ms=tidy(in_turns.latency_ms),
        latency_ms=tidy(chosen.latency_ms),
        lower_bound_ms=tidy(_lower_bound_ms(workload)),
        baseline_energy_j=tidy(baseline.energy_j),
        round_robin_energy_j=tidy(in_turns.energy_j),
        energy_j=tidy(chosen.energy_j),
        baseline_clock_mhz=tidy(baseline.mean_clock_mhz),
        mean_clock_mhz=tidy(chosen.mean_clock_mhz),
        gain=_saved(chosen.replayed(rules.objective), baseline.replayed(rules.objective)),
        expected=_expected(chosen, baselines, rules.objective),
        switches=len(blocks) - 1,
        switch_cost_ms=rules.switch_cost_ms,
        min_block_ms=rules.min_block_ms,
        deadlines_met=not any(task.late for task in tasks),
        tasks=tasks,
        notes=notes,
        kernels=workload.kernels(chosen.order),
        blocks=blocks,
        block_ends_ms=block_ends_ms,
        settling_ms=workload.governor.settling_ms,
    )


def _lower_bound_ms(workload: Workload) -> float:
    with_fewest_switches = np.append(workload.costs.repeat[:-1], len(workload.tasks) - 1)
    costs = replace(workload.costs, repeat=with_fewest_switches)
    return max(workload.governor.lower_bound_ms(costs), float((costs.launch_ms * costs.repeat).sum()))


def _saved(value: float, baseline: float) -> float:
    return round(float(1 - value / baseline), 9) + 0.0


def _expected(chosen: Judged, baselines: list[Judged], objective: str) -> Expected:
    ours, theirs = chosen.in_scenarios(objective), baselines[0].in_scenarios(objective)
    gains = list(map(_saved, ours, theirs))
    return Expected(
        scenarios=len(ours),
        baseline_ms=tidy(baselines[0].latencies_ms.mean()),
        round_robin_ms=tidy(baselines[1].latencies_ms.mean()),
        latency_ms=tidy(chosen.latencies_ms.mean()),
        baseline_energy_j=tidy(baselines[0].energies_j.mean()),
        round_robin_energy_j=tidy(baselines[1].energies_j.mean()),
        energy_j=tidy(chosen.energies_j.mean()),
        gain=_saved(ours.mean(), theirs.mean()),
        least_gain=min(gains),
        most_gain=max(gains),
    )


def _blocks(workload: Workload, order: Order) -> tuple[tuple[Block, ...], Floats]:
    """Each stretch of one task with its number of steps, and when it ends."""
    ends_ms = np.cumsum(simulate_in_detail(workload.costs.take(order.rows, order.counts), most_bins=1)[1].time_ms)
    working = workload.task_of_row[order.rows] != NO_TASK
    rows, task = order.rows[working], workload.task_of_row[order.rows[working]]
    firsts = np.flatnonzero(np.diff(task, prepend=NO_TASK))
    new_steps = np.diff(np.cumsum(workload.starts_step)[rows], prepend=0) != 0
    steps = np.add.reduceat(np.where(workload.in_steps[rows], new_steps, order.counts[working]), firsts)
    names = np.array([task.name for task in workload.tasks], dtype=object)[task[firsts]]
    blocks = tuple(map(Block, names, steps.astype(np.int64).tolist()))
    return blocks, np.maximum.reduceat(ends_ms[working], firsts)


def _planned_tasks(
    workload: Workload, chosen: Judged, baseline: Judged, blocks: tuple[Block, ...]
) -> Iterator[PlannedTask]:
    steps_in_blocks: dict[str, list[int]] = {task.name: [] for task in workload.tasks}
    for name, steps in blocks:
        steps_in_blocks[name].append(steps)
    task_of_row, lateness_ms = workload.task_of_row[chosen.order.rows], _lateness_ms(workload, chosen)
    for number, task in enumerate(workload.tasks):
        yield PlannedTask(
            name=task.name,
            steps=sum(steps_in_blocks[task.name]),
            blocks=len(steps_in_blocks[task.name]),
            finish_ms=tidy(chosen.finishes_ms[number]),
            baseline_finish_ms=tidy(baseline.finishes_ms[number]),
            deadline_ms=task.deadline_ms,
            late=bool(lateness_ms[number] > 0),
            branches_moved=bool((np.diff(chosen.order.rows[task_of_row == number]) < 0).any()),
        )


def _notes(workload: Workload, chosen: Judged, baselines: list[Judged]) -> Iterator[Note]:
    baseline, objective = baselines[0], workload.rules.objective
    yield workload.governor.note_on_reordering()
    saved_ms, hidden_ms = baseline.latency_ms - chosen.latency_ms, baseline.waiting_ms - chosen.waiting_ms
    if saved_ms > _WORTH_A_CHANGE * baseline.latency_ms and hidden_ms > _LAUNCH_PART * saved_ms:
        yield Note(
            "launches_hidden",
            f"{percent(min(hidden_ms / saved_ms, 1))} of the time saved is the host launching short kernels while long "
            "ones run. With CUDA graphs (`--launch-us 0`) that part is not there to be saved.",
        )
    least_mean = min((b.priced_mean(objective) for b in baselines if not _alike(b, chosen)), default=np.inf)
    if any(_loses_to(workload, chosen, other) for other in baselines):
        yield Note("deadlines_cost", "A baseline does better than the plan, but misses a deadline.")
    elif (lead := chosen.replayed(objective) / baselines[1].replayed(objective) - 1) > _ROUNDING:
        more = baselines[1].switches - chosen.switches
        yield Note(
            "fewer_switches", f"Round robin is {lead:.2%} better in the replay, but takes {more:,} more switches."
        )
    elif chosen.priced_mean(objective) > least_mean * (1 + _WORTH_A_CHANGE):
        yield Note("baselines_split", "A baseline has a better mean than the plan, but is late or worse in the replay.")
    if turn_ms(workload) > workload.rules.min_block_ms:
        turn = duration(turn_ms(workload) / 1e3)
        yield Note("coarse_round_robin", f"With so many kernels, round robin takes turns of {turn} or more.")

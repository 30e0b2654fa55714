"""A Plan for the terminal."""

from collections.abc import Iterator

import numpy as np

from gpuwhy.model.words import counted, duration_ms, energy, listed
from gpuwhy.optimize.reordering.plan import Plan, PlannedTask
from gpuwhy.render.text.layout.page import Page, shortened, write_columns
from gpuwhy.render.text.parts.findings import write_notes

_NO_GAIN = 0.0005  # prints as 0.0%
_MOST_TASKS, _MOST_BLOCKS_DRAWN, _LONGEST_NAME = 12, 24, 24


def render(result: Plan, width: int) -> Page:
    page = Page(width)
    page.paragraph(_headline(result), style="bold")
    if late := [task.name for task in result.tasks if task.late]:
        page.paragraph(f"No order was found that meets every deadline. Late here: {listed(late)}.", style="bold red")
    page.line()
    write_columns(page, ("", "latency", "energy", f"mean {result.objective}"), _orders(result))
    expected = result.expected
    page.line()
    spread = f" The plan saves {expected.least_gain:.1%} to {expected.most_gain:.1%} in them."
    page.paragraph(
        f"The mean is over {expected.scenarios} scenarios, which vary the moment of the GPU's clock updates and the "
        "model's constants." + (spread if expected.most_gain >= _NO_GAIN else ""),
        lead="  ",
        style="dim",
    )
    page.heading("Tasks", counted(result.switches, "switch", "switches"))
    headers = ("task", "steps", "blocks", "ends", "baseline", "deadline", "")
    write_columns(page, headers, map(_task_row, result.tasks[:_MOST_TASKS]))
    if len(result.tasks) > _MOST_TASKS:
        page.line(f"  and {len(result.tasks) - _MOST_TASKS:,} more")
    elif result.switches >= len(result.tasks):
        _write_order(page, result)
    write_notes(page, result.notes)
    return page


def _headline(plan: Plan) -> str:
    before, after = duration_ms(plan.baseline_ms), duration_ms(plan.latency_ms)
    if plan.objective == "energy":
        before, after = energy(plan.baseline_energy_j), energy(plan.energy_j)
    if plan.gain <= -_NO_GAIN or (plan.gain < _NO_GAIN and plan.settling_ms and _deadlines_bind(plan)):
        return f"For the deadlines the plan takes {after} on {plan.device}, against {before} one after another."
    if min(plan.gain, plan.expected.gain) < _NO_GAIN:
        why = "" if plan.settling_ms else ", whose clock follows each kernel at once"
        return f"Nothing to gain on {plan.device}{why}: the tasks take {before} one after another."
    how = {"round_robin": "Round robin", "sequential": "Another order of the tasks"}.get(plan.order, "Reordering")
    return f"{how} saves {plan.gain:.1%} on {plan.device}, in simulation: {after} instead of {before}."


def _deadlines_bind(plan: Plan) -> bool:
    """Then a gain may be there, but out of reach."""
    return not plan.deadlines_met or any(note.code == "deadlines_cost" for note in plan.notes)


def _orders(plan: Plan) -> Iterator[tuple[str, ...]]:
    mean = plan.expected
    for label, latency_ms, energy_j, mean_ms, mean_j in (
        ("One after another", plan.baseline_ms, plan.baseline_energy_j, mean.baseline_ms, mean.baseline_energy_j),
        ("Round robin", plan.round_robin_ms, plan.round_robin_energy_j, mean.round_robin_ms, mean.round_robin_energy_j),
        ("Plan", plan.latency_ms, plan.energy_j, mean.latency_ms, mean.energy_j),
    ):
        yield (
            label,
            duration_ms(latency_ms),
            energy(energy_j),
            energy(mean_j) if plan.objective == "energy" else duration_ms(mean_ms),
        )
    yield "Lower bound", duration_ms(plan.lower_bound_ms), "", ""


def _task_row(task: PlannedTask) -> tuple[str, ...]:
    return (
        shortened(task.name, _LONGEST_NAME),
        f"{task.steps:,}",
        f"{task.blocks:,}",
        duration_ms(task.finish_ms),
        duration_ms(task.baseline_finish_ms),
        duration_ms(task.deadline_ms) if task.deadline_ms else "",
        "late" if task.late else "branches moved" if task.branches_moved else "",
    )


def _write_order(page: Page, plan: Plan) -> None:
    """A line a task, marked where it runs."""
    blocks, ends_ms = plan.blocks[:_MOST_BLOCKS_DRAWN], plan.block_ends_ms[:_MOST_BLOCKS_DRAWN]
    page.heading("Order", f"{'all' if len(blocks) == len(plan.blocks) else 'the first'} {duration_ms(ends_ms[-1])}")
    names = {task.name: shortened(task.name, _LONGEST_NAME) for task in plan.tasks}
    margin = max(map(len, names.values())) + 2
    columns = max(page.width - margin - 2, 10)
    running = [blocks[at].task for at in np.searchsorted(ends_ms, (np.arange(columns) + 0.5) / columns * ends_ms[-1])]
    for name, label in names.items():
        page.line(f"  {label:<{margin}}", ("".join("█" if task == name else " " for task in running), "cyan"))

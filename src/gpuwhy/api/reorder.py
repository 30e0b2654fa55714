"""Finds the order of independent tasks with the lowest predicted latency or energy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuwhy.argument_types import checks_types
from gpuwhy.optimize.reordering.plan import Plan
from gpuwhy.optimize.reordering.planner import make_plan
from gpuwhy.optimize.reordering.read_tasks import TaskReader, TaskSource, with_options
from gpuwhy.optimize.reordering.workload import Rules, Workload
from gpuwhy.profile_file import DeviceChoice, profiles_given
from gpuwhy.readers.kernels.read import KernelSource
from gpuwhy.simulator.caveats import profile_notes, variant_notes
from gpuwhy.simulator.cost.costs import Settings
from gpuwhy.simulator.cost.from_kernels import check_timed


@checks_types
def reorder(
    tasks: Mapping[str, TaskSource] | Sequence[TaskSource] | KernelSource,
    *,
    device: DeviceChoice | None = None,
    objective: str = "latency",
    switch_cost_ms: float = 0.0,
    min_block_ms: float = 0.0,
    deadlines_ms: Mapping[str, float] | None = None,
    loops: Mapping[str, int] | int | None = None,
    keep_order: bool = False,
    timed: str | None = None,
    measured_on: DeviceChoice | None = None,
    power_limit_w: float | None = None,
    launch_us: float | None = None,
) -> Plan:
    """Interleave independent `tasks` on `device` for the lowest predicted "latency" or "energy".

    A task is whatever `predict` takes, or a list of those: its steps, which are never split. Give a dict to name the
    tasks; otherwise they take their files' names, or those in a table's `task` column. `deadlines_ms` and `loops`
    go by these names; a plain number of `loops` is for every task. A task's independent branches may move where its
    `after` column shows them, unless `keep_order`.
    """
    rules = Rules(objective=objective, switch_cost_ms=float(switch_cost_ms), min_block_ms=float(min_block_ms))
    check_timed(timed)
    chosen, source = profiles_given(device, measured_on)
    reader = TaskReader(chosen, source, timed, keep_order)
    found, profile = reader.read(tasks)
    settings = Settings(power_limit_w=power_limit_w, launch_us=launch_us).checked(profile)
    workload = Workload.of(with_options(found, deadlines_ms or {}, loops), profile, settings, rules)
    plan = make_plan(workload, (*profile_notes(profile), *variant_notes(device, profile), *reader.notes))
    return replace(plan, inputs=reader.files)

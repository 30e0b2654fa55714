"""What `reorder` returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

from gpuwhy.argument_types import checks_types
from gpuwhy.model.kernels import Kernels
from gpuwhy.model.result import NOT_IN_JSON, Note, Result
from gpuwhy.optimize.reordering.run.runner import Block, Script, Steps
from gpuwhy.optimize.reordering.run.timing import PlanTiming, time_orders
from gpuwhy.output_file import check_output
from gpuwhy.readers.kernels.from_csv import PLAN, write_kernel_table
from gpuwhy.simulator.cost.demand import Floats


@dataclass(frozen=True)
class Expected:
    """Means over the tick's phase and over errors in the constants: what the plan was chosen by."""

    scenarios: int
    baseline_ms: float
    round_robin_ms: float
    latency_ms: float
    baseline_energy_j: float
    round_robin_energy_j: float
    energy_j: float
    gain: float  # the share of the objective saved against the baseline
    least_gain: float  # in the worst scenario
    most_gain: float


@dataclass(frozen=True)
class PlannedTask:
    name: str
    steps: int  # as given, or else its kernels with their repeats
    blocks: int
    finish_ms: float
    baseline_finish_ms: float
    deadline_ms: float | None
    late: bool
    branches_moved: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan(Result):
    """An order for independent tasks on one GPU, with its simulated gain. Figures are as `predict` replays them."""

    kind: ClassVar[str] = "plan"

    device: str
    governor: str
    objective: str  # latency or energy
    order: str  # interleaved, round_robin or sequential
    baseline_ms: float  # one task after another, as they were given
    round_robin_ms: float
    latency_ms: float
    lower_bound_ms: float
    baseline_energy_j: float
    round_robin_energy_j: float
    energy_j: float
    baseline_clock_mhz: float
    mean_clock_mhz: float
    gain: float  # the share of the objective saved against the baseline
    expected: Expected
    switches: int
    switch_cost_ms: float
    min_block_ms: float
    deadlines_met: bool
    tasks: tuple[PlannedTask, ...]
    notes: tuple[Note, ...]

    kernels: Kernels = field(metadata=NOT_IN_JSON, repr=False)  # the plan as a kernel table
    blocks: tuple[Block, ...] = field(metadata=NOT_IN_JSON, repr=False)
    block_ends_ms: Floats = field(metadata=NOT_IN_JSON, repr=False)
    settling_ms: float = field(metadata=NOT_IN_JSON, repr=False)  # the governor's; at 0 no order moves the clock
    inputs: tuple[Path, ...] = field(default=(), metadata=NOT_IN_JSON, repr=False)  # which `save` never replaces

    @checks_types
    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the plan as a kernel table. `overwrite` replaces a file that is no earlier plan, but never a task."""
        check_output(path, PLAN, self.inputs, force=overwrite)
        write_kernel_table(self.kernels, path, PLAN, force=overwrite)

    def run(self, tasks: Mapping[str, Steps], *, inputs: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Issue the tasks' steps in the plan's order, on the calling thread and so on its stream.

        A task is a generator that does a step's work before each `yield`, or an iterable of functions; its output is
        the list of their results. A task named in `inputs` is a chain, such as a model's layers: each step is called
        with the result of the one before, and the last result is its output.
        """
        return self._script().run(tasks, inputs or {})

    def measure(
        self,
        make_tasks: Callable[[], Mapping[str, Steps]],
        *,
        inputs: Mapping[str, Any] | None = None,
        repeats: int = 5,
        rest_s: float = 0.5,
    ) -> PlanTiming:
        """Time the plan and the tasks one after another, in turns, and compare their outputs.

        `make_tasks` returns fresh tasks for `run`. The GPU rests for `rest_s` before each run, as the model assumes.
        """
        predicted_ms = self.expected.baseline_ms, self.expected.latency_ms
        return time_orders(self._script(), (make_tasks, inputs or {}), (self.device, *predicted_ms), repeats, rest_s)

    def _script(self) -> Script:
        moved = tuple(task.name for task in self.tasks if task.branches_moved)
        return Script(self.blocks, {task.name: task.steps for task in self.tasks}, moved)

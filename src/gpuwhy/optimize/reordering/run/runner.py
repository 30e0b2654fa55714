"""Issues the steps of real tasks in a plan's order."""

import warnings
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.words import counted, listed
from gpuwhy.optimize.reordering.run.torch_modes import task_modes

Steps = Iterable[Any]


class Block(NamedTuple):
    task: str
    steps: int


@dataclass(frozen=True)
class Script:
    """What the runner needs of a plan."""

    blocks: Sequence[Block]
    steps: Mapping[str, int]  # of each task, in the order that they were given
    moved: Sequence[str] = ()  # tasks whose own kernels the plan reorders

    def one_after_another(self) -> "Script":
        return replace(self, blocks=[Block(*task) for task in self.steps.items()])

    def run(self, tasks: Mapping[str, Steps], inputs: Mapping[str, Any]) -> dict[str, Any]:
        self._check(tasks, inputs)
        running = {name: _Running(name, tasks[name], inputs) for name in self.steps}
        left = dict(self.steps)
        with task_modes() as modes:
            try:
                for name, steps in self.blocks:
                    left[name] -= steps
                    with modes.of(name):
                        running[name].advance(steps if left[name] else None)
            except BaseException:
                for task in running.values():
                    task.abandon()
                raise
        for name, task in running.items():
            if task.done != self.steps[name]:
                warnings.warn(f"{self._mismatch(name, task.done)} All of them ran.", stacklevel=3)
        return {name: task.output for name, task in running.items()}

    def _check(self, tasks: Mapping[str, Steps], inputs: Mapping[str, Any]) -> None:
        names = listed([repr(name) for name in self.steps], len(self.steps))
        if not isinstance(tasks, Mapping) or set(tasks) != set(self.steps):
            raise GpuwhyError(f"The plan's tasks are {names}. Give a dict with the steps of each, and no others.")
        if unknown := [name for name in inputs if name not in self.steps]:
            raise GpuwhyError(f"`inputs` names {unknown[0]!r}, but the plan's tasks are {names}.")
        if self.moved:
            raise GpuwhyError(
                f"The plan moves branches within {listed(self.moved)}, but steps can only run in their own order. "
                "Plan with a list of steps for each task, or with keep_order=True."
            )
        for name, steps in tasks.items():
            if not (isinstance(steps, Iterable) or hasattr(steps, "__getitem__")):
                raise GpuwhyError(f"{name!r} must be an iterable of steps, such as a generator or a list of layers.")
            if isinstance(steps, Sized) and len(steps) != self.steps[name]:
                advice = "Plan with a list that has each step's kernels, as in [kernels_of(layer, x) for layer in ...]."
                raise GpuwhyError(f"{self._mismatch(name, len(steps))} {advice}")

    def _mismatch(self, name: str, steps: int) -> str:
        return f"{name!r} has {counted(steps, 'step')}, but was planned with {self.steps[name]:,}."


class _Running:
    def __init__(self, name: str, steps: Steps, inputs: Mapping[str, Any]) -> None:
        self._name, self._steps, self._chained = name, iter(steps), name in inputs
        self.output: Any = inputs[name] if self._chained else []
        self.done = 0

    def advance(self, steps: int | None) -> None:
        """None runs to the end, so that nothing is left undone where the plan counted too few."""
        try:
            for step in islice(self._steps, steps):
                if self._chained:
                    self.output = step(self.output)
                else:
                    self.output.append(step() if callable(step) else step)
                self.done += 1
        except Exception as error:
            error.add_note(f"In step {self.done + 1} of the task {self._name!r}.")
            raise

    def abandon(self) -> None:
        """A suspended generator would leave its `with` blocks at some later time, and change modes then."""
        if close := getattr(self._steps, "close", None):
            close()

"""Times a plan against the tasks one after another, on real work."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Note, Result
from gpuwhy.optimize.reordering.run.runner import Script, Steps

_FAR_OFF = 1.5  # a baseline this many times off its prediction is other work, or another GPU


@dataclass(frozen=True, kw_only=True)
class PlanTiming(Result):
    """Measured wall times, as medians, beside the plan's simulated means."""

    kind: ClassVar[str] = "plan_timing"

    planned_for: str
    ran_on: str | None  # None where PyTorch used no GPU
    repeats: int
    baseline_ms: float
    latency_ms: float
    gain: float
    least_gain: float  # over the pairs of runs
    most_gain: float
    predicted_baseline_ms: float
    predicted_latency_ms: float
    predicted_gain: float
    outputs_equal: bool | None  # None where they cannot be compared
    notes: tuple[Note, ...]


def time_orders(
    script: Script,
    work: tuple[Callable[[], Mapping[str, Steps]], Mapping[str, Any]],
    predicted: tuple[str, float, float],
    repeats: int,
    rest_s: float,
) -> PlanTiming:
    """`work` makes the tasks and has their inputs. `predicted` is the device, the baseline and the plan."""
    (make_tasks, inputs), (device, predicted_baseline_ms, predicted_ms) = work, predicted
    if not callable(make_tasks):
        raise GpuwhyError("Each timed run needs fresh tasks. Give a function that returns them: lambda: {...}")
    if repeats < 1 or not rest_s >= 0:
        raise GpuwhyError("`repeats` must be 1 or more, and `rest_s` 0 or more.")
    scripts = script.one_after_another(), script
    outputs_equal = _same(*(order.run(make_tasks(), inputs) for order in scripts))  # these runs also warm up
    times_ms: tuple[list[float], list[float]] = [], []
    for repeat in range(repeats):
        report_progress("Timing both orders", repeat, repeats)
        for side in (0, 1) if repeat % 2 else (1, 0):  # so that a GPU that heats up favours neither
            times_ms[side].append(_time_ms(scripts[side], make_tasks(), inputs, rest_s))
    baseline_ms, latency_ms = map(statistics.median, times_ms)
    gains = [1 - planned / baseline for baseline, planned in zip(*times_ms, strict=True)]
    ran_on = cuda.get_device_name() if (cuda := _cuda()) else None
    return PlanTiming(
        planned_for=device,
        ran_on=ran_on,
        repeats=repeats,
        baseline_ms=baseline_ms,
        latency_ms=latency_ms,
        gain=1 - latency_ms / baseline_ms,
        least_gain=min(gains),
        most_gain=max(gains),
        predicted_baseline_ms=predicted_baseline_ms,
        predicted_latency_ms=predicted_ms,
        predicted_gain=1 - predicted_ms / predicted_baseline_ms,
        outputs_equal=outputs_equal,
        notes=tuple(_notes(ran_on, baseline_ms / predicted_baseline_ms, outputs_equal)),
    )


def _cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None


def _time_ms(script: Script, tasks: Mapping[str, Steps], inputs: Mapping[str, Any], rest_s: float) -> float:
    wait_for_gpu = cuda.synchronize if (cuda := _cuda()) else lambda: None
    wait_for_gpu()
    time.sleep(rest_s)
    start_s = time.perf_counter()
    script.run(tasks, inputs)
    wait_for_gpu()
    return 1e3 * (time.perf_counter() - start_s)


def _same(one: Any, other: Any) -> bool | None:
    """Exact equality, with NaN equal to itself. None for objects that have no equality of their own."""
    if type(one) is not type(other):
        return False
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and _same(list(one.values()), [other[key] for key in one])
    if isinstance(one, list | tuple):
        if len(one) != len(other) or False in (answers := list(map(_same, one, other))):
            return False
        return None if None in answers else True
    if hasattr(one, "shape") or isinstance(one, float):
        return np.shape(one) == np.shape(other) and _all((one == other) | ((one != one) & (other != other)))
    if one is not other and type(one).__eq__ is object.__eq__:  # type: ignore[comparison-overlap]
        return None
    try:
        return bool(one == other)
    except (RuntimeError, ValueError):  # an object that holds tensors
        return None


def _all(truths: Any) -> bool:
    return truths if isinstance(truths, bool) else bool(truths.all())


def _notes(ran_on: str | None, baseline_ratio: float, outputs_equal: bool | None) -> Iterator[Note]:
    if ran_on is None:
        yield Note(
            "no_gpu",
            "PyTorch used no GPU, so these are the host's times and say nothing of a GPU's clock. With another "
            "framework, let each task's last step wait for the GPU.",
        )
    elif not 1 / _FAR_OFF < baseline_ratio < _FAR_OFF:
        yield Note(
            "unlike_the_plan",
            f"The baseline took {baseline_ratio:.2g} times its prediction, so the blocks are not as long as planned. "
            "Plan from a trace of this work, or with a profile from `gpuwhy calibrate`.",
        )
    if outputs_equal is False:
        yield Note(
            "outputs_differ",
            "The two orders gave different outputs. The tasks share state, change their inputs, draw random numbers "
            "or use kernels that are not deterministic.",
        )

"""Where the steps of two traces are not alike, or do not stand for their runs."""

import math
from collections.abc import Iterator

from gpuwhy.analysis.comparison.measure import Measures, at_work
from gpuwhy.analysis.comparison.noise import Estimate
from gpuwhy.analysis.comparison.result import Comparison
from gpuwhy.analysis.comparison.traced_work import TracedSteps, have_other_sizes, work_ratio
from gpuwhy.analysis.gpu_groups import working_phases
from gpuwhy.analysis.thresholds import RAMP_S
from gpuwhy.model.result import Note
from gpuwhy.model.words import figure, percent

_STEPS_TO_SEE_A_LOADER = 8  # with as many workers, one step in so many waits
_LEAST_UNTRACED_CHANGE = 0.05  # of a step's time
_ADVICE = "Give --throughput to compare work a second."


def warnings_on_traces(comparison: Comparison, runs: tuple[Measures, Measures], traced: TracedSteps) -> Iterator[Note]:
    if comparison.basis != "throughput" and have_other_sizes(*traced):
        yield Note("different_batch", _on_sizes(traced))
    if comparison.basis != "trace":
        return
    if any(work.has_loader_workers and work.count < _STEPS_TO_SEE_A_LOADER for work in traced):
        yield Note(
            "few_steps",
            "A DataLoader's workers deliver batches in bursts, so a short trace may miss the steps that wait for them. "
            f"Trace {_STEPS_TO_SEE_A_LOADER} steps or more, or mark each step in a recording.",
        )
    if all(gpu.is_sampled for run in runs for gpu in run.pacing):
        yield from _on_idle_time_outside(runs, traced)


def _on_sizes(traced: TracedSteps) -> str:
    if (ratio := work_ratio(*traced)) is None:
        return f"The batch size seems to differ: the kernels' sizes have changed. {_ADVICE}"
    speedup = ratio * traced[0].step_s / traced[1].step_s
    return (
        f"The batch size, the input's length or the model differs: a step has {figure(ratio)} times the matmul "
        f"FLOPs, and they run at {figure(speedup)} times the rate. {_ADVICE}"
    )


def _on_idle_time_outside(runs: tuple[Measures, Measures], traced: TracedSteps) -> Iterator[Note]:
    """A few traced steps miss a stall that comes now and then, such as a checkpoint. The samples do not."""
    old, new = (_steady_activity(run) for run in runs)
    if not (old and new and old.value and new.value):
        return
    old_traced, new_traced = (min(work.on_gpu_s / work.step_s, 1) for work in traced)
    # Activity reads high among tiny kernels, so only a shortfall counts.
    unexplained = math.log(max(new_traced / new.value, 1) / max(old_traced / old.value, 1))
    noise = math.hypot(old.relative_noise, new.relative_noise)
    if abs(unexplained) > max(noise, _LEAST_UNTRACED_CHANGE):
        yield Note(
            "more_idle_outside_trace" if unexplained > 0 else "less_idle_outside_trace",
            f"The traced steps do not stand for the whole runs. In them the GPU's busy time went from "
            f"{percent(old_traced)} to {percent(new_traced)}, but in the samples from {percent(old.value)} to "
            f'{percent(new.value)}. Call gpuwhy.mark("step") in each step to time them all.',
        )


def _steady_activity(run: Measures) -> Estimate | None:
    if not (work := working_phases(run.pacing)):
        return None
    first_s, last_s = min(phase.start_s for phase in work), max(phase.end_s for phase in work)
    ramp_s = min(RAMP_S, (last_s - first_s) / 4)
    return at_work(run, (first_s + ramp_s, last_s - ramp_s))[0]

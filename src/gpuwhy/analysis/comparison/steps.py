"""A step of each run: from a throughput that the user gives, from marks that repeat, or from a trace."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Floats
from gpuwhy.analysis.comparison.measure import Measures, at_work
from gpuwhy.analysis.comparison.noise import Estimate
from gpuwhy.analysis.comparison.result import Basis
from gpuwhy.analysis.comparison.traced_work import StepWork, TracedSteps, are_one_unit
from gpuwhy.analysis.diagnosis import Diagnosis, GpuDiagnosis
from gpuwhy.analysis.gpu_groups import mean_of

_FEWEST_MARKS = 5  # the first step warms up, and three more show how steps vary
_WARMING_RATIO = 1.5  # to the median step, while a job compiles and fills its caches
_HOST_WANDER = 0.15  # of the time in which a traced GPU waits for its host, whose speed wandered by a tenth or more
_GPU_WANDER = 0.005  # of a traced step


def steps_of(
    before: Measures, after: Measures, throughput: tuple[float, float] | None, traced: TracedSteps | None
) -> tuple[Basis, Measures, Measures] | None:
    """With the times of one step. Both come from the same kind of source, since a mark's step need not be a trace's."""
    runs = before.side.diagnosis, after.side.diagnosis
    old, new = throughput or map(_given_tflops, runs)
    if old and new:
        return "throughput", _sampled(before, Estimate(1 / old, 0)), _sampled(after, Estimate(1 / new, 0))
    old_marks, new_marks = map(_repeated_marks, runs)
    if shared := [name for name in old_marks if name in new_marks]:
        name = max(shared, key=lambda name: len(old_marks[name]) + len(new_marks[name]))
        return "marks", _marked(before, old_marks[name]), _marked(after, new_marks[name])
    return ("trace", _traced(before, traced[0]), _traced(after, traced[1])) if traced else None


def traced_steps(before: Diagnosis, after: Diagnosis) -> TracedSteps | None:
    """If both runs have a trace, and a step means the same in them."""
    old_gpu, new_gpu = busiest_traced(before), busiest_traced(after)
    if not (old_gpu and new_gpu):
        return None
    old, new = StepWork(old_gpu), StepWork(new_gpu)
    return (old, new) if are_one_unit(old, new) else None


def busiest_traced(diagnosis: Diagnosis) -> GpuDiagnosis | None:
    """Ranks take their steps together, so the one that computes longest stands for them all."""
    traced = [(kernels, gpu.in_trace or gpu) for gpu in diagnosis.gpus if (kernels := gpu.kernels)]
    return max(traced, key=lambda pair: (bool(pair[0].steps), pair[0].compute_ms))[1] if traced else None


def _given_tflops(diagnosis: Diagnosis) -> float | None:
    return mean_of(gpu.throughput.tflops for gpu in diagnosis.gpus if gpu.throughput)


def _repeated_marks(diagnosis: Diagnosis) -> dict[str, Floats]:
    """The times of each name that repeats within the samples. "step 7" and "step 8" are one name."""
    times_s = diagnosis.telemetry.samples["time_s"].to_numpy()
    marks = diagnosis.telemetry.marks.drop_nulls().sort("time_s")
    if any(note.code == "narrowed" for note in diagnosis.notes):
        marks = marks.filter(pl.col("time_s").is_between(times_s.min(), times_s.max()))
    by_name = marks.group_by(pl.col("name").str.replace_all(r"\d+", ""), maintain_order=True).agg("time_s")
    return {name: np.array(at_s) for name, at_s in by_name.iter_rows() if len(set(at_s)) >= _FEWEST_MARKS}


def _marked(run: Measures, times_s: Floats) -> Measures:
    lengths_s = np.diff(times_s)
    is_steady = lengths_s[1:] <= _WARMING_RATIO * np.median(lengths_s[1:])
    first = 1 + int(is_steady.argmax())
    return _sampled(run, _mean_step(lengths_s[first:]), (times_s[first], times_s[-1]))


def _mean_step(lengths_s: Floats) -> Estimate:
    if len(lengths_s) < 2:
        return Estimate(float(lengths_s[0]), 0.0)
    sigmas = 2 + 5 / (len(lengths_s) - 1) ** 1.5  # near Student's t at 95%
    return Estimate(float(lengths_s.mean()), sigmas * float(lengths_s.std(ddof=1)) / math.sqrt(len(lengths_s)))


def _sampled(run: Measures, step_s: Estimate, span_s: tuple[float, float] | None = None) -> Measures:
    busy, clock_mhz = at_work(run, span_s)
    if busy is None:
        return replace(run, run_time_s=step_s, idle_s=None, busy_s=None, clock_mhz=clock_mhz)
    busy_s = Estimate(busy.value * step_s.value, math.hypot(busy.noise * step_s.value, busy.value * step_s.noise))
    return replace(run, run_time_s=step_s, idle_s=step_s.value - busy_s.value, busy_s=busy_s, clock_mhz=clock_mhz)


def _traced(run: Measures, work: StepWork) -> Measures:
    step = _mean_step(work.lengths_s)
    on_host_s = step.value - min(work.on_gpu_s, step.value)
    step_s = Estimate(step.value, math.hypot(step.noise, _HOST_WANDER * on_host_s, _GPU_WANDER * step.value))
    busy_s = min(work.busy_s, step_s.value)
    return replace(run, run_time_s=step_s, idle_s=step_s.value - busy_s, busy_s=Estimate(busy_s, _GPU_WANDER * busy_s))

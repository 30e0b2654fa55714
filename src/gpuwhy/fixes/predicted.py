"""A prediction of some work after fixes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import isfinite

import numpy as np
import polars as pl

from gpuwhy.fixes.gains import applied, gain_of
from gpuwhy.fixes.job import Job
from gpuwhy.fixes.job_sources import job_of_table, job_of_trace, moved
from gpuwhy.fixes.kinds import KINDS, Edit, kind_named
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.fix import Gain
from gpuwhy.model.kernels import Kernels
from gpuwhy.model.result import Named, Note
from gpuwhy.model.trace import TracedGpu
from gpuwhy.model.words import mid_sentence
from gpuwhy.readers.kernels.from_trace import rows_in_sequence
from gpuwhy.simulator.cost.costs import AS_SHIPPED
from gpuwhy.simulator.cost.shapes import SHAPE_COLUMNS
from gpuwhy.simulator.predict import Question, predict_kernels
from gpuwhy.simulator.prediction import ErrorRange, Prediction

_VALUES = (1e-3, 1e5)


def checked(fixes: Mapping[str, float | None]) -> Mapping[str, float | None]:
    for name, value in fixes.items():
        if name not in KINDS:
            raise GpuwhyError(f"There is no fix called {name!r}. Use one of: {', '.join(KINDS)}.")
        if value is not None and (meaning := kind_named(name).value) is None:
            raise GpuwhyError(f"The fix {name} takes no value. Give its name alone.")
        if value is not None and not (isfinite(value) and _VALUES[0] <= value <= _VALUES[1]):
            raise GpuwhyError(f"{name}={value:g} is out of range. Give {meaning}, above 0.")
    return fixes


def predict_fixed(
    kernels: Kernels, traced: TracedGpu | None, question: Question, fixes: Mapping[str, float | None]
) -> Prediction:
    """`traced` is the trace that the kernels are of. The gain is at the GPU's own settings."""
    plain = replace(question, settings=replace(AS_SHIPPED, launch_us=question.settings.launch_us))
    plain = replace(plain, loops=1, sweep=False, timeline=False)
    unfixed = predict_kernels(kernels, plain)
    before = _traced_job(traced, question) if traced else _table_job(kernels, plain, unfixed)
    after, edits = applied(before, fixes)
    gain = gain_of(before, after, tuple(name for name, edit in edits.items() if isinstance(edit, Edit)))
    # The clock model takes a power limit itself.
    if isinstance(limited := edits.get("power_limit"), Edit):
        after, _ = applied(before, {name: value for name, value in fixes.items() if name != "power_limit"})
        question = replace(question, settings=replace(question.settings, power_limit_w=limited.value))
    fixed = Kernels(_table(after), kernels.source)
    steps = after.run.step_count
    prediction = predict_kernels(fixed, replace(question, timed=None, measured_on=None, steps_a_loop=steps))
    kept = {note.code: note for note in (*prediction.notes, *unfixed.notes) if note.code != "fixed_time"}
    return replace(
        prediction,
        gain=gain,
        measured_on=unfixed.measured_on,
        error_range=_range(prediction, unfixed, gain),
        time_shares=_shares(prediction, unfixed, after),
        notes=(*_notes(edits), *kept.values()),
    )


def _traced_job(traced: TracedGpu, question: Question) -> Job:
    if len(traced.empty_graphs_ns):
        raise GpuwhyError(
            f"{traced.source}: the trace lacks the kernels of its CUDA graphs, so no fix can be tried on it. "
            "Profile with graphs off, or with `nsys profile --cuda-graph-trace=node`."
        )
    job = job_of_trace(traced, question.measured_on or question.profile)
    return moved(job, question.profile) if question.measured_on else job


def _table_job(kernels: Kernels, question: Question, unfixed: Prediction) -> Job:
    """Its kernels are stretched alike by what the governor does to the whole."""
    costs = question.costs(kernels)
    if not costs.repeat[(kernels.table["op"] != "idle").fill_null(True).to_numpy()].any():
        raise GpuwhyError(f"{kernels.source or 'The table'}: no kernel runs, so no fix can be tried. Add a kernel.")
    job = job_of_table(kernels.table, costs)
    stretch = unfixed.step.latency_ms / unfixed.without_governor_ms
    return job.with_durations(stretch * job.duration_ns)


def _table(job: Job) -> pl.DataFrame:
    """Each kernel as long as the replay has it. What stood in for a shape is left out."""
    run = job.run
    work = job.work[run.rows].with_columns(start_ns=run.start_ns.round(), end_ns=run.end_ns.round())
    sizes = pl.col("batch", "m", "n", "k", "flops", "bytes")
    work = work.with_columns(pl.when(~pl.col("is_guess")).then(sizes))
    # A trace's name would be that of the kernel which a fix has replaced.
    is_replaced = pl.Series(job.doubt_ns[run.rows] > 0) & pl.col("launch_start_ns").is_not_null()
    name = pl.when(is_replaced).then(pl.concat_str("dtype", "op", separator=" ", ignore_nulls=True)).otherwise("name")
    work = work.with_columns(name=name).filter(~pl.col("is_gone"))
    work = work.select("name", "role", *SHAPE_COLUMNS, pl.col("start_ns", "end_ns").cast(pl.Int64)).sort("start_ns")
    span_ns = work.select(pl.col("end_ns").max() - pl.col("start_ns").min()).item() or 0
    return rows_in_sequence(work, idle_after_ns=max(run.length_ns - span_ns, 0))


def _range(prediction: Prediction, unfixed: Prediction, gain: Gain) -> ErrorRange:
    """The doubt of the gain, and that of the work before it."""
    bounds = unfixed.error_range or ErrorRange(unfixed.latency_ms, unfixed.latency_ms, 0.0, ())
    own = np.log([bounds.low_ms / unfixed.latency_ms, bounds.high_ms / unfixed.latency_ms])
    low, high = np.hypot(own, np.log([gain.speedup / gain.high, gain.speedup / gain.low])).tolist()
    low_ms, high_ms = (prediction.latency_ms * float(np.exp(by)) for by in (-low, high))
    return replace(bounds, low_ms=low_ms, high_ms=high_ms, relative=float(np.expm1(max(low, high))))


def _shares(prediction: Prediction, unfixed: Prediction, after: Job) -> Named[float]:
    """A kernel that a fix has changed is no longer a measured one."""
    origins = {name: unfixed.time_shares[name] for name in ("shapes", "measured", "scaled")}
    changed = float(after.duration_ns @ (after.doubt_ns > 0) / max(after.duration_ns.sum(), 1.0))
    busy = prediction.time_shares["measured"]
    shares = {name: busy * (1 - changed) * share / (sum(origins.values()) or 1) for name, share in origins.items()}
    return Named({**prediction.time_shares, **shares, "shapes": shares["shapes"] + busy * changed})


def _notes(edits: Mapping[str, Edit | str]) -> Iterator[Note]:
    for name, edit in edits.items():
        if isinstance(edit, str):
            yield Note("fix_not_applied", f"{name} changes nothing: {edit}.")
        else:
            code = f" (`{'; '.join(edit.code.splitlines())}`)" if edit.code else ""
            yield Note("fix", f"{name}: {mid_sentence(edit.change)}{code}. {edit.caution or ''}".rstrip())

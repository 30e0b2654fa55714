"""A job from a trace or from a kernel table, on the GPU that ran it or on another."""

from dataclasses import replace

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.replay.from_trace import launching_threads, program_of
from gpuwhy.analysis.replay.program import ALL_WORK, NOTHING, Program, Queues, Stretches
from gpuwhy.analysis.replay.steps import OPTIMIZER_STEP, StepEdges
from gpuwhy.analysis.traces.untraced import Untraced
from gpuwhy.fixes.job import Job
from gpuwhy.fixes.shape_costs import ShapeCosts, with_stand_ins
from gpuwhy.fixes.typical_steps import typical_part
from gpuwhy.model.devices import Device, device_in_log, device_named
from gpuwhy.model.intervals import Intervals
from gpuwhy.model.trace import EVENT_COLUMNS, HOST_COLUMNS, TracedGpu, conformed, matching
from gpuwhy.simulator.cost.costs import Costs
from gpuwhy.simulator.cost.shapes import SHAPE_COLUMNS
from gpuwhy.simulator.profiles.bundled import profile_of
from gpuwhy.simulator.profiles.profile import Profile

_PARTS = {"optimizer": OPTIMIZER_STEP, "backward": r"^autograd::engine::|Backward\d*$"}
_STAND_IN = "A100"  # for the fixes that need only the traced times


def job_of_trace(gpu: TracedGpu, profile: Profile | None, program: Program | None = None) -> Job:
    """`profile` is that of the traced GPU, where it is known."""
    program = program or program_of(gpu)
    events, launched_ns = launching_threads(gpu), program.work["handed_ns"].to_numpy()
    part = pl.coalesce(
        *(
            pl.when(pl.Series(Intervals.covering(events.filter(matching(events, pattern))).holds(launched_ns))).then(
                pl.lit(name)
            )
            for name, pattern in _PARTS.items()
        ),
        pl.lit("forward"),
    )
    own_call = pl.int_range(pl.len()) + 2**40
    call = pl.when(pl.col("role").is_in(["compute", "fill"])).then("owner_id").fill_null(own_call)
    work = program.work.cast({"name": pl.String, "operator": pl.String}).with_columns(
        pl.col("operator").str.strip_prefix("aten::").fill_null(""), part=part, call=call.rank("dense") - 1
    )
    return _job(work, program, events, profile)


def typical_job(gpu: TracedGpu, untraced: Untraced, device: Device | None) -> Job:
    """Of as few steps as stand for all. Their length is given as that of the trace's mean step."""
    whole = untraced.run.program if untraced.run else program_of(gpu)
    steps_ms = untraced.steps.each_ms if untraced.steps else ()
    if (part := typical_part(whole, steps_ms)) is not whole:
        start_ns, end_ns = part.host.traced_end_ns[[0, -1]]
        gpu = replace(gpu, host_events=gpu.host_events.filter(pl.col("end_ns") > start_ns, pl.col("start_ns") < end_ns))
    job = job_of_trace(gpu, profile_of(device) if device else None, part)
    return job if part is whole or not steps_ms else replace(job, mean_step_ms=sum(steps_ms) / len(steps_ms))


def job_of_table(table: pl.DataFrame, costs: Costs) -> Job:
    """One step on one stream. An idle row is work on the host, which first waits for the GPU."""
    repeat, is_idle = costs.repeat, (table["op"] == "idle").fill_null(False).to_numpy()
    # A row that repeats is one long kernel, with all its launches before it.
    host_ns = np.where(is_idle, costs.latency_ms, costs.launch_ms) * repeat * 1e6
    gap_ms = (costs.launch_ms > 0) * costs.profile.launch_gap_ms
    name = pl.coalesce("name", "op", pl.lit("kernel"))
    scope = name.str.extract(r"^(optimizer|backward)\.")
    work = table.select(
        *SHAPE_COLUMNS, name=name, part=scope.fill_null("forward"), role=pl.lit("compute")
    ).with_columns(
        pl.col("op").fill_null(pl.when(pl.col("k").is_null()).then(pl.lit("other")).otherwise(pl.lit("matmul"))),
        pl.col("dtype").fill_null("fp32"),
        operator=name.str.replace(r"\.\d+$", "").str.extract(r"([^.]*)$"),
    )
    work = work.filter(~is_idle).with_columns(call=pl.int_range(pl.len()), start_ns=0, end_ns=0, stream=0)
    work = work.with_columns(pl.col("layout").fill_null(pl.when(pl.col("op") == "conv").then(pl.lit("nchw"))))
    work = work.hstack(conformed(work, EVENT_COLUMNS).drop(work.columns, strict=False)).with_columns(holds_host=False)

    waits_next = np.r_[is_idle[1:], False]
    order = np.repeat(np.arange(len(table)), 1 + waits_next)  # a second stretch holds the wait
    is_wait = np.r_[False, np.diff(order) == 0]
    own_ns, launches = np.r_[0.0, host_ns[order] * ~is_wait], np.r_[0, ~is_idle[order] & ~is_wait]
    awaits = np.r_[NOTHING, np.where(is_wait, ALL_WORK, NOTHING)]
    # As in `predict`, a step starts with an empty queue.
    own_ns, launches, awaits = np.r_[own_ns, 0.0], np.r_[launches, 0], np.r_[awaits, ALL_WORK]
    ends_ns, none = np.arange(len(own_ns)), np.zeros(len(work))
    no_events = pl.DataFrame(schema=HOST_COLUMNS)
    host = Stretches(ends_ns, own_ns, launches, awaits, 0 * own_ns, 0 * own_ns, Intervals.covering(no_events))
    gap_ns, duration_ns = ((times_ms * repeat * 1e6)[~is_idle] for times_ms in (gap_ms, costs.latency_ms - gap_ms))
    queues = Queues(none.astype(np.int64), none, gap_ns, np.full(len(work), NOTHING), none, th.LAUNCH_QUEUE_DEPTH)
    program = Program(work, duration_ns, queues, host, StepEdges("repetition", 1, ends_ns[[0, -1]]))
    job = _job(work, program, no_events, costs.profile)
    # The ratio of two shapes' costs holds for any number of runs, as it does for a stand-in.
    return replace(job, work=job.work.with_columns(runs=repeat[~is_idle].astype(float)))


def moved(job: Job, target: Profile) -> Job:
    """Each call keeps its distance from its shape's cost. The host and the links stay as they were."""
    there = replace(job, costs=ShapeCosts(target), device=device_in_log(target.name))
    shaped, calls = job.where(pl.col("has_shape")), job.work["call"].to_numpy()
    here_ns, there_ns = (one.shape_ns_by_call(shaped)[calls] for one in (job, there))
    ratio = np.where(here_ns > 0, there_ns / np.maximum(here_ns, 1.0), 1.0)
    return there.with_durations(job.duration_ns * ratio)


def _job(work: pl.DataFrame, program: Program, host_events: pl.DataFrame, profile: Profile | None) -> Job:
    device = device_in_log(profile.name) if profile else None
    profile = profile or profile_of(device_named(_STAND_IN))
    work = work.with_columns(pl.col("call").cast(pl.Int64), is_gone=False, runs=1.0)
    work = with_stand_ins(work, program.duration_ns, profile)
    return Job(work, program, np.zeros(len(work)), host_events, ShapeCosts(profile), device)

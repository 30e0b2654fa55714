"""Replays a job before and after some fixes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.replay.engine import replay
from gpuwhy.analysis.replay.program import NOTHING
from gpuwhy.fixes.job import MULTIPLIES, PAGEABLE, Job, remembered
from gpuwhy.fixes.kinds import Edit, edit_of, kind_named
from gpuwhy.fixes.stalls import other_work_ns
from gpuwhy.model.fix import Gain, Limit
from gpuwhy.model.intervals import Intervals

# How much faster or slower than estimated the host may be: it wanders, and the profiler's cost is not exactly known.
_HOST_DOUBT = 1.3
_PAGEABLE_DOUBT = 1.8  # one such copy took 34 ms in one run on an H100, and 61 ms in the next
_LEAST_DOUBT = 1.02


def applied(job: Job, values: Mapping[str, float | None]) -> tuple[Job, dict[str, Edit | str]]:
    """The job after these fixes, and each one's edit, or why it changed nothing."""
    edits: dict[str, Edit | str] = {}
    for name in sorted(values, key=lambda name: kind_named(name).order):
        edit = edits[name] = edit_of(job, name, values[name])
        job = job if isinstance(edit, str) else edit.job
    return job, edits


def speedup(before: Job, after: Job) -> float:
    return after.work_factor * before.run.length_ns / max(after.run.length_ns, 1.0)


def speedup_range(before: Job, after: Job) -> tuple[float, float]:
    """With the host slow or quick on both sides, and the changed kernels slow or quick."""
    speedups = [speedup(before, after)]
    for host in (-1, 1):
        before_ns = _leaning_ns(before, host, 0)
        speedups += [after.work_factor * before_ns / _leaning_ns(after, host, kernels) for kernels in (-1, 1)]
    return min(speedups) / _LEAST_DOUBT, max(speedups) * _LEAST_DOUBT


@remembered
def _leaning_ns(job: Job, host: int, kernels: int) -> float:
    duration_ns = np.maximum(job.duration_ns + kernels * job.doubt_ns, job.duration_ns / 3)
    duration_ns = duration_ns * np.where(job.where(PAGEABLE), _PAGEABLE_DOUBT**host, 1.0)
    own_ns = np.maximum(job.program.host.own_ns - (kernels < 0) * job.unsure_host_ns, 0)
    program = job.with_host(own_ns).program.with_durations(duration_ns)
    pace = _HOST_DOUBT**host * job.host_doubt**kernels
    return max(replay(program.with_host_scaled(pace).with_loader_scaled(pace)).length_ns, 1.0)


def gain_of(before: Job, after: Job, kinds: tuple[str, ...]) -> Gain:
    low, high = speedup_range(before, after) if kinds else (1.0, 1.0)
    before_ms = before.mean_step_ms or before.run.length_ns / before.run.step_count / 1e6
    after_ms = before_ms * after.run.length_ns / max(before.run.length_ns, 1.0)
    return Gain(kinds, speedup(before, after), low, high, before_ms, after_ms, *limit_of(after))


def limit_of(job: Job) -> tuple[Limit, float]:
    """What takes the most of the job's time, and its share."""
    run, role = job.run, pl.col("role")
    times = pl.DataFrame({"start_ns": run.start_ns, "end_ns": run.end_ns}).cast(pl.Int64)
    is_short = pl.Series(job.duration_ns < th.SHORT_KERNEL_NS)
    in_turn: dict[Limit, pl.Expr] = {
        "matmuls": MULTIPLIES & ~is_short & ~_is_thin(job),
        "memory_traffic": role.is_in(["compute", "copy", "fill"]) & ~is_short,
        "short_kernels": role.is_in(["compute", "copy", "fill"]),
        "communication": role == "communication",
        "transfers": role == "transfer",
    }
    parts_ns: dict[Limit, float] = {}
    covered, covered_ns = np.zeros(len(job.work), dtype=bool), 0.0
    for limit, holds in in_turn.items():
        covered = covered | job.where(holds)
        parts_ns[limit] = Intervals.covering(times.filter(covered[run.rows])).total_ns - covered_ns
        covered_ns += parts_ns[limit]
    host, idle_ns = job.program.host, max(run.length_ns - covered_ns, 0.0)
    launching = replace(host, own_ns=host.own_ns - other_work_ns(job), after_batch_ns=0 * host.own_ns)
    launching = replace(launching, awaits=np.full(len(host.awaits), NOTHING))
    parts_ns["host_work"] = min(run.length_ns - replay(replace(job.program, host=launching)).length_ns, idle_ns)
    parts_ns["launches"] = idle_ns - parts_ns["host_work"]
    limit = max(parts_ns, key=parts_ns.__getitem__)
    return limit, min(parts_ns[limit] / max(run.length_ns, 1.0), 1.0)


def _is_thin(job: Job) -> pl.Expr:
    """A product that takes longer to read than to compute."""
    tflops = pl.col("dtype").replace_strict(
        {name: pipe.peak_tflops for name, pipe in job.profile.pipes.items()}, default=None, return_dtype=pl.Float64
    )
    return (pl.col("bytes") / job.profile.dram_gb_s > pl.col("flops") / tflops / 1e3).fill_null(False)

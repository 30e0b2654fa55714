"""Kernel clocks from a trace and a clock log of the same run."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from gpuwhy.calibration.fit.clock_shares import Timeline
from gpuwhy.calibration.fit.kernel_clocks import Estimate, Separation, separate
from gpuwhy.calibration.governors import recogniser_of
from gpuwhy.calibration.results import Cause, GpuClocks, Inseparable, KernelClock
from gpuwhy.model.kernels import Kernels
from gpuwhy.model.result import Note
from gpuwhy.model.trace import TracedGpu
from gpuwhy.model.words import figure, percent
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.governors import governor_of
from gpuwhy.simulator.profiles.profile import Profile

MOST_KERNELS = 80  # the shorter ones beyond these share one unknown
_LARGE_POOL = 0.1  # of the time
_FEW_READINGS = 30
_SIZES = (pl.when(pl.col("batch") > 1).then("batch"), "m", "n", "k")
# One kernel has another clock at another size (Lemma 1).
_SHAPE = pl.concat_str(_SIZES, separator="x", ignore_nulls=True)


def clocks_of_traced_gpu(gpu: TracedGpu, read_ms: Floats, clock_mhz: Floats, profile: Profile) -> GpuClocks | None:
    """`read_ms` is on the trace's time axis. None if no reading falls within the trace's work."""
    events = gpu.events.filter((pl.col("role") != "transfer") & (pl.col("end_ns") > pl.col("start_ns")))
    if events.is_empty() or not len(read_ms):
        return None
    events = events.select(
        start_ms=pl.col("start_ns") / 1e6,
        end_ms=pl.col("end_ns") / 1e6,
        name=pl.col("name").cast(pl.String).fill_null("unnamed"),
        shape=_SHAPE,
    )
    kinds = events.group_by("name", "shape").agg(ms=(pl.col("end_ms") - pl.col("start_ms")).sum())
    kinds = kinds.sort("ms", "name", "shape", descending=[True, False, False]).with_row_index("kernel")
    events = events.join(kinds, on=["name", "shape"])
    labels = [(name, shape or None) for name, shape in kinds.select("name", "shape").rows()]
    if len(labels) > MOST_KERNELS + 1:
        labels[MOST_KERNELS:] = [(f"{len(labels) - MOST_KERNELS:,} shorter kernels", None)]
    numbers = np.minimum(events["kernel"].to_numpy(), len(labels) - 1).astype(np.int64)
    profile = replace(profile, top_clock_mhz=max(profile.top_clock_mhz, float(clock_mhz.max())))
    timeline = Timeline(events["start_ms"].to_numpy(), events["end_ms"].to_numpy(), numbers)
    found = separate(timeline, read_ms, clock_mhz, profile)
    if found is None:
        return None
    kernels = tuple(
        KernelClock(
            name=name,
            shape=shape,
            time_share=e.time_share,
            clock_mhz=e.clock_mhz,
            low_mhz=e.low_mhz,
            high_mhz=e.high_mhz,
        )
        for (name, shape), e in zip(labels, found.kernels, strict=True)
    )
    groups = (
        Inseparable(
            kernels=tuple(kernels[number] for number in group.kernels),
            cause=_cause(found, group),
            time_share=group.time_share,
            clock_mhz=group.clock_mhz,
            low_mhz=group.low_mhz,
            high_mhz=group.high_mhz,
        )
        for group in found.groups
    )
    tick_ms, window_ms = recogniser_of(profile.governor).averaging_ms(profile)
    return GpuClocks(
        id=gpu.id,
        rank=gpu.rank,
        device=profile.name,
        governor=profile.governor,
        tick_ms=tick_ms or None,
        window_ms=window_ms or None,
        top_clock_mhz=profile.top_clock_mhz,
        readings=found.readings,
        misfit_mhz=found.misfit_mhz,
        poor_fit=found.poor_fit,
        kernels=kernels,
        inseparable=tuple(sorted(groups, key=lambda group: -group.time_share)),
        profile=profile,
    )


def _cause(found: Separation, group: Estimate) -> Cause:
    if not found.shown:
        return "power_feedback"
    if found.too_few_readings:
        return "too_few_readings"
    return "too_brief" if found.kernels[group.kernels[0]].too_brief else "run_together"


def notes_on_clocks(gpu: GpuClocks) -> Iterator[Note]:
    if any(group.cause == "power_feedback" for group in gpu.inseparable):
        yield Note(
            "power_feedback",
            "No clock is needed here: `gpuwhy predict` takes the trace itself, and undoes this governor by the "
            "kernels' power.",
        )
        return
    if not gpu.profile.was_measured("governor") or any(governor_of(gpu.profile).assumptions()):
        yield Note(
            "assumed_governor",
            "These clocks rest on the governor named above, which was not measured on this card. `gpuwhy calibrate` "
            "measures it; give that profile with `--device`.",
        )
    if gpu.poor_fit:
        yield Note(
            "poor_fit",
            f"The readings of GPU {gpu.id} lie {figure(gpu.misfit_mhz)} MHz from the fit, so the ranges are "
            "widened. The governor may be another, the readings stale, or another program may have used the GPU.",
        )
    if len(gpu.kernels) > MOST_KERNELS and (pool := gpu.kernels[-1]).time_share > _LARGE_POOL:
        yield Note(
            "pooled_kernels",
            f"The {pool.name} of GPU {gpu.id}, {percent(pool.time_share)} of its time, are taken to share one clock. "
            "If they differ, the other clocks can lie outside their ranges.",
        )
    if gpu.readings < _FEW_READINGS or any(group.cause == "too_few_readings" for group in gpu.inseparable):
        yield Note(
            "few_readings",
            "Few clock readings fall within the trace. Profile for some seconds, under "
            "`gpuwhy run --interval 0.02 -o run.gpuwhy -- COMMAND`.",
        )


def with_clocks(kernels: Kernels, gpu: GpuClocks, longest_name: int) -> Kernels:
    """The trace's kernel table, with `clock_mhz` on the rows whose clock was found."""
    found = pl.DataFrame(
        [(kernel.name[:longest_name], kernel.shape or "", kernel.clock_mhz) for kernel in gpu.kernels],
        schema={"name": pl.String, "shape": pl.String, "clock_mhz": pl.Float64},
        orient="row",
    ).unique(["name", "shape"], keep="none")  # names that differ only past the table's limit
    table = kernels.table.drop("clock_mhz").with_columns(shape=_SHAPE)
    table = table.join(found, on=["name", "shape"], how="left", maintain_order="left")
    clock_mhz = pl.when(pl.col("op").ne_missing("idle")).then(pl.col("clock_mhz").round())
    return replace(kernels, table=table.with_columns(clock_mhz).select(kernels.table.columns))

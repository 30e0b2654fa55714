"""A trace as a kernel table: one row at a time, adding up to the trace's span."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpuwhy.model.intervals import Intervals, Slices
from gpuwhy.model.kernels import KERNEL_COLUMNS, Kernels
from gpuwhy.model.result import Note
from gpuwhy.model.trace import ON_THE_GPU, Trace, TracedGpu, conformed
from gpuwhy.model.words import percent

LONGEST_NAME = 160  # templates make names of several thousand characters


def kernels_of_trace(trace: Trace) -> Kernels:
    gpu = busiest(trace)
    table = rows_in_sequence(gpu.events)
    notes = (*trace.notes, *_notes(trace, gpu, table))
    return Kernels(table, source=trace.source, measured_on=gpu.catalogue_name or gpu.name, notes=notes)


def busiest(trace: Trace) -> TracedGpu:
    """The GPU that has the most work, since the others wait for that one."""
    return max(trace.gpus, key=lambda gpu: Intervals.covering(gpu.events.filter(ON_THE_GPU)).total_ns)


def rows_in_sequence(events: pl.DataFrame, idle_after_ns: float = 0.0) -> pl.DataFrame:
    own, links = events.filter(ON_THE_GPU), events.filter(~ON_THE_GPU)
    own = own.with_columns(
        latency_ms=_shared_time_ns(own, Intervals.covering(own.clear())) / 1e6,
        bytes=pl.when(pl.col("role") == "copy").then(2 * pl.col("bytes")).otherwise("bytes"),  # read and written
    )
    # A link sets the pace of these, so to the clock model they are idle, and only where nothing hides them.
    links = links.with_columns(latency_ms=_shared_time_ns(links, Intervals.covering(own)) / 1e6, op=pl.lit("idle"))
    busy = Intervals.covering(events)
    gaps_ns = np.r_[busy.starts[1:] - busy.ends[:-1], idle_after_ns]
    gaps = pl.DataFrame({"start_ns": busy.ends if len(busy.ends) else [0], "latency_ms": gaps_ns / 1e6})
    parts = [own, links.select("start_ns", "name", "op", "latency_ms"), gaps.with_columns(op=pl.lit("idle"))]
    rows = pl.concat(parts, how="diagonal").filter(pl.col("latency_ms") > 0).sort("start_ns", maintain_order=True)
    rows = rows.with_columns(
        name=pl.col("name").cast(pl.String).str.head(LONGEST_NAME).fill_null("gap"),
        repeat=1,
        timed=pl.lit("sequence"),
    )
    return conformed(rows, KERNEL_COLUMNS)


def _shared_time_ns(events: pl.DataFrame, hidden: Intervals) -> NDArray[np.float64]:
    """Each event's part of the time outside `hidden`. Events that overlap split that time evenly."""
    slices = Slices(events)
    open_ns = np.diff(slices.edges) - hidden.covered_within(slices.edges[:-1], slices.edges[1:])
    earned = np.r_[0.0, (open_ns / np.maximum(slices.sum_of_running(np.ones(len(events))), 1)).cumsum()]
    shares: NDArray[np.float64] = earned[slices.last] - earned[slices.first]
    return shares


def _notes(trace: Trace, gpu: TracedGpu, table: pl.DataFrame) -> list[Note]:
    notes = []
    if len(trace.gpus) > 1:
        which = f"GPU {gpu.id}" if gpu.rank is None else f"rank {gpu.rank}"
        message = f"The trace has {len(trace.gpus)} GPUs. These are the kernels of {which}, which computes the longest."
        notes.append(Note("one_gpu_of_trace", message))
    if gpu.name and gpu.catalogue_name not in (None, gpu.name):
        message = f"The trace's {gpu.name} is taken as {gpu.catalogue_name}, which has the same chip and memory."
        notes.append(Note("assumed_device", message))
    if idle_ms := table.filter(pl.col("op") == "idle")["latency_ms"].sum():
        share = percent(float(idle_ms) / float(table["latency_ms"].sum()))
        message = f"{share} of the trace is gaps, transfers and communication, which are kept as long as they were."
        notes.append(Note("fixed_time", message))
    return notes

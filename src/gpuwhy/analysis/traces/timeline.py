"""What one GPU was doing at each moment of a trace, had there been no profiler."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Floats, Ints
from gpuwhy.analysis.diagnosis import Budget
from gpuwhy.analysis.traces.activity import Communication, Copies, KernelActivity
from gpuwhy.analysis.traces.gaps import gaps_of, host_activities, total_by_cause
from gpuwhy.analysis.traces.python_calls import PythonCalls
from gpuwhy.analysis.traces.top_kernels import operators, top_kernels
from gpuwhy.analysis.traces.untraced import untraced
from gpuwhy.model.intervals import Intervals, Slices
from gpuwhy.model.result import Named
from gpuwhy.model.trace import ON_THE_GPU, TracedGpu

_ROLE = pl.col("role")


class Timeline:
    def __init__(self, gpu: TracedGpu, sms: int | None) -> None:
        self._traced, self._sms = gpu, sms
        self.untraced = untraced(gpu)
        self.gpu = replace(self.untraced.gpu, events=self.untraced.within())
        self.busy = Intervals.covering(self.gpu.events)
        self.working = Intervals.covering(self.gpu.events.filter(ON_THE_GPU))
        self._first_ns, self.duration_ns = self.untraced.first_ns, self.untraced.duration_ns

    @cached_property
    def gaps(self) -> pl.DataFrame:
        return gaps_of(self.gpu, self.busy, self._first_ns, self.untraced.last_ns)

    @cached_property
    def python_calls(self) -> PythonCalls:
        return PythonCalls(self._traced)

    @cached_property
    def window_edges(self) -> Ints:
        """Equal windows over the trace, which stand for a log's samples."""
        windows = min(max(round(self.duration_ns / th.WINDOW_NS), 1), th.MOST_WINDOWS)
        edges: Ints = self._first_ns + np.linspace(0, self.duration_ns, windows + 1).round().astype(np.int64)
        return edges

    def busy_pct(self) -> Floats:
        return 100.0 * np.diff(self.busy.covered_until(self.window_edges)) / np.diff(self.window_edges)

    def budget_s(self) -> Budget:
        """Work hides communication, which hides transfers."""
        busy, working = self.busy.total_ns, self.working.total_ns
        occupied = Intervals.covering(self.gpu.events.filter(_ROLE != "transfer")).total_ns
        underfilled = min(self._empty_sm_ns(), working)
        return Budget(
            starved=(self.duration_ns - busy) / 1e9,
            waiting=(occupied - working) / 1e9,
            transfer=(busy - occupied) / 1e9,
            underfilled=underfilled / 1e9,
            working=(working - underfilled) / 1e9,
        )

    def activity(self) -> KernelActivity:
        traced = self._traced
        kernels = traced.events.filter(_ROLE.is_in(["compute", "communication"]))
        lengths_ns = (kernels["end_ns"] - kernels["start_ns"]).to_numpy()
        span_ns, busy_ns = traced.last_ns - traced.first_ns, Intervals.covering(traced.events).total_ns
        return KernelActivity(
            count=len(kernels),
            span_ms=span_ns / 1e6,
            busy_pct=100 * busy_ns / max(span_ns, 1),
            busy_ms=busy_ns / 1e6,
            compute_ms=self.working.total_ns / 1e6,
            streams=traced.events["stream"].n_unique(),
            median_kernel_us=float(np.median(lengths_ns)) / 1e3 if len(lengths_ns) else None,
            gaps_ms=total_by_cause(self.gaps),
            host_activities=host_activities(self.gpu, self.gaps),
            copies=self._copies(),
            communication=self._communication(),
            top=top_kernels(kernels),
            rank=traced.rank,
            steps=self.untraced.steps,
            operators=operators(kernels),
        )

    def _empty_sm_ns(self) -> float:
        """A block runs on one SM, so with fewer blocks than SMs in flight the rest are certainly empty."""
        events = self.gpu.events.filter(ON_THE_GPU)
        if not self._sms or events.is_empty():
            return 0.0
        slices = Slices(events)
        blocks = slices.sum_of_running(events["blocks"].fill_null(self._sms).clip(1, self._sms).to_numpy() * 1.0)
        empty = np.where(blocks > 0, np.maximum(1 - blocks / self._sms, 0), 0)
        return float(empty @ np.diff(slices.edges))

    @cached_property
    def _computing(self) -> Intervals:
        return Intervals.covering(self.gpu.events.filter(_ROLE == "compute"))

    def _total_and_exposed_ms(self, is_chosen: pl.Expr, hidden_by: Intervals) -> tuple[float, float]:
        union = Intervals.covering(self.gpu.events.filter(is_chosen))
        hidden_ns = int(hidden_by.covered_within(union.starts, union.ends).sum())
        return union.total_ns / 1e6, (union.total_ns - hidden_ns) / 1e6

    def _copies(self) -> Named[Copies]:
        copies: Named[Copies] = Named()
        by_direction = self.untraced.gpu.events.drop_nulls("direction").partition_by("direction", as_dict=True)
        for (direction,), events in sorted(by_direction.items()):
            hidden_by = self._computing if direction == "on_device" else self.working
            pageable = events.filter(pl.col("name").cast(pl.String).str.contains("Pageable"))
            copies[direction] = Copies(
                len(events),
                *self._total_and_exposed_ms(pl.col("direction") == direction, hidden_by),
                bytes=float(events["bytes"].sum()) if events["bytes"].count() else None,
                pageable_ms=Intervals.covering(pageable).total_ns / 1e6,
            )
        return copies

    def _communication(self) -> Communication | None:
        is_collective = _ROLE == "communication"
        count = self.untraced.gpu.events.select(is_collective.sum()).item()
        return Communication(count, *self._total_and_exposed_ms(is_collective, self.working)) if count else None

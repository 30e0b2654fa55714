"""Where a traced program was in its Python code, if it was profiled `with_stack=True`.

PyTorch records calls, not lines. So a frame's `line` is where its function begins or, for a function that was running
already, where that was when the profiler started.
"""

import re
from collections import Counter
from functools import lru_cache

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Floats, Ints
from gpuwhy.analysis.replay.from_trace import launching_threads
from gpuwhy.model.intervals import Nested
from gpuwhy.model.stacks import Frame, Stack, own_positions
from gpuwhy.model.trace import TracedGpu

_IN_PYTHON = re.compile(r"(.*)\((\d{1,9})\): (.*)", re.S)
_IN_C = re.compile(r"<built-in (?:function|method) (\w+)")
_AS_WRITTEN = {"collect": "gc.collect", "_cuda_emptyCache": "empty_cache", "_cuda_synchronize": "synchronize"}


class PythonCalls:
    """The calls of the thread that drives a GPU. A backward pass shows as the call of `backward()` that waits for it.

    Times are the trace's own, such as `launch_start_ns` of a kernel or `start_ns` of a wait.
    """

    def __init__(self, gpu: TracedGpu) -> None:
        calls = launching_threads(gpu).filter(kind="python")
        if len(calls):
            length_ns = pl.col("end_ns") - pl.col("start_ns")
            process, thread, _ = calls.group_by("process", "thread").agg(length_ns.sum()).sort("end_ns").row(-1)
            calls = calls.filter(process=process, thread=thread).sort("start_ns", "end_ns", descending=[False, True])
        self.nested = Nested(calls["start_ns"].to_numpy(), calls["end_ns"].to_numpy())
        self._names = calls["name"]

    def __len__(self) -> int:
        return len(self._names)

    def main_frame(self, times_ns: Ints, weights: Floats | None = None) -> Frame | None:
        """The user's innermost function in which most of these moments lie. None without Python calls."""
        totals: Counter[Frame] = Counter()
        for stack, weight in self.by_stack(self.nested.innermost(times_ns), weights).items():
            if own := own_positions(stack):
                totals[stack[own[-1]]] += weight  # type: ignore[assignment]
        return totals.most_common(1)[0][0] if totals else None

    def by_stack(self, calls: Ints, weights: Floats | None = None) -> dict[Stack, float]:
        """The weights of these calls, or their number, summed over those with the same stack. -1 is no call."""
        sums = np.bincount(calls + 1, weights, len(self) + 1)[1:]
        is_needed = np.r_[sums > 0, True]
        around = np.flatnonzero(sums)
        while len(around := np.unique(self.nested.outer[around])) and len(around := around[~is_needed[around]]):
            is_needed[around] = True
        needed = np.flatnonzero(is_needed[:-1])
        # A model calls the same few stacks over and over, so each is built once and known by its number.
        stacks: list[Stack] = [()]
        totals, of_call, numbers = [0.0], {-1: 0}, dict[tuple[int, str], int]()
        columns = (needed, self.nested.outer[needed], sums[needed])
        for name, call, outer, weight in zip(self._names.gather(needed), *(c.tolist() for c in columns), strict=True):
            number = of_call[outer]
            if frame := _frame_of(name):
                caller, number = number, numbers.setdefault((number, name), len(stacks))
                if number == len(stacks):
                    stacks.append((*stacks[caller], frame))
                    totals.append(0.0)
            of_call[call] = number
            totals[number] += weight
        found: Counter[Stack] = Counter()
        for stack, total in zip(stacks[1:], totals[1:], strict=True):
            found[stack] += total  # type: ignore[assignment]
        return {stack: float(total) for stack, total in found.items() if total > 0}


@lru_cache(maxsize=8192)
def _frame_of(name: str) -> Frame | None:
    """None for "nn.Module: Linear_3", which only labels the call inside it."""
    if found := _IN_C.match(name):
        return Frame("", 0, _AS_WRITTEN.get(found[1], found[1]))
    return Frame(found[1], int(found[2]), found[3]) if (found := _IN_PYTHON.fullmatch(name)) else None

"""What tracing added to the host's time. The GPU's own times are taken as they are.

A slower host pays more for each event, so the cost is a share of the time that it spent launching. A stretch with few
events for its length is other work, which the profiler leaves alone, so each event can account for only so much.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Floats, Ints


class Cost(NamedTuple):
    share: float  # of a stretch
    most_an_operator_ns: float


# Fitted on nine host-bound jobs on an H100; `benchmarks/step_accuracy.py` has the errors on others.
WITH_SHAPES = Cost(0.5, 5000)
# On a CPU, operators cost 0.64 as much without their shapes (`benchmarks/profiler_cost.py`).
WITHOUT_SHAPES = Cost(0.39, 3200)
# CUDA activity alone made a step on the H100 1.2 to 1.3 times as long. Nsight Systems is taken to cost the same.
WITHOUT_OPERATORS = Cost(0.2, 0)
MOST_A_LAUNCH_NS = 4000
PYTHON_CALL_NS = 700  # on that CPU
GRAPH_LAUNCH_KEPT = 0.1  # assumed: traced, a launch takes 1.3 µs a node, longer than whole untraced steps of some


def without_profiler(own_ns: Floats, ends_ns: Ints, launches: Ints, events: pl.DataFrame, has_shapes: bool) -> Floats:
    """The host's own time in each stretch, less the cost of the events that began in it."""

    def count(kind: str) -> Ints:
        starts_ns = np.sort(events["start_ns"].filter(events["kind"] == kind).to_numpy())
        return np.diff(np.searchsorted(starts_ns, ends_ns), prepend=0)

    operators = count("operator")
    cost = WITHOUT_OPERATORS if not operators.any() else WITH_SHAPES if has_shapes else WITHOUT_SHAPES
    own_ns = own_ns - np.minimum(PYTHON_CALL_NS * count("python"), WITH_SHAPES.share * own_ns)
    most_ns = MOST_A_LAUNCH_NS * (launches > 0) + cost.most_an_operator_ns * operators
    return np.asarray(own_ns - np.minimum(cost.share * own_ns, most_ns))

"""How quickly a traced host runs PyTorch's operators, which hardly depends on the program that calls them."""

import numpy as np
import polars as pl

from gpuwhy.analysis.replay.from_trace import launching_threads, program_of
from gpuwhy.model.trace import TracedGpu

_MEASURED_HOST_NS = 3650  # the median of 15 models beside our H100, which gave 2,750 to 4,280
_FEWEST_LAUNCHES = 100
_OPERATORS_A_LAUNCH = 1.5  # eager models have 2.5 to 8; compiled code has fewer, and its time goes elsewhere
_OTHER_WORK = 5.0  # a stretch this many times slower than the median one held data loading or the like


def host_slowness(gpu: TracedGpu) -> float | None:
    """Its time for an operator or a call to CUDA, over that of the profiles' host. None if too little ran eagerly."""
    host, events = program_of(gpu).host, launching_threads(gpu)
    starts_ns = np.sort(events.filter(pl.col("kind").is_in(["operator", "call"]))["start_ns"].to_numpy())
    counts = np.diff(np.searchsorted(starts_ns, host.traced_end_ns), prepend=0)
    eager = (host.launches == 1) & (counts > 0)
    if eager.sum() < _FEWEST_LAUNCHES or (events["kind"] == "operator").sum() < _OPERATORS_A_LAUNCH * eager.sum():
        return None
    own_ns, counts = host.own_ns[eager], counts[eager]
    ordinary = own_ns / counts <= _OTHER_WORK * np.median(own_ns / counts)
    return float(own_ns[ordinary].sum() / counts[ordinary].sum() / _MEASURED_HOST_NS)

"""The part of a long trace that stands for all of it, since listing fixes replays a job some forty times."""

from collections.abc import Sequence

import numpy as np

from gpuwhy.analysis.replay.program import Program

_FEW_KERNELS = 4000
_MOST_KERNELS = 25_000  # replaying these for every fix takes about a second
# How near a part's mean step must be to that of all: in its length, its launches, its waits and the host's time.
_WITHIN = np.array([0.02, 0.01, 0.01, 0.05])


def typical_part(program: Program, steps_ms: Sequence[float]) -> Program:
    """The fewest steps in a row whose mean is that of all. Without steps, the middle of a very long trace."""
    host, kernels = program.host, len(program.work)
    if kernels <= _FEW_KERNELS or (not program.steps and kernels <= _MOST_KERNELS):
        return program
    launched = host.launches.cumsum()
    if not program.steps:
        first, last = np.searchsorted(launched, [(kernels - _MOST_KERNELS) // 2, (kernels + _MOST_KERNELS) // 2])
        return program.between(int(first), int(last)) if last > first else program
    edges = program.step_stretches
    running = (launched, host.waits.cumsum(), host.own_ns.cumsum())
    totals = np.column_stack([np.r_[0.0, np.cumsum(steps_ms)], *(total[edges] for total in running)])
    mean = (totals[-1] - totals[0]) / len(steps_ms)
    most = int(np.clip(_MOST_KERNELS / max(mean[1], 1), 1, len(steps_ms)))
    fewest = int(np.clip(_FEW_KERNELS / 4 / max(mean[1], 1), 1, most))
    for count in range(fewest, most + 1):
        off = (abs((totals[count:] - totals[:-count]) / count - mean) / np.maximum(_WITHIN * mean, 1e-9)).max(axis=1)
        if off.min() <= 1:
            break
    first = int(off.argmin())
    return program.between(int(edges[first]), int(edges[first + count]))

"""The host's speed, from how long it took to launch the sweeps' matmuls."""

import numpy as np

from gpuwhy.calibration.measure.measurements import Measurements
from gpuwhy.simulator.cost.host import MOST_UNLIKE_HOST, with_host
from gpuwhy.simulator.profiles.profile import Profile

_MEASURED_HOST_MS = 0.0111  # found in this way beside our H100
_SINGLE_LAUNCHES = range(8, 64)  # in a block. With fewer its event counts too, and more are launched as graphs.
_GRAPH_RUNS = _SINGLE_LAUNCHES.stop
_QUEUE_HAS_ROOM = 500  # launches; once it is full, they wait for the GPU
_FEWEST_BLOCKS = 10


def with_measured_host(profile: Profile, measurements: Measurements) -> Profile:
    """Unchanged where too few launches were timed, or where they cannot have been the host's work alone."""
    launch_ms: list[float] = []
    for trial in (*measurements.of("warm_up"), *measurements.of("sweep")):
        runs = np.array([runs for _, runs in trial.blocks])
        has_room = np.cumsum(runs // _GRAPH_RUNS + runs % _GRAPH_RUNS) <= _QUEUE_HAS_ROOM
        each_ms = np.diff(trial.seen.queued_ms) / runs[1:]
        launch_ms.extend(each_ms[(has_room & np.isin(runs, _SINGLE_LAUNCHES))[1:]])
    if len(launch_ms) < _FEWEST_BLOCKS:
        return profile
    slowness = float(np.quantile(launch_ms, 0.25)) / _MEASURED_HOST_MS  # the clock's poller delays many of them
    if not 1 / MOST_UNLIKE_HOST <= slowness <= MOST_UNLIKE_HOST:
        return profile
    return with_host(profile, slowness, "measured by `gpuwhy calibrate` on this card's host")

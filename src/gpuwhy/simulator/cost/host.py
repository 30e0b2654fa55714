"""The host's time to launch each row."""

import numpy as np
import polars as pl

from gpuwhy.model.kernels import OPS
from gpuwhy.simulator.cost.costs import Settings
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.cost.shapes import Shapes, given_or, numbers
from gpuwhy.simulator.profiles.profile import DEFAULT_LAUNCH_MS, Profile, with_constants

TYPICAL_CALLS = 3.0  # the operator itself, and a view and a module before it
_CONV_GRADIENT_TIME = 2.5  # times a forward convolution's, in traces of ResNet-50 beside an H100
MOST_UNLIKE_HOST = 4.0  # times as slow or as fast as ours; the hosts of six public traces lie within two


def launch_ms_of(table: pl.DataFrame, shapes: Shapes, profile: Profile, settings: Settings) -> Floats:
    """0 for a row that was timed, since the timing holds any wait, and for one in a CUDA graph."""
    calls = given_or(numbers(table, "host_calls"), TYPICAL_CALLS)
    launched = np.isnan(numbers(table, "latency_ms")) & (calls > 0)
    if settings.launch_us is not None:
        return np.asarray(launched * settings.launch_ms(profile))
    return np.asarray(launched * profile.launch_ms * in_typical_launches(shapes, calls, profile))


def in_typical_launches(shapes: Shapes, calls: Floats, profile: Profile) -> Floats:
    """The row's own operator, for which a library may have to choose a kernel, and the views and modules before it."""
    library = profile.library
    own = np.array([library.get(f"host.{op}", library["host.elementwise"]) for op in OPS])[shapes.op.astype(int)]
    own *= np.where(shapes.is_op("conv") & ~np.isnan(shapes.gradient), _CONV_GRADIENT_TIME, 1.0)
    return np.asarray(own * np.minimum(calls, 1) + np.maximum(calls - 1, 0) * library["host.call"])


def with_host(profile: Profile, slowness: float, source: str) -> Profile:
    """With a host that takes so many times as long as the one beside our H100."""
    return with_constants(profile, {"launch_ms": round(slowness * DEFAULT_LAUNCH_MS, 5)}, source)

"""Predicts the latency, clock, power and energy of kernels on a GPU."""

from collections.abc import Sequence
from dataclasses import replace

from gpuwhy.model.progress import report_progress
from gpuwhy.profile_file import DeviceChoice, profiles_given
from gpuwhy.readers.kernels.read import KernelSource, as_kernels
from gpuwhy.simulator.caveats import variant_notes
from gpuwhy.simulator.cost.costs import Settings
from gpuwhy.simulator.cost.from_kernels import check_timed
from gpuwhy.simulator.predict import Question, predict_kernels
from gpuwhy.simulator.prediction import Prediction
from gpuwhy.simulator.profiles.choice import profiles_for


def predict(
    kernels: KernelSource,
    *,
    device: DeviceChoice | None = None,
    timed: str | None = None,
    measured_on: DeviceChoice | None = None,
    loops: int = 1,
    start_clock_mhz: float | None = None,
    power_limit_w: float | None = None,
    lock_clock_mhz: float | None = None,
    launch_us: float | None = None,
    sweep: bool | Sequence[float] = False,
    timeline: bool = False,
) -> Prediction:
    """Simulate `kernels` on `device`: a name or a profile file, by default the GPU that a trace names.

    `kernels` is a kernel table, a trace, `model.py:function`, or what `kernels_of` returns. `timed` says how its
    `latency_ms` was taken: "loop", "burst" or "sequence". `launch_us` is the host's time for each kernel that is
    costed from its shape. `sweep` adds runs under other power limits: True, or the limits in watts.
    """
    check_timed(timed)
    given = profiles_given(device, measured_on)  # a wrong name should not wait for a large trace
    report_progress("Reading the kernels")
    work = as_kernels(kernels)
    profile, source, notes = profiles_for(work, *given)
    settings = Settings(
        power_limit_w=power_limit_w, lock_clock_mhz=lock_clock_mhz, start_clock_mhz=start_clock_mhz, launch_us=launch_us
    ).checked(profile)
    question = Question(
        profile=profile, settings=settings, timed=timed, measured_on=source, loops=loops, timeline=timeline, sweep=sweep
    )
    report_progress("Simulating")
    return predict_kernels(replace(work, notes=(*work.notes, *variant_notes(device, profile), *notes)), question)

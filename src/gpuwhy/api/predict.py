"""Predicts the latency, clock, power, energy and cost of kernels on one GPU or on several."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.profile_file import DeviceChoice, devices_listed, profiles_given
from gpuwhy.readers.kernels.read import KernelSource, as_kernels
from gpuwhy.simulator.caveats import variant_notes
from gpuwhy.simulator.cost.costs import Settings
from gpuwhy.simulator.cost.from_kernels import check_timed
from gpuwhy.simulator.gpu_choice import GpuChoice, label_of, priced, prices_of, refuse_unplaced_timings
from gpuwhy.simulator.predict import Question, predict_kernels
from gpuwhy.simulator.prediction import Prediction
from gpuwhy.simulator.profiles.choice import profiles_for


@overload
def predict(kernels: KernelSource, *, device: DeviceChoice | None = None, **options: Any) -> Prediction: ...
@overload
def predict(kernels: KernelSource, *, device: Sequence[DeviceChoice], **options: Any) -> GpuChoice: ...
def predict(  # type: ignore[misc]  # the overloads leave the options to this signature
    kernels: KernelSource,
    *,
    device: DeviceChoice | Sequence[DeviceChoice] | None = None,
    prices: Mapping[str, float] | None = None,
    timed: str | None = None,
    measured_on: DeviceChoice | None = None,
    loops: int = 1,
    start_clock_mhz: float | None = None,
    power_limit_w: float | None = None,
    lock_clock_mhz: float | None = None,
    launch_us: float | None = None,
    sweep: bool | Sequence[float] = False,
    timeline: bool = False,
) -> Prediction | GpuChoice:
    """Simulate `kernels` on `device`: a name or a profile file, by default the GPU that a trace names.

    `kernels` is a kernel table, a trace, `model.py:function`, or what `kernels_of` returns. `timed` says how its
    `latency_ms` was taken: "loop", "burst" or "sequence". `launch_us` is the host's time for each kernel that is
    costed from its shape. `sweep` adds runs under other power limits: True, or the limits in watts.

    With a list of devices, the result's `predictions` has one for each. `prices` gives what an hour of each costs.
    """
    check_timed(timed)
    devices = _listed(device)
    *targets, timed_on = profiles_given(*devices, measured_on)  # a wrong name should not wait for a large trace
    report_progress("Reading the kernels")
    work = as_kernels(kernels)
    if len(targets) > 1 and timed_on is None:
        refuse_unplaced_timings(work)
    chosen = [profiles_for(work, target, timed_on) for target in targets]
    per_hour = prices_of(prices or {}, devices, [profile for profile, _, _ in chosen])
    settings = Settings(
        power_limit_w=power_limit_w, lock_clock_mhz=lock_clock_mhz, start_clock_mhz=start_clock_mhz, launch_us=launch_us
    )
    predictions = []
    for named, (profile, source, notes), price in zip(devices, chosen, per_hour, strict=True):
        question = Question(
            profile=profile,
            settings=settings.checked(profile),
            timed=timed,
            measured_on=source,
            loops=loops,
            timeline=timeline,
            sweep=sweep,
        )
        report_progress("Simulating")
        noted = replace(work, notes=(*work.notes, *variant_notes(named, profile), *notes))
        predictions.append(priced(predict_kernels(noted, question), price))
    if len(devices) > 1 or isinstance(device, list | tuple):
        return GpuChoice(tuple(predictions), tuple(map(label_of, devices)))
    return predictions[0]


def _listed(device: DeviceChoice | Sequence[DeviceChoice] | None) -> Sequence[DeviceChoice | None]:
    if isinstance(device, str):
        return devices_listed(device)
    if isinstance(device, Sequence) and not device:
        raise GpuwhyError("The list of devices is empty. Name at least one; `gpuwhy devices` lists them.")
    return device if isinstance(device, Sequence) else [device]

"""Predicts the latency, clock, power and energy of kernels on a GPU."""

from collections.abc import Sequence
from dataclasses import replace

from gpuwhy.model.devices import device_named, variants_of
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import TIMINGS, Kernels
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Note
from gpuwhy.profile_file import DeviceChoice, profile_for
from gpuwhy.readers.kernels.read import KernelSource, as_kernels
from gpuwhy.simulator.cost.costs import Settings
from gpuwhy.simulator.predict import Question, predict_kernels
from gpuwhy.simulator.prediction import Prediction
from gpuwhy.simulator.profiles.profile import Profile

_SWEEP_SHARES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5)  # of the limit; few drivers allow less than half
_HIGHEST_CLOCK_SHARE = 1.25  # the catalogue's top clock is an estimate for cards that boost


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
    if timed not in (None, *TIMINGS):
        raise GpuwhyError(f"Unknown timing {timed!r}. Use one of: {', '.join(TIMINGS)}.")
    if not (1 <= loops <= 1e15 and loops == int(loops)):
        raise GpuwhyError(f"The number of loops must be a whole number of 1 or more, not {loops}.")
    chosen = None if device is None else profile_for(device)  # a wrong name should not wait for a large trace
    report_progress("Reading the kernels")
    work = as_kernels(kernels)
    profile, source, notes = profiles_for(work, chosen, measured_on)
    launch_ms = None if launch_us is None else launch_us / 1e3
    settings = Settings(
        power_limit_w=power_limit_w, lock_clock_mhz=lock_clock_mhz, start_clock_mhz=start_clock_mhz, launch_ms=launch_ms
    )
    check_settings(settings, profile)
    sweep_w = _sweep_limits(sweep, power_limit_w or profile.power_limit_w, profile)
    for limit_w in sweep_w:
        check_settings(Settings(power_limit_w=limit_w), profile)
    question = Question(
        profile=profile,
        settings=settings,
        timed=timed,
        measured_on=source,
        loops=int(loops),
        timeline=timeline,
        sweep_w=sweep_w,
    )
    report_progress("Simulating")
    return predict_kernels(replace(work, notes=(*work.notes, *variant_notes(device), *notes)), question)


def profiles_for(
    kernels: Kernels, device: DeviceChoice | None, measured_on: DeviceChoice | None = None
) -> tuple[Profile, Profile | None, tuple[Note, ...]]:
    """The GPU to predict for, the one that timed the kernels if that is another, and notes on the choice."""
    where = kernels.source or "The kernels"
    target = None if device is None else profile_for(device)
    source = None if measured_on is None else profile_for(measured_on)
    unknown = "it names no GPU"
    if source is None and kernels.measured_on:
        try:
            source = target if target and target.name == kernels.measured_on else _profile_in_file(kernels.measured_on)
        except GpuwhyError:
            unknown = f"its GPU, {kernels.measured_on!r}, is not in the catalogue"
    if not (profile := target or source):
        raise GpuwhyError(
            f"{where}: {unknown}. Say which to predict for, as in `--device T4`; `gpuwhy devices` lists them."
        )
    if source is None and (kernels.measured_on or (kernels.table["timed"] == "sequence").any()):
        message = f"The timings are taken to be from {profile.name}, since {unknown}. If not, give `--measured-on`."
        return profile, None, (Note("assumed_measured_on", message),)
    if source and measured_on is None and source.name == profile.name:
        source = None  # a calibrated profile of the same model describes the card that was traced
    return profile, None if source == profile else source, ()


def _profile_in_file(name: str) -> Profile:
    """A name from a file is never taken for a path."""
    return profile_for(device_named(name).name)


def variant_notes(device: DeviceChoice | None) -> tuple[Note, ...]:
    """Says which variant a family name picked."""
    if not isinstance(device, str) or len(variants := variants_of(device)) < 2:
        return ()
    picked = profile_for(device).name
    others = ", ".join(variant.name for variant in variants if variant.name != picked)
    return (Note("device_variant", f"{device} is taken as {picked}. The others are {others}."),)


def check_settings(settings: Settings, profile: Profile) -> None:
    highest_mhz = round(_HIGHEST_CLOCK_SHARE * profile.top_clock_mhz)
    ranges = (
        ("power limit", settings.power_limit_w, round(profile.idle_w), 5 * profile.power_limit_w, "W"),
        ("locked clock", settings.lock_clock_mhz, 100, highest_mhz, "MHz"),
        ("start clock", settings.start_clock_mhz, 100, highest_mhz, "MHz"),
        ("launch time", None if settings.launch_ms is None else settings.launch_ms * 1e3, 0, 100_000, "µs"),
    )
    for what, value, low, high, unit in ranges:
        if value is not None and not low <= value <= high:
            raise GpuwhyError(
                f"A {what} of {value:g} {unit} is out of range for {profile.name}. Give {low:g} to {high:g} {unit}."
            )


def _sweep_limits(sweep: bool | Sequence[float], limit_w: float, profile: Profile) -> tuple[float, ...]:
    if isinstance(sweep, bool):
        limits_w = (float(round(share * limit_w)) for share in _SWEEP_SHARES if sweep)
        return tuple(lower_w for lower_w in limits_w if lower_w >= round(profile.idle_w))
    return tuple(map(float, sweep))

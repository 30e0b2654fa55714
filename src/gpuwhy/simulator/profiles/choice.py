"""Which GPU to predict for, and which one timed the kernels."""

from gpuwhy.model.devices import device_named
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import Kernels
from gpuwhy.model.result import Note
from gpuwhy.simulator.profiles.bundled import profile_of
from gpuwhy.simulator.profiles.profile import Profile


def profiles_for(
    kernels: Kernels, target: Profile | None, measured_on: Profile | None
) -> tuple[Profile, Profile | None, tuple[Note, ...]]:
    """The GPU to predict for, the one that timed the kernels if that is another, and notes on the choice."""
    where, source, unknown = kernels.source or "The kernels", measured_on, "it names no GPU"
    if source is None and kernels.measured_on:
        try:
            is_target = target and target.name == kernels.measured_on
            source = target if is_target else profile_of(device_named(kernels.measured_on))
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

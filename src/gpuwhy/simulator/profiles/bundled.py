"""The profile of each GPU in the catalogue."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache

from gpuwhy.model.devices import Device, device_named
from gpuwhy.simulator.profiles.fits import gpu_fits
from gpuwhy.simulator.profiles.from_specifications import profile_from_specifications
from gpuwhy.simulator.profiles.profile import Profile
from gpuwhy.simulator.profiles.relatives import nearest_relative, profile_from_relative


@cache
def profile_of(device: Device) -> Profile:
    if fit := gpu_fits().get(device.name):
        return replace(fit.applied_to(profile_from_specifications(device)), basis="fitted", errors=fit.errors)
    return profile_without_data(device)


def profile_without_data(device: Device, nor: Collection[str] = ()) -> Profile:
    """From the nearest GPU of its family that has a fit, or else from its specifications."""
    relative = nearest_relative(device, [device_named(name) for name in gpu_fits() if name not in (device.name, *nor)])
    return profile_from_relative(device, profile_of(relative)) if relative else profile_from_specifications(device)

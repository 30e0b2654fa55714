"""The bundled profiles, and the choice of a profile for what a user names."""

import os
from functools import cache
from pathlib import Path

from gpuwhy.governor.profile import Profile, load_profile
from gpuwhy.governor.specifications import profile_from_specifications
from gpuwhy.model.devices import Device, device_named

FOLDER = Path(__file__).parent


def profile_for(device: str | os.PathLike[str] | Profile) -> Profile:
    """The profile for a device name or a profile file."""
    if isinstance(device, Profile):
        return device
    if not isinstance(device, str) or device.lower().endswith(".json") or os.sep in device or os.path.isfile(device):  # noqa: PTH113 (Path raises on a long name)
        return load_profile(Path(device))
    return profile_of(device_named(device))


@cache
def profile_of(device: Device) -> Profile:
    return _fitted().get(device.name) or profile_from_specifications(device)


@cache
def _fitted() -> dict[str, Profile]:
    return {profile.name: profile for profile in map(load_profile, sorted(FOLDER.glob("*.json")))}

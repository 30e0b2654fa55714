"""The profile of each GPU in the catalogue. These bundled files are the only data that the simulator reads."""

from functools import cache
from pathlib import Path

import msgspec

from gpuwhy.model.devices import Device, device_named
from gpuwhy.simulator.profiles.from_specifications import profile_from_specifications
from gpuwhy.simulator.profiles.profile import Profile
from gpuwhy.simulator.profiles.relatives import is_same_chip, profile_from_relative

FOLDER = Path(__file__).parent
GENERAL_ERRORS = FOLDER / "errors.json"


@cache
def profile_of(device: Device) -> Profile:
    if device.name in _fitted():
        return _fitted()[device.name]
    relative = next((p for p in _fitted().values() if is_same_chip(device, device_named(p.name))), None)
    return profile_from_relative(device, relative) if relative else profile_from_specifications(device)


@cache
def general_errors() -> dict[str, tuple[float, float]]:
    """From validation on all GPUs together, as `Profile.errors` has them for one."""
    return msgspec.json.decode(GENERAL_ERRORS.read_bytes(), type=dict[str, tuple[float, float]])


@cache
def _fitted() -> dict[str, Profile]:
    paths = sorted(set(FOLDER.glob("*.json")) - {GENERAL_ERRORS})
    profiles = (msgspec.json.decode(path.read_bytes(), type=Profile) for path in paths)
    return {profile.name: profile for profile in profiles}

"""The bundled profiles, and the choice of a profile for what a user names."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec

from gpuwhy.model.devices import Device, device_named
from gpuwhy.simulator.profiles.from_specifications import profile_from_specifications
from gpuwhy.simulator.profiles.profile import Profile, load_profile
from gpuwhy.simulator.profiles.relatives import is_same_chip, profile_from_relative

FOLDER = Path(__file__).parent
GENERAL_ERRORS = FOLDER / "errors.json"  # from validation on other GPUs, for profiles that have none of their own


def profile_for(device: str | os.PathLike[str] | Profile) -> Profile:
    """The profile for a device name or a profile file."""
    if isinstance(device, Profile):
        return device
    if not isinstance(device, str) or device.lower().endswith(".json") or os.sep in device or os.path.isfile(device):  # noqa: PTH113 (Path raises on a long name)
        return _with_general_errors(load_profile(Path(device)))
    return profile_of(device_named(device))


@cache
def profile_of(device: Device) -> Profile:
    fitted = _fitted()
    if device.name in fitted:
        profile = fitted[device.name]
    elif relative := next((p for p in fitted.values() if is_same_chip(device, device_named(p.name))), None):
        profile = profile_from_relative(device, relative)
    else:
        profile = profile_from_specifications(device)
    return _with_general_errors(profile)


def _with_general_errors(profile: Profile) -> Profile:
    return replace(profile, errors=_general_errors() | profile.errors)


@cache
def _fitted() -> dict[str, Profile]:
    paths = sorted(set(FOLDER.glob("*.json")) - {GENERAL_ERRORS})
    return {profile.name: profile for profile in map(load_profile, paths)}


@cache
def _general_errors() -> dict[str, tuple[float, float]]:
    return msgspec.json.decode(GENERAL_ERRORS.read_bytes(), type=dict[str, tuple[float, float]])

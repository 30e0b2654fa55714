"""Users' device profiles on disk, which the simulator itself never opens."""

import json
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import msgspec

from gpuwhy.model.devices import device_named
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.output_file import PROFILE, write_output
from gpuwhy.simulator.governors import governor_of
from gpuwhy.simulator.profiles.bundled import profile_of
from gpuwhy.simulator.profiles.older import completed
from gpuwhy.simulator.profiles.profile import Profile, fault_in

DeviceChoice = str | os.PathLike[str] | Profile

PROFILE_VERSION = 2
_VERSION_KEY = "gpuwhy_profile"
_LARGEST_FILE_BYTES = 10_000_000


def profile_for(device: DeviceChoice) -> Profile:
    """The profile for a device name or a profile file."""
    if isinstance(device, Profile):
        return device
    if not isinstance(device, str) or device.lower().endswith(".json") or os.sep in device or os.path.isfile(device):  # noqa: PTH113 (Path raises on a long name)
        return load_profile(Path(device))
    return profile_of(device_named(device))


def profiles_given(*devices: DeviceChoice | None) -> list[Profile | None]:
    return [None if device is None else profile_for(device) for device in devices]


def devices_listed(text: str) -> list[str]:
    """The names and files in "T4,L4,mine.json". A comma that is part of a name or a path does not divide it."""
    parts, devices = text.split(","), []
    while parts:
        count = next((count for count in range(len(parts), 1, -1) if _is_a_device(",".join(parts[:count]))), 1)
        devices.append(",".join(parts[:count]))
        parts = parts[count:]
    return [text] if len(devices) == 1 else [name for device in devices if (name := device.strip())] or [text]


def _is_a_device(text: str) -> bool:
    with suppress(GpuwhyError):
        return os.path.exists(text) or bool(device_named(text))  # noqa: PTH110 (Path raises on a long name)
    return False


def save_profile(profile: Profile, path: str | Path, *, force: bool = False) -> None:
    if fault := fault_in(profile):
        raise GpuwhyError(f"{path}: the profile was not saved, because {fault}.")
    text = json.dumps({_VERSION_KEY: PROFILE_VERSION, **asdict(profile)}, indent=2)
    write_output(path, PROFILE._replace(is_costly=False), [f"{text}\n".encode()], force=force)


def load_profile(path: str | Path) -> Profile:
    advice = "Give a profile that `gpuwhy calibrate` wrote, or a name from `gpuwhy devices`."
    try:
        with Path(path).open("rb") as file:
            data = json.loads(file.read(_LARGEST_FILE_BYTES))
    except OSError as error:
        raise GpuwhyError(f"{path}: {error.strerror}. {advice}") from None
    except (ValueError, RecursionError) as error:
        raise GpuwhyError(f"{path}: not a device profile, since it is not JSON ({error}). {advice}") from None
    version = data.pop(_VERSION_KEY, None) if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise GpuwhyError(f"{path}: not a device profile, since it has no {_VERSION_KEY!r} version. {advice}")
    if version > PROFILE_VERSION:
        raise GpuwhyError(f"{path}: a version {version} profile, from a newer gpuwhy. Upgrade gpuwhy to use it.")
    try:
        profile = completed(msgspec.convert(data, Profile), version)
        governor_of(profile)
    except GpuwhyError as error:
        raise GpuwhyError(f"{path}: {error} If a newer gpuwhy wrote this profile, upgrade to use it.") from None
    except msgspec.ValidationError as error:
        raise GpuwhyError(f"{path}: the profile is damaged: {error}. {advice}") from None
    if fault := fault_in(profile):
        raise GpuwhyError(f"{path}: {fault}. Correct it, or run `gpuwhy calibrate` again.")
    return profile

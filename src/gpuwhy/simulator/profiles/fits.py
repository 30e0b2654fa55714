"""The fitted constants in `fitted/`, which scripts/fit_profiles.py writes. The simulator reads no other data."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import msgspec

from gpuwhy.simulator.profiles.profile import Profile, with_constants

FOLDER = Path(__file__).parent / "fitted"
GPUS = FOLDER / "gpus"
LIBRARY = FOLDER / "library.json"
FEEDBACK_GOVERNOR = FOLDER / "feedback-governor.json"
GENERAL_ERRORS = FOLDER / "errors.json"
Errors = dict[str, tuple[float, float]]


@dataclass(frozen=True, kw_only=True)
class Fit:
    """What differs from the GPU's specifications: constants by their source, named as in `constants_of`."""

    name: str
    constants: dict[str, dict[str, int | float | str | tuple[tuple[int, int], ...]]]
    errors: Errors = field(default_factory=dict)

    def applied_to(self, profile: Profile) -> Profile:
        for source, values in self.constants.items():
            profile = with_constants(profile, values, source)
        return profile


@cache
def gpu_fits() -> dict[str, Fit]:
    fits = (msgspec.json.decode(path.read_bytes(), type=Fit) for path in sorted(GPUS.glob("*.json")))
    return {fit.name: fit for fit in fits}


@cache
def library_fit() -> Fit:
    """The constants of PyTorch's kernels and of the host, which all GPUs start from."""
    return msgspec.json.decode(LIBRARY.read_bytes(), type=Fit)


@cache
def feedback_governor_fit() -> Fit:
    """The governor of one H100, which all Hopper cards get."""
    return msgspec.json.decode(FEEDBACK_GOVERNOR.read_bytes(), type=Fit)


@cache
def general_errors() -> Errors:
    """From validation on all GPUs together, as `Profile.errors` has them for one."""
    return msgspec.json.decode(GENERAL_ERRORS.read_bytes(), type=Errors)

"""Fits the bundled device profiles on the public measurements in ../shared/data, and records their errors.

Run it as `python scripts/fit_profiles.py` after any change to how kernels are costed. It takes a few minutes.
"""

import json
from dataclasses import replace

import measurements
import numpy as np
import profile_fits
import validation

from gpuwhy.model.devices import device_named
from gpuwhy.profile_file import save_profile
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.profiles.bundled import FOLDER, GENERAL_ERRORS
from gpuwhy.simulator.profiles.from_specifications import profile_from_specifications
from gpuwhy.simulator.profiles.profile import Profile

FITS = ("t4", "l4", "v100", "a40", "a100", "h100")


def summary(errors: Floats) -> tuple[float, float]:
    """The mean, and the bound that nine in ten keep; of a few, that is the worst."""
    return round(float(np.abs(errors).mean()), 3), round(float(np.quantile(np.abs(errors), 0.9, method="higher")), 3)


def own_errors(profile: Profile) -> dict[str, tuple[float, float]]:
    """Not those of whole models: a GPU has three or four, which proved too few to speak for others."""
    has_kernels = len(measurements.single_kernels(profile.name)) > 0
    return {"one_kernel": summary(validation.kernel_errors(profile))} if has_kernels else {}


def general_errors(fitted: list[Profile]) -> dict[str, tuple[float, float]]:
    def profile_of(device: str) -> Profile:
        return next(profile for profile in fitted if profile.name == device_named(device).name)

    def derived(device: str) -> Profile:
        return profile_from_specifications(device_named(device))

    models = measurements.whole_models()
    with_kernels = [profile.name for profile in fitted if "one_kernel" in profile.errors]
    return {
        "one_kernel": summary(np.concatenate([validation.kernel_errors(derived(name)) for name in with_kernels])),
        "loop": summary(validation.model_errors(models, profile_of)),
        "burst": summary(validation.model_errors(models, profile_of, burst=True)),
        "scaled": summary(validation.moved_errors(profile_of, with_shapes=False)),
        "power_limit": summary(np.concatenate([validation.power_limit_errors(gpu) for gpu in ("v100", "a40")])),
    }


def main() -> None:
    if not measurements.DATA.is_dir():
        raise SystemExit(f"The measurements are not at {measurements.DATA}; the bundled profiles stay as they are.")
    fitted = []
    for name in FITS:
        profile = getattr(profile_fits, name)()
        fitted.append(replace(profile, errors=own_errors(profile)))
        save_profile(fitted[-1], FOLDER / f"{name}.json")
        print(f"{profile.name}: {fitted[-1].errors}", flush=True)
    errors = general_errors(fitted)
    GENERAL_ERRORS.write_text(json.dumps(errors, indent=2) + "\n", encoding="utf-8")
    print(f"Any GPU: {errors}")


if __name__ == "__main__":
    main()

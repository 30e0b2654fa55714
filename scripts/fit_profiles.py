"""Fits the bundled device profiles on the measurements in ../shared, and records their errors.

Run it as `python scripts/fit_profiles.py` after any change to how kernels are costed. It needs torch and transformers,
and takes a few minutes.
"""

import json
from dataclasses import asdict
from pathlib import Path

from fitting import fp32_gpus, governor, h100, measurements, tensor_gpus
from fitting.pipes import unfitted, with_tensor_timing_of

from gpuwhy.simulator.profiles import fits
from gpuwhy.simulator.profiles.bundled import profile_of
from gpuwhy.simulator.profiles.profile import Profile, constants_of


def fit_all() -> dict[str, Profile]:
    """The H100 comes first, and its library and governor are saved at once, since other fits start from those."""
    fitted = {"h100": governor.with_governor(h100.h100())}
    library = {name: value for name, value in values_of(fitted["h100"]).items() if name.startswith("library.")}
    save(fits.LIBRARY, "library", library, fitted["h100"])
    save_governor(fitted["h100"])
    fitted |= {"h200": tensor_gpus.h200(fitted["h100"]), "t4": fp32_gpus.t4(), "v100": fp32_gpus.v100()}
    fitted["a100-pcie"], fitted["a100-sxm"] = tensor_gpus.a100s(fp32_gpus.a100())
    fitted["a40"] = tensor_gpus.with_layer_matmuls(fp32_gpus.a40(), "a40")
    for name, gpu in (("l40s", "L40S"), ("b200", "B200"), ("rtx-pro-6000", "RTX PRO 6000 Server")):
        fitted[name] = tensor_gpus.with_serving_operators(unfitted(gpu), gpu)
    return fitted | {"l4": with_tensor_timing_of(fp32_gpus.l4(), fitted["l40s"])}


def values_of(profile: Profile) -> dict:
    tiles = {f"pipes.{name}.tiles": pipe.tiles for name, pipe in profile.pipes.items() if pipe.tiles}
    return constants_of(profile) | tiles | {"governor": profile.governor}


def save(path: Path, name: str, values: dict, profile: Profile) -> None:
    by_source: dict[str, dict] = {}
    for constant, value in values.items():
        rounded = float(f"{value:.5g}") if isinstance(value, float) else value
        by_source.setdefault(profile.sources[constant], {})[constant] = rounded
    fit = fits.Fit(name=name, constants=by_source, errors=profile.errors)
    path.write_text(json.dumps(asdict(fit), indent=2) + "\n", encoding="utf-8")
    for cached in (fits.library_fit, fits.gpu_fits, fits.general_errors, profile_of):
        cached.cache_clear()


def save_governor(profile: Profile) -> None:
    values = {name: value for name, value in values_of(profile).items() if name.startswith((*governor.KIND,))}
    save(fits.FEEDBACK_GOVERNOR, "feedback governor", values, profile)


def save_gpu(file: str, profile: Profile) -> None:
    start = values_of(unfitted(profile.name))
    changed = {name: value for name, value in values_of(profile).items() if value != start.get(name)}
    save(fits.GPUS / f"{file}.json", profile.name, changed, profile)


def main() -> None:
    if not measurements.DATA.is_dir():
        raise SystemExit(f"The measurements are not at {measurements.DATA}; the bundled profiles stay as they are.")
    for file, profile in fit_all().items():
        save_gpu(file, profile)


if __name__ == "__main__":
    main()

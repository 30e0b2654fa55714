"""Fits the bundled device profiles on the measurements in ../shared, and records their errors.

Run it as `python scripts/fit_profiles.py [GPU ... errors]` after any change to how kernels are costed. It needs torch,
transformers and timm, and takes a few minutes.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from fitting import error_bounds, fp32_gpus, governor, h100, measurements, tensor_gpus, vision_gpus
from fitting.pipes import unfitted, with_tensor_timing_of

from gpuwhy.profile_file import profile_for
from gpuwhy.simulator.profiles import fits
from gpuwhy.simulator.profiles.bundled import profile_of
from gpuwhy.simulator.profiles.profile import Profile, constants_of

# By the name of its file. Each may start from those before it, as they were saved.
FITS: dict[str, Callable[[], Profile]] = {
    "h100": lambda: governor.with_governor(h100.h100()),
    "h200": lambda: tensor_gpus.h200(profile_for("H100")),
    "t4": fp32_gpus.t4,
    "v100": fp32_gpus.v100,
    "a100-pcie": lambda: tensor_gpus.a100_pcie(fp32_gpus.a100()),
    "a100-sxm": lambda: tensor_gpus.a100_sxm(profile_for("A100-PCIE")),
    "a40": lambda: tensor_gpus.with_layer_matmuls(fp32_gpus.a40(), "a40"),
    "b200": lambda: tensor_gpus.with_serving_operators(unfitted("B200")),
    "l40s": lambda: tensor_gpus.with_serving_operators(unfitted("L40S")),
    "l4": lambda: with_tensor_timing_of(fp32_gpus.l4(), profile_for("L40S")),
    "rtx-4090": lambda: vision_gpus.rtx_4090(profile_for("L40S")),
    "rtx-pro-6000": lambda: vision_gpus.with_depthwise_of(
        tensor_gpus.with_serving_operators(unfitted("RTX PRO 6000 Server")), profile_for("4090")
    ),
}


def values_of(profile: Profile) -> dict:
    tiles = {f"pipes.{name}.tiles": pipe.tiles for name, pipe in profile.pipes.items() if pipe.tiles}
    return constants_of(profile) | tiles | {"governor": profile.governor}


def save(path: Path, name: str, values: dict, profile: Profile) -> None:
    by_source: dict[str, dict] = {}
    for constant, value in values.items():
        rounded = float(f"{value:.5g}") if isinstance(value, float) else value
        by_source.setdefault(profile.sources[constant], {})[constant] = rounded
    stored = fits.gpu_fits().get(name)
    write(path, asdict(fits.Fit(name=name, constants=by_source, errors=stored.errors if stored else {})))


def write(path: Path, data: dict) -> None:
    path.write_text(json.dumps(data, indent=2) + "\n", encoding="utf-8")
    for cached in (fits.library_fit, fits.gpu_fits, fits.general_errors, profile_of):
        cached.cache_clear()


def save_governor(profile: Profile) -> None:
    values = {name: value for name, value in values_of(profile).items() if name.startswith((*governor.KIND,))}
    save(fits.FEEDBACK_GOVERNOR, "feedback governor", values, profile)


def save_gpu(file: str, profile: Profile) -> None:
    if file == "h100":  # every other fit starts from its library and governor
        library = {name: value for name, value in values_of(profile).items() if name.startswith("library.")}
        save(fits.LIBRARY, "library", library, profile)
        save_governor(profile)
    start = values_of(unfitted(profile.name))
    changed = {name: value for name, value in values_of(profile).items() if value != start.get(name)}
    save(fits.GPUS / f"{file}.json", profile.name, changed, profile)


def save_errors() -> None:
    write(fits.GENERAL_ERRORS, error_bounds.of_any_gpu())
    for file, errors in error_bounds.of_checked_gpus().items():
        path = fits.GPUS / f"{file}.json"
        write(path, json.loads(path.read_text(encoding="utf-8")) | {"errors": errors})


def main() -> None:
    if not measurements.DATA.is_dir():
        raise SystemExit(f"The measurements are not at {measurements.DATA}; the bundled profiles stay as they are.")
    steps = [*FITS, "errors"]
    if unknown := set(sys.argv[1:]) - set(steps):
        raise SystemExit(f"No fit is named {', '.join(sorted(unknown))}. Choose from: {', '.join(steps)}.")
    for step in steps:
        if step in (sys.argv[1:] or steps):
            print(step, flush=True)
            save_errors() if step == "errors" else save_gpu(step, FITS[step]())


if __name__ == "__main__":
    main()

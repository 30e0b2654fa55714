"""Predicts measured runs of whole models from their PyTorch modules, and each GPU without its own data.

Needs torch, transformers and timm. The first run takes about ten minutes to make the kernel tables.
Errors are mean absolute percentage errors.
"""

import sys
from importlib.util import find_spec
from pathlib import Path

import polars as pl

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from fitting import measurements, operators, validation
from fitting.model_runs import Run, runs_of

from gpuwhy.profile_file import profile_for

LONG_MS = 35  # EnergAIzer's shorter runs mostly wait for its hosts
SETS = {
    "Our H100": ("h100",),
    "EnergAIzer's H100": ("h100-energaizer",),
    "EnergAIzer's A100": ("a100-energaizer",),
    "timm on an RTX 4090": ("rtx4090-timm", "rtx4090-timm-nhwc"),
    "timm on an RTX 5090": ("rtx5090-timm",),
}


def row(what: str, errors: pl.DataFrame) -> None:
    if errors.is_empty():
        return
    latency, power = (100 * errors[column].abs() for column in ("latency", "power"))
    print(
        f"{what:<34}{len(errors):>5}{latency.mean():>9.1f}{100 * errors['latency'].mean():>+7.1f}{latency.max():>7.0f}"
        f"{power.mean():>7.1f}{errors['in_range'].sum():>10}{100 * errors['range'].mean():>7.0f}",
        flush=True,
    )


def beats_the_peak(run: Run) -> bool:
    """Such a run cannot have done its work."""
    tflops = run.kernels.table["flops"].sum() / run.measured["latency_ms"] / 1e9
    return bool(tflops > profile_for(run.measured["device"]).pipes["fp16"].peak_tflops)


def whole_models(*, set_aside: bool) -> None:
    title = "Set aside" if set_aside else "In view during the fits"
    print(f"\n{title:<34}{'runs':>5}{'latency':>9}{'bias':>7}{'worst':>7}{'power':>7}{'in range':>10}{'range':>7}")
    for what, files in SETS.items():
        runs = [run for file in files for run in runs_of(file, set_aside=set_aside)]
        errors = validation.run_errors(runs)
        if failed := [run.name for run in runs if beats_the_peak(run)]:
            row(f"Impossible: {', '.join(failed)}", errors.filter(pl.col("name").is_in(failed)))
            errors = errors.filter(~pl.col("name").is_in(failed))
        if what.startswith("EnergAIzer"):
            row(f"{what}, {LONG_MS} ms or more", errors.filter(pl.col("measured_ms") >= LONG_MS))
            row(f"{what}, shorter", errors.filter(pl.col("measured_ms") < LONG_MS))
        else:
            row(what, errors)


def gpus_left_out() -> None:
    print("\nEach GPU without its own data, or that of a card with the same chip")
    for gpu, errors in validation.errors_without_own_data().items():
        print(f"{gpu}, {len(errors)} models that keep it busy: {100 * abs(errors).mean():.1f}", flush=True)
    for gpu in operators.SERVING_GPUS:
        own, without = (validation.matmul_errors(of(gpu)) for of in (profile_for, validation.without_own_data))
        print(f"{gpu}, single BF16 matmuls: {100 * abs(without).mean():.1f}, and {100 * abs(own).mean():.1f} with it")


def main() -> None:
    if missing := [name for name in ("torch", "transformers", "timm") if not find_spec(name)]:
        print(f"Skipped: needs {' and '.join(missing)}.")
    elif not measurements.DATA.is_dir():
        print("Skipped: needs the public measurements in ../shared/data.")
    else:
        whole_models(set_aside=True)
        whole_models(set_aside=False)
        gpus_left_out()


if __name__ == "__main__":
    main()

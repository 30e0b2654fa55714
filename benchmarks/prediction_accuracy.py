"""How far predictions are from public measurements, beside the baselines and with the governor off.

Errors are mean absolute percentage errors. No profile is fitted on NeuSight's whole models, but the model's form was
chosen with all of them in view except GPT-2. The A100's rows are of families that its fit left out. The power-limit
rows refit their profile without the network that they predict, which takes a few minutes.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from fitting import measurements, replays, validation

import gpuwhy
from gpuwhy.model.devices import device_named
from gpuwhy.model.kernels import Kernels
from gpuwhy.profile_file import profile_for
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from gpuwhy.simulator.profiles.from_specifications import profile_from_specifications


def mape(errors) -> float:
    return 100 * float(np.abs(np.asarray(errors)).mean())


def row(what: str, errors, off=None, target: float | None = None, baseline: str = "") -> None:
    verdict = "" if target is None else f"{target:.1f} {'met' if mape(errors) <= target else 'MISSED'}"
    print(
        f"{what:<40}{mape(errors):>7.1f}{'' if off is None else f'{mape(off):.1f}':>7}  {verdict:<12}{baseline}",
        flush=True,
    )


def unseen_models() -> None:
    models = measurements.whole_models(unseen=True)
    measured_ms = np.array([model.measured_ms for model in models])
    neusight = mape([model.neusight_ms for model in models] / measured_ms - 1)
    for label, burst in (("shapes", False), ("burst timings", True)):
        predictions = [gpuwhy.predict(m.kernels if burst else m.shapes, device=m.device, timed="burst") for m in models]
        low_ms, high_ms = np.array([(p.error_range.low_ms, p.error_range.high_ms) for p in predictions]).T
        inside = ((low_ms <= measured_ms) & (measured_ms <= high_ms)).sum()
        errors = [prediction.latency_ms for prediction in predictions] / measured_ms - 1
        off = [prediction.sum_of_kernels_ms for prediction in predictions] / measured_ms - 1
        baseline = f"NeuSight {neusight:.1f}; {inside} of {len(models)} inside the stated range"
        row(f"Unseen GPT-2 runs, from {label}", errors, off, baseline=baseline)


def whole_models() -> None:
    for devices, target in ((("T4", "L4"), 7.0), (("T4",), None), (("L4",), None), (("V100-PCIE-32GB",), 5.0)):
        models = validation.models_on(*devices)
        neusight = mape([model.neusight_ms / model.measured_ms - 1 for model in models])
        errors, off = (validation.model_errors(models, profile_for, governed=governed) for governed in (True, False))
        row(f"{' and '.join(devices)} models, from shapes", errors, off, target, f"NeuSight {neusight:.1f}")
    for device, target in (("L4", 5.0), ("T4", None)):
        models = validation.models_on(device)
        errors, off = (validation.model_errors(models, profile_for, burst=True, governed=g) for g in (True, False))
        row(f"{device} models, from burst timings", errors, off, target, f"their plain sum {mape(off):.1f}")


def clock_against_size() -> None:
    profile, sizes = profile_for("T4"), measurements.cnn_sizes()
    held_out, clock_mhz = sizes["is_validation"].to_numpy() == 1, sizes["sm_clock_MHz"].to_numpy()
    log_flops = np.log(sizes["flops_counted"].to_numpy())
    predicted = replays.cnn_predictions(profile, sizes.filter(held_out))
    for position, column in enumerate(("sm_clock_MHz", "latency_s", "energy_J")):
        measured = sizes[column].to_numpy()
        cubic = np.exp(np.polynomial.Polynomial.fit(log_flops[~held_out], np.log(measured[~held_out]), 3)(log_flops))
        baseline = mape((cubic / measured - 1)[held_out])
        is_clock = position == 0
        off = profile.top_clock_mhz / clock_mhz[held_out] - 1 if is_clock else None
        errors = predicted[:, position] / measured[held_out] - 1
        what = f"T4 CNN at held-out sizes, {('clock', 'latency', 'energy')[position]}"
        row(what, errors, off, baseline if is_clock else None, f"a cubic {baseline:.1f}")


def locked_clocks() -> None:
    runs = validation.locked_clock_errors(profile_for("A100-PCIE")).with_columns(
        energy=pl.col("time") * pl.col("power") / 1e3,
        off_energy=pl.col("off_time") * pl.col("off_power") / 1e3,
        gee_power=1e3 * pl.col("gee_energy") / pl.col("gee_time"),
    )
    for what in ("time", "power", "energy"):
        errors, off, peer = (runs[prefix + what] / runs[f"measured_{what}"] - 1 for prefix in ("", "off_", "gee_"))
        row(f"A100 at locked clocks, {what}", errors, off, mape(peer), f"EnergAIzer {mape(peer):.1f}")


def power_limits() -> None:
    for gpu in ("v100", "a40"):
        runs = measurements.power_limit_runs(gpu)
        unchanged = runs["top_time"] / runs["time_per_epoch"]
        cube_root = mape(unchanged * (runs["top_power"] / runs["power_limit"]).clip(1) ** (1 / 3) - 1)
        errors = validation.power_limit_errors(gpu)
        row(f"{gpu.upper()} under lower limits, time", errors, unchanged - 1, cube_root, f"cube root {cube_root:.1f}")


def other_uses() -> None:
    derived = validation.model_errors(
        measurements.whole_models(), lambda name: profile_from_specifications(device_named(name))
    )
    row("All models, profiles from specifications", derived)
    row("Timings moved to another GPU, by shapes", validation.moved_errors(profile_for, with_shapes=True))
    row("Timings moved to another GPU, no shapes", validation.moved_errors(profile_for, with_shapes=False))


def large_matmuls() -> None:
    """Beside the only logs of a lone matmul on these cards. The H100's logs state no size, so 8192 is assumed."""
    cases = (
        ("A100-SXM4-40GB", "fp16", 16384, "nvidia-smi-csv/a100-fp16-gemm-power-capped.csv", (4, 3)),
        ("H100", "bf16", 8192, "custom-csv/h100-matmul-bf16.csv", (10, 9)),
        ("H100", "fp32", 8192, "custom-csv/h100-matmul-fp32.csv", (10, 9)),
    )
    for device, dtype, size, log, columns in cases:
        matmul = measurements.table_of([{"op": "matmul", "dtype": dtype, "m": size, "n": size, "k": size}])
        costs = cost_kernels(Kernels(matmul), profile_for(device))
        loaded = measurements.logged(log, *columns).filter(pl.col("b") > pl.col("b").max() / 2)
        clock_mhz, power_w = loaded.median().row(0)
        print(
            f"A large {dtype} matmul on {device}: {costs.clock_mhz[0]:.0f} MHz and {costs.power_w[0]:.0f} W; "
            f"logged {clock_mhz:.0f} MHz and {power_w:.0f} W"
        )


def main() -> None:
    if not measurements.DATA.is_dir():
        print("Skipped: needs the public measurements in ../shared/data.")
        return
    print(f"{'Error in percent':<40}{'gpuwhy':>7}{'off':>7}  {'target':<12}baseline")
    unseen_models()
    for part in (whole_models, clock_against_size, locked_clocks, power_limits, other_uses, large_matmuls):
        part()
    print("off: the governor switched off. Models are a plain sum; elsewhere the clock never leaves the top.")
    print("The data's notes give 10.7 and 10.3 for a cubic on the CNN's latency and energy, better than the one above.")
    print("NeuSight had seen no L4 kernels; gpuwhy's L4 profile is fitted on them.")


if __name__ == "__main__":
    main()

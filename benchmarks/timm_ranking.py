"""Ranks timm models by predicted RTX 3090 throughput, against timm's own measurements and against GMACs.

The choice of models does not depend on any result: from each of timm's model families (its source modules) that the
measurements hold, the model whose name has the lowest SHA-256. timm's toy `test_` models are left out. No constant of
the clock model is fitted to these measurements. Needs timm (no weights); `--all` lists every model.
"""

import hashlib
import sys
import warnings
from importlib.util import find_spec

import numpy as np
import polars as pl
from measuring import SHARED_DATA
from scipy.stats import kendalltau

import gpuwhy

MEASUREMENTS = SHARED_DATA / "nas" / "timm-rtx3090-inference.csv"  # AMP, NCHW, eager, PyTorch 2.4
RESAMPLES = 2000


def chosen_models() -> pl.DataFrame:
    import timm

    family_of = {name: module for module in timm.list_modules() for name in timm.list_models(module=module)}
    rows = pl.read_csv(MEASUREMENTS, infer_schema=False).filter(
        pl.col("model").is_in(list(family_of)), ~pl.col("model").str.starts_with("test_"), pl.col("infer_gmacs") != ""
    )
    rows = rows.with_columns(
        pl.exclude("model").str.replace_all(",", "").cast(pl.Float64),
        family=pl.col("model").replace_strict(family_of),
        digest=pl.Series([hashlib.sha256(name.encode()).hexdigest() for name in rows["model"]]),
    )
    return rows.sort("digest", "infer_img_size").unique("family", keep="first").sort("family")


def predicted_samples_per_s(name: str, batch: int, size: int) -> float:
    import timm
    import torch

    model = timm.create_model(name)
    if model.pretrained_cfg.get("fixed_input_size") and model.pretrained_cfg["input_size"][-1] != size:
        model = timm.create_model(name, img_size=size)
    kernels = gpuwhy.kernels_of(model, torch.empty(batch, 3, size, size, device="meta"), autocast="fp16")
    return 1e3 * batch / gpuwhy.predict(kernels, device="RTX 3090").latency_ms


def predictions(models: pl.DataFrame) -> pl.DataFrame:
    predicted = []
    for name, batch, size in models.select("model", "infer_batch_size", "infer_img_size").iter_rows():
        try:
            predicted.append(predicted_samples_per_s(name, int(batch), int(size)))
        except gpuwhy.GpuwhyError as error:
            print(f"left out {name}: {error}")
            predicted.append(None)
    return models.with_columns(predicted=pl.Series(predicted, dtype=pl.Float64)).drop_nulls("predicted")


def report(models: pl.DataFrame) -> None:
    measured, predicted = models["infer_samples_per_sec"].to_numpy(), models["predicted"].to_numpy()
    rankings = {"gpuwhy": predicted, "GMACs": -models["infer_gmacs"].to_numpy()}
    rankings["activations"] = -models["infer_macts"].to_numpy()
    taus = {name: kendalltau(values, measured).statistic for name, values in rankings.items()}
    print(f"{len(models)} models, one from each family\n\nranked by     Kendall's tau")
    for name, tau in taus.items():
        print(f"{name:<14}{tau:.3f}")
    draws = np.random.default_rng(0).integers(len(models), size=(RESAMPLES, len(models)))
    leads = [
        kendalltau(predicted[draw], measured[draw]).statistic
        - kendalltau(rankings["GMACs"][draw], measured[draw]).statistic
        for draw in draws
    ]
    low, high = np.percentile(leads, [2.5, 97.5])
    verdict = "met" if taus["gpuwhy"] > taus["GMACs"] else "MISSED"
    print(
        f"\nlead over GMACs {taus['gpuwhy'] - taus['GMACs']:+.3f}, 95% interval {low:+.3f} to {high:+.3f} ({verdict})"
    )
    low, middle, high = np.percentile(predicted / measured, [10, 50, 90])
    print(f"predicted over measured throughput: median {middle:.2f}, 10th to 90th percentile {low:.2f} to {high:.2f}")


def main() -> None:
    if not MEASUREMENTS.is_file():
        return print(f"skipped: needs {MEASUREMENTS}")
    if find_spec("timm") is None:
        return print("skipped: needs timm (pip install timm), best in an environment of its own")
    warnings.simplefilter("ignore")
    models = predictions(chosen_models())
    if "--all" in sys.argv:
        listed = models.select("model", "infer_samples_per_sec", "predicted")
        for name, measured, predicted in listed.sort(pl.col("predicted") / pl.col("infer_samples_per_sec")).iter_rows():
            print(f"{name:<44}{measured:>10,.0f}{predicted:>10,.0f}{predicted / measured:>7.2f}")
    return report(models)


if __name__ == "__main__":
    main()
